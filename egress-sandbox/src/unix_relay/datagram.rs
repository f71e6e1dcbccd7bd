//! Datagrams to a listed socket. Those of one sender are one flow, until it has been idle for a while.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use egress_proto::{MAX_UNIX_SENDERS, UnixFlow};
use nix::sys::socket::UnixAddr;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::sync::Notify;

use super::message::{End, Message};
use super::meter::Meter;
use super::route::Route;

const IDLE: Duration = Duration::from_secs(120);

struct Flow {
    sender: (Option<UnixAddr>, Option<u32>),
    server: End,
    meter: Meter,
    used: Notify,
}

pub(super) async fn serve(route: Arc<Route>, proxy: End) {
    let proxy = Arc::new(proxy);
    // The idlest comes first. Each flow belongs to the task that carries its replies.
    let mut flows: VecDeque<Weak<Flow>> = VecDeque::new();
    while let Some(message) = route.next(&proxy, || Message::receive(proxy.as_fd(), Type::DGRAM)).await {
        let is_senders =
            |flow: Arc<Flow>| flow.sender == (message.sender, message.pid) && !flow.meter.cut.is_cancelled();
        let known = flows.iter().rposition(|flow| flow.upgrade().is_some_and(is_senders));
        let flow = match known.and_then(|index| flows.remove(index)?.upgrade()) {
            Some(flow) => flow,
            None => {
                if flows.len() == MAX_UNIX_SENDERS
                    && let Some(idlest) = flows.pop_front().and_then(|flow| flow.upgrade())
                {
                    idlest.meter.cut.cancel();
                }
                let Ok(flow) = Flow::open(&route, &message).await else { continue };
                tokio::spawn(flow.clone().carry_replies(proxy.clone()));
                flow
            }
        };
        flows.push_back(Arc::downgrade(&flow));
        if let Some(Err(error)) = flow.meter.cut.run_until_cancelled(flow.send(&route, &message)).await {
            flow.meter.tell(&UnixFlow::Failed(error.to_string())).await;
        }
    }
}

impl Flow {
    async fn open(route: &Route, first: &Message) -> io::Result<Arc<Self>> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        if first.sender.is_some() {
            // The kernel picks a name, for the server to answer to.
            socket.bind(&SockAddr::unix("")?)?;
        }
        Ok(Arc::new(Self {
            sender: (first.sender, first.pid),
            server: End::new(socket, Type::DGRAM)?,
            meter: Meter::open(route, first.pid).await?,
            used: Notify::new(),
        }))
    }

    async fn send(&self, route: &Route, message: &Message) -> io::Result<()> {
        self.used.notify_one();
        self.meter.spend(message.size()).await?;
        // The first datagram finds the socket unconnected, and so does the first after the server's restart.
        if self.server.send(message).await.is_err() {
            route.connect(&self.server.socket())?;
            self.server.send(message).await?;
        }
        Ok(())
    }

    async fn carry_replies(self: Arc<Self>, proxy: Arc<End>) {
        loop {
            tokio::select! {
                reply = self.server.receive() => if let (Ok(reply), Some(client)) = (reply, &self.sender.0) {
                    self.meter.tell(&UnixFlow::Received(reply.size())).await;
                    // A client that does not read its replies loses them.
                    let _ = reply.send(proxy.as_fd(), 0, Some(client));
                },
                () = self.used.notified() => {}
                () = tokio::time::sleep(IDLE) => return,
                () = self.meter.cut.cancelled() => return,
            }
        }
    }
}
