//! `listen` for an isolated sandbox: the daemon takes connections on the host's loopback and carries them in.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use egress_policy::{Action, Decision, Listen, Protocol};
use egress_proto::Reply;
use egress_system::diag::Diag;
use egress_system::loopback::loopback;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::DropGuard;

use crate::context::Gateway;
use crate::handed::Handed;
use crate::relay::carry::carry;
use crate::relay::progress::Progress;
use crate::relay::splice::reset;

/// With `listen: auto`. Lower ports are root's to give.
const FIRST_AUTOMATIC: u16 = 1024;
const MAX_AUTOMATIC: usize = 64;

/// The host's ports that lead into one sandbox.
pub struct Inbound {
    gateway: Arc<Gateway>,
    /// Each port that should be open, with what keeps it so once it is.
    ports: Mutex<BTreeMap<u16, Option<DropGuard>>>,
}

/// Where the connections to one of those ports go.
#[derive(Clone)]
struct Forward {
    gateway: Arc<Gateway>,
    port: u16,
}

impl Inbound {
    /// `open` has the sockets that the last daemon had for each port.
    pub(super) fn new(gateway: Arc<Gateway>, open: BTreeMap<u16, Vec<OwnedFd>>) -> Self {
        let resume = |(port, sockets)| (port, Forward { gateway: gateway.clone(), port }.serve(sockets).ok());
        Self { ports: Mutex::new(open.into_iter().map(resume).collect()), gateway }
    }

    /// Opens and closes the host's ports to match the policy, or with `auto` the sandbox's own listeners.
    pub fn follow_listeners(&self) {
        let (session, steering) = (&self.gateway.session, &self.gateway.steering);
        let wanted: BTreeSet<u16> = match session.rules().agent.listen() {
            Listen::Ports(ports) => ports.iter().copied().collect(),
            Listen::Auto => {
                let (listening, own) =
                    (steering.listening_ports(), [false, true].map(|v6| steering.port(false, v6)));
                listening
                    .range(FIRST_AUTOMATIC..)
                    .filter(|port| !own.contains(port))
                    .take(MAX_AUTOMATIC)
                    .copied()
                    .collect()
            }
        };
        let (mut ports, _hold) = (self.ports.lock(), self.gateway.handover.hold());
        if self.gateway.handover.has_begun() {
            return;
        }
        ports.retain(|port, _| wanted.contains(port));
        for port in wanted {
            if !matches!(ports.get(&port), Some(Some(_))) {
                let forward = Forward { gateway: self.gateway.clone(), port };
                let opened = steering.listen_on_host(port).and_then(|sockets| forward.serve(sockets));
                if let (Err(error), false) = (&opened, ports.contains_key(&port)) {
                    session.notices.push(Reply::Note(format!(
                        "port {port} cannot be opened on the host for now: {error}"
                    )));
                }
                ports.insert(port, opened.ok());
            }
        }
    }
}

impl Forward {
    fn serve(self, sockets: Vec<OwnedFd>) -> io::Result<DropGuard> {
        let closing = self.gateway.ending.child_token();
        for socket in sockets {
            let accepting = self.clone().accept(TcpListener::from_std(socket.into())?);
            self.gateway.spawn_held(closing.clone().run_until_cancelled_owned(accepting));
        }
        Ok(closing.drop_guard())
    }

    async fn accept(self, listener: TcpListener) {
        let handover = &self.gateway.handover;
        loop {
            let accepted = tokio::select! {
                biased;
                () = handover.begun() => break,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((visitor, from)) => self.gateway.spawn_held(self.clone().carry(visitor, from)),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        let listener = listener.into_std().map(OwnedFd::from);
        handover.add(Handed::HostListener { port: self.port }, Vec::from_iter(listener));
    }

    async fn carry(self, visitor: TcpStream, from: SocketAddr) {
        let (ip, rule, protocol) = (Some(from.ip()), Some("listen".into()), Some(Protocol::Tcp));
        let attempt = Decision {
            event: Action::Accept,
            ip,
            port: Some(self.port),
            protocol,
            rule,
            ..Decision::default()
        };
        let gateway = &self.gateway;
        let Some(_turn) = gateway.connections.permit().await else {
            super::limit::deny(&gateway.session, attempt);
            return reset(&visitor);
        };
        let Some(user) = self.user_of(&visitor, &attempt).await else { return reset(&visitor) };
        // A connection that finds no server spends nothing.
        let Ok(server) = connect_inside(gateway.clone(), self.port).await else {
            return reset(&visitor);
        };
        let Ok(flow) = gateway.session.open_inbound(attempt, user) else { return reset(&visitor) };
        carry(gateway, flow, [server, visitor], Progress::default()).await;
    }

    /// The user who connected, as far as the kernel can tell. `None` if that user is refused, which is then on record.
    async fn user_of(&self, visitor: &TcpStream, attempt: &Decision) -> Option<Option<u32>> {
        let (from, to) = (visitor.peer_addr().ok()?, visitor.local_addr().ok()?);
        let (session, attempt) = (self.gateway.session.clone(), attempt.clone());
        let judge = move || {
            let user = Diag::open().ok().and_then(|mut sockets| sockets.owner(from, to));
            session.check_user(&attempt, user).then_some(user)
        };
        tokio::task::spawn_blocking(judge).await.ok()?
    }
}

async fn connect_inside(gateway: Arc<Gateway>, port: u16) -> io::Result<TcpStream> {
    let sockets = tokio::task::spawn_blocking(move || gateway.steering.sockets_inside()).await??;
    let connect = async {
        let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
        for (socket, v6) in sockets.into_iter().zip([false, true]) {
            if connected.is_err() {
                connected =
                    TcpSocket::from_std_stream(socket.into()).connect((loopback(v6), port).into()).await;
            }
        }
        connected
    };
    let stream = tokio::time::timeout(Duration::from_secs(10), connect).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
