//! Connections to a listed socket, of bytes or of packets. Each is one flow.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use egress_proto::{MAX_UNIX_CONNECTIONS, UnixFlow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use tokio::sync::Semaphore;

use super::message::End;
use super::meter::Meter;
use super::route::Route;

pub(super) async fn serve(route: Arc<Route>, proxy: End) {
    let permits = Arc::new(Semaphore::new(MAX_UNIX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await
        && let Some((client, _)) = route.next(&proxy, || proxy.socket().accept()).await
    {
        let (owned, kind) = (route.clone(), proxy.kind);
        route.tasks.spawn(async move {
            // Whatever goes wrong, the client sees its connection close.
            let _ = carry(&owned, client, kind).await;
            drop(permit);
        });
    }
}

async fn carry(route: &Route, client: Socket, kind: Type) -> io::Result<()> {
    let pid = getsockopt(&client, sockopt::PeerCredentials)?.pid() as u32;
    let client = End::new(client, kind)?;
    let meter = Meter::open(route, Some(pid)).await?;
    let work = async {
        let server = match connect(route, kind).await {
            Ok(server) => server,
            Err(error) => return meter.tell(&UnixFlow::Failed(error.to_string())).await,
        };
        let received = async |bytes| {
            meter.tell(&UnixFlow::Received(bytes)).await;
            Ok(())
        };
        let mut out = pin!(pump(&client, &server, |bytes| meter.spend(bytes)));
        let mut back = pin!(pump(&server, &client, received));
        tokio::select! {
            // Nobody is left to read an answer once the sandbox has ended.
            () = &mut out => drop(route.ended.run_until_cancelled(back).await),
            () = &mut back => out.await,
        }
    };
    meter.cut.run_until_cancelled(work).await;
    Ok(())
}

async fn connect(route: &Route, kind: Type) -> io::Result<End> {
    let socket = Socket::new(Domain::UNIX, kind.nonblocking(), None)?;
    loop {
        match route.connect(&socket) {
            // The server's backlog is full, and the kernel has no event for when that ends.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            connected => return connected.and_then(|()| End::new(socket, kind)),
        }
    }
}

/// Carries one direction to its end, and passes that end on. `count` comes before each send.
async fn pump<F: Future<Output = io::Result<()>>>(from: &End, to: &End, count: impl Fn(u64) -> F) {
    while let Ok(message) = from.receive().await
        && !message.bytes.is_empty()
    {
        if count(message.size()).await.is_err() || to.send(&message).await.is_err() {
            let _ = from.socket().shutdown(Shutdown::Read);
            return;
        }
    }
    let mut hang_up = [PollFd::new(from.as_fd(), PollFlags::empty())];
    let is_closed = poll(&mut hang_up, PollTimeout::ZERO) == Ok(1);
    let _ = to.socket().shutdown(if is_closed { Shutdown::Both } else { Shutdown::Write });
}
