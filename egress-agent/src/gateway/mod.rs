//! The gateway: the daemon's listeners inside each sandbox's network, and the flows that it carries.
//!
//! ```text
//! steered TCP ─▶ origin ─┬─ port 53 ─▶ resolver
//!                        ├─ check: address ─────────────────────┬─▶ record ─▶ dial ─▶ relay
//!                        └─ TLS or HTTP name ─┬─ check: name ───┘
//!                                             └─ check: payload ─▶ payload
//! steered UDP ─▶ origin ─▶ resolver, or relay        the host ─▶ `listen` port ─▶ inbound
//! ```

pub(crate) mod dial;
mod hello;
mod http;
mod inbound;
mod limit;
mod listeners;
pub(crate) mod payload;
pub(crate) mod refusal;
mod relay;
mod tcp;
mod udp;

use std::sync::Arc;

use anyhow::Result;
use egress_common::{Origin, OriginKey, Sandbox, TCP};
use egress_system::diag::Diag;
use egress_system::process::NetworkNamespace;
use egress_system::wall::boot_time;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::daemon::Session;
pub(crate) use inbound::follow_listeners;
use limit::ConnectionLimit;
use listeners::Listeners;
pub(crate) use udp::IDLE as UDP_IDLE;

/// How long after the kernel steered a packet it may still be taken for that flow's, in nanoseconds.
const ORIGIN_LIFETIME: u64 = 10_000_000_000;

/// What the gateway holds for one sandbox.
pub(crate) struct Gateway {
    /// Sees the sockets of the sandbox's network.
    pub(crate) sockets: Mutex<Diag>,
    network: NetworkNamespace,
    connections: Arc<ConnectionLimit>,
    inbound: inbound::Ports,
    /// Tells the requests that are under way that the sandbox's rules have been replaced.
    rules_changed: watch::Sender<()>,
    issued: Arc<payload::Issued>,
}

/// Starts serving a sandbox, on the ports that it was steered to before if it is an adopted one.
pub(crate) fn open(session: &Arc<Session>, network: NetworkNamespace) -> Result<()> {
    let (listeners, sockets) = network.enter(|| Ok((Listeners::bind(session)?, Diag::open()?)))?;
    let connections = Arc::new(ConnectionLimit::new());
    session.gateway.get_or_init(|| Gateway {
        sockets: sockets.into(),
        network,
        connections: connections.clone(),
        inbound: Default::default(),
        rules_changed: watch::Sender::new(()),
        issued: Arc::new(payload::Issued::open(session.share().with_file_name("issued.bin"))),
    });
    for listener in listeners.tcp {
        session.tasks.spawn(tcp::serve(
            session.clone(),
            tokio::net::TcpListener::from_std(listener)?,
            connections.clone(),
        ));
    }
    for socket in listeners.udp {
        session.tasks.spawn(udp::serve(session.clone(), tokio::net::UdpSocket::from_std(socket)?));
    }
    follow_listeners(session);
    Ok(())
}

/// Call it when a sandbox's rules have been replaced. Requests under way stand still until the new ones have judged them.
pub(crate) fn rules_replaced(session: &Session) {
    if let Some(gateway) = session.gateway.get() {
        gateway.rules_changed.send_replace(());
    }
}

/// Comes between the connections or datagrams that a listener takes, so that neighbours get their turn.
async fn give_way(session: &Session, taken: u64) {
    if session.is_flooding() {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    } else if taken.is_multiple_of(8) {
        tokio::task::yield_now().await;
    }
}

/// Where the kernel saw a flow going. Without that, it is not a flow that the kernel steered.
fn origin(session: &Session, protocol: u8, source_port: u16, token: u32) -> Option<Origin> {
    let key = OriginKey { sandbox: session.spec.kernel_id, source_port, protocol: protocol.into(), token };
    let origins = &session.daemon.kernel.origins;
    if protocol == TCP {
        return origins.take(&key, session.slot);
    }
    origins.get(&key).filter(|origin| boot_time().saturating_sub(origin.time) < ORIGIN_LIFETIME)
}

/// The ports of the daemon's own TCP listeners in the sandbox's network.
fn own_ports(slot: &Sandbox) -> [u16; 2] {
    [false, true]
        .map(|v6| slot.ports[Sandbox::listener(false, v6)].load(std::sync::atomic::Ordering::SeqCst) as u16)
}
