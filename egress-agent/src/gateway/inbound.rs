//! `listen` for an isolated sandbox: the daemon takes connections on the host's loopback and carries them in.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use egress_policy::{Action, Decision, Listen, Network, Protocol};
use egress_proto::Reply;
use egress_system::diag::Diag;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::DropGuard;

use super::listeners::{bind_tcp, loopback};
use super::relay::{Ends, reset, until_revoked};
use crate::daemon::Session;

/// With `listen: auto`. Lower ports are root's to give.
const FIRST_AUTOMATIC: u16 = 1024;
const MAX_AUTOMATIC: usize = 64;

/// Each port that should be open, with what keeps it so once it is.
#[derive(Default)]
pub(super) struct Ports(Mutex<BTreeMap<u16, Option<DropGuard>>>);

/// Opens and closes the host's ports to match the policy, or with `auto` the sandbox's own listeners.
pub(crate) fn follow_listeners(session: &Arc<Session>) {
    let Some(gateway) = session.gateway.get().filter(|_| session.spec.network == Network::Isolated) else {
        return;
    };
    let wanted: BTreeSet<u16> = match session.agent().listen() {
        Listen::Ports(ports) => ports.iter().copied().collect(),
        Listen::Auto => {
            let (listening, own) = (gateway.sockets.lock().listening_ports(), super::own_ports(session.slot));
            listening
                .range(FIRST_AUTOMATIC..)
                .filter(|port| !own.contains(port))
                .take(MAX_AUTOMATIC)
                .copied()
                .collect()
        }
    };
    let mut ports = gateway.inbound.0.lock();
    ports.retain(|port, _| wanted.contains(port));
    for port in wanted {
        if !matches!(ports.get(&port), Some(Some(_))) {
            let opened = open(session, port);
            if let (Err(error), false) = (&opened, ports.contains_key(&port)) {
                session
                    .notices
                    .push(Reply::Note(format!("port {port} cannot be opened on the host for now: {error}")));
            }
            ports.insert(port, opened.ok());
        }
    }
}

fn open(session: &Arc<Session>, port: u16) -> io::Result<DropGuard> {
    let closing = session.ending.child_token();
    for socket in [Some(bind_tcp(false, port)?), bind_tcp(true, port).ok()].into_iter().flatten() {
        let accepting = accept(session.clone(), TcpListener::from_std(socket.into())?, port);
        session.tasks.spawn(closing.clone().run_until_cancelled_owned(accepting));
    }
    Ok(closing.drop_guard())
}

async fn accept(session: Arc<Session>, listener: TcpListener, port: u16) {
    loop {
        match listener.accept().await {
            Ok((visitor, from)) => drop(session.tasks.spawn(carry(session.clone(), visitor, from, port))),
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn carry(session: Arc<Session>, visitor: TcpStream, from: SocketAddr, port: u16) {
    let (ip, rule, protocol) = (Some(from.ip()), Some("listen".into()), Some(Protocol::Tcp));
    let attempt =
        Decision { event: Action::Accept, ip, port: Some(port), protocol, rule, ..Decision::default() };
    let Some(gateway) = session.gateway.get() else { return reset(&visitor) };
    let Some(_permit) = gateway.connections.permit().await else {
        super::limit::deny(&session, attempt);
        return reset(&visitor);
    };
    let Some(user) = admit(&session, &visitor, &attempt).await else { return reset(&visitor) };
    // A connection that finds no server spends nothing.
    let Ok(server) = connect_inside(&session, port).await else { return reset(&visitor) };
    let Ok(flow) = session.open_inbound(attempt, user) else { return reset(&visitor) };
    until_revoked(&flow, &visitor, Ends::new(&session, &flow, &server, &visitor).carry(Vec::new())).await;
}

/// The user who connected, as far as the kernel can tell. `None` if that user is refused, which is then on record.
async fn admit(session: &Arc<Session>, visitor: &TcpStream, attempt: &Decision) -> Option<Option<u32>> {
    let (from, to) = (visitor.peer_addr().ok()?, visitor.local_addr().ok()?);
    let (session, attempt) = (session.clone(), attempt.clone());
    let judge = move || {
        let user = Diag::open().ok().and_then(|mut sockets| sockets.owner(from, to));
        if session.admits(user) {
            return Some(user);
        }
        session.deny_user(attempt, user);
        None
    };
    tokio::task::spawn_blocking(judge).await.ok()?
}

async fn connect_inside(session: &Arc<Session>, port: u16) -> anyhow::Result<TcpStream> {
    let owner = session.clone();
    let make = move || {
        let network = &owner.gateway.get().ok_or(io::Error::from(io::ErrorKind::NotConnected))?.network;
        network.enter(|| Ok((TcpSocket::new_v4()?, TcpSocket::new_v6())))
    };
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
