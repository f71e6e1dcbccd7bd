//! `listen` for an isolated sandbox: the daemon takes connections on the host's loopback and carries them in.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use egress_policy::{Action, Decision, Listen, Protocol};
use egress_proto::Reply;
use egress_system::diag::Diag;
use egress_system::process::NetworkNamespace;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::DropGuard;

use super::sockets::{bind_tcp, loopback};
use crate::context::Gateway;
use crate::relay::splice::{Ends, reset, until_revoked};

/// With `listen: auto`. Lower ports are root's to give.
const FIRST_AUTOMATIC: u16 = 1024;
const MAX_AUTOMATIC: usize = 64;

/// The host's ports that lead into one sandbox.
pub struct Inbound {
    gateway: Arc<Gateway>,
    network: Arc<NetworkNamespace>,
    /// Each port that should be open, with what keeps it so once it is.
    ports: Mutex<BTreeMap<u16, Option<DropGuard>>>,
}

/// Where the connections to one of those ports go.
#[derive(Clone)]
struct Forward {
    gateway: Arc<Gateway>,
    network: Arc<NetworkNamespace>,
    port: u16,
}

impl Inbound {
    pub fn new(gateway: Arc<Gateway>, network: NetworkNamespace) -> Self {
        Self { gateway, network: network.into(), ports: Mutex::default() }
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
        let mut ports = self.ports.lock();
        ports.retain(|port, _| wanted.contains(port));
        for port in wanted {
            if !matches!(ports.get(&port), Some(Some(_))) {
                let opened =
                    Forward { gateway: self.gateway.clone(), network: self.network.clone(), port }.open();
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
    fn open(self) -> io::Result<DropGuard> {
        let closing = self.gateway.ending.child_token();
        for socket in
            [Some(bind_tcp(false, self.port)?), bind_tcp(true, self.port).ok()].into_iter().flatten()
        {
            let accepting = self.clone().accept(TcpListener::from_std(socket.into())?);
            self.gateway.tasks.spawn(closing.clone().run_until_cancelled_owned(accepting));
        }
        Ok(closing.drop_guard())
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((visitor, from)) => drop(self.gateway.tasks.spawn(self.clone().carry(visitor, from))),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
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
        let Ok(server) = connect_inside(self.network.clone(), self.port).await else {
            return reset(&visitor);
        };
        let Ok(flow) = gateway.session.open_inbound(attempt, user) else { return reset(&visitor) };
        until_revoked(&flow, &visitor, Ends::new(gateway, &flow, &server, &visitor).carry(Vec::new())).await;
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

async fn connect_inside(network: Arc<NetworkNamespace>, port: u16) -> anyhow::Result<TcpStream> {
    let make = move || network.enter(|| Ok((TcpSocket::new_v4()?, TcpSocket::new_v6())));
    let (v4, v6) = tokio::task::spawn_blocking(make).await??;
    let connect = async {
        match v4.connect((loopback(false), port).into()).await {
            Err(_) => v6?.connect((loopback(true), port).into()).await,
            connected => connected,
        }
    };
    let stream = tokio::time::timeout(Duration::from_secs(10), connect).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
