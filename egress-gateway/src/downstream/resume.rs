//! Starts a gateway on its sockets: new listeners from the helper, or all that the last daemon handed over.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use egress_session::Flow;
use socket2::{SockRef, Socket};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::inbound::Inbound;
use super::udp::Resumed;
use super::{tcp, udp};
use crate::context::Gateway;
use crate::handed::{self, Handed};
use crate::relay::carry::{carry, dial_and_carry};

/// What has to be gathered before it can be served.
#[derive(Default)]
struct Gathered {
    /// Each with whether it is for UDP, and for IPv6.
    listeners: Vec<(Socket, bool, bool)>,
    host_listeners: BTreeMap<u16, Vec<OwnedFd>>,
    datagrams: Vec<Resumed>,
}

pub fn serve(gateway: &Arc<Gateway>, mut items: Vec<(Handed, Vec<OwnedFd>)>) -> Result<Inbound> {
    let mut gathered = Gathered::default();
    // Admitted flows come first, so that no new one takes the key of one of them.
    items.sort_by_key(|(item, _)| item.flow().is_none());
    for (item, sockets) in items {
        // The two ends see a reset, and the other flows go on.
        if let Err(error) = take(gateway, item, sockets, &mut gathered) {
            tracing::warn!("a flow of sandbox {} was lost: {error:#}", gateway.session.identity().id);
        }
    }
    for (socket, is_udp, v6) in gathered.listeners {
        gateway.steering.steer_to(&socket, is_udp, v6)?;
        if is_udp {
            let relays =
                gathered.datagrams.extract_if(.., |relay| relay.path.alias.is_ipv6() == v6).collect();
            gateway.spawn_held(udp::serve(gateway.clone(), UdpSocket::from_std(socket.into())?, v6, relays));
        } else {
            gateway.spawn_held(tcp::serve(gateway.clone(), TcpListener::from_std(socket.into())?, v6));
        }
    }
    Ok(Inbound::new(gateway.clone(), gathered.host_listeners))
}

fn take(gateway: &Arc<Gateway>, item: Handed, sockets: Vec<OwnedFd>, gathered: &mut Gathered) -> Result<()> {
    let mut sockets = sockets.into_iter();
    let mut next = || sockets.next().context("its socket is missing");
    let (owned, resume) = (gateway.clone(), |flow| -> Flow { gateway.session.resume(flow) });
    match item {
        Handed::Listener { udp, v6 } => gathered.listeners.push((next()?.into(), udp, v6)),
        Handed::HostListener { port } => gathered.host_listeners.entry(port).or_default().push(next()?),
        Handed::Connection { target, pid, process, read } => {
            tcp::start(gateway, stream(next()?)?, handed::origin(target, pid, process), read);
        }
        Handed::Dial { flow, route, progress } => {
            let (flow, client) = (resume(flow), stream(next()?)?);
            gateway.spawn_held(async move {
                let _turn = owned.connections.permit().await;
                dial_and_carry(&owned, flow, client, route, progress).await;
            });
        }
        Handed::Relay { flow, progress } => {
            let (flow, sockets) = (resume(flow), [stream(next()?)?, stream(next()?)?]);
            gateway.spawn_held(async move {
                let _turn = owned.connections.permit().await;
                carry(&owned, flow, sockets, progress).await;
            });
        }
        Handed::Datagrams { flow, path, target } => {
            let (flow, outside) = (resume(flow), UdpSocket::from_std(next()?.into())?);
            gathered.datagrams.push(Resumed { path, target, outside, flow });
        }
    }
    Ok(())
}

/// It was handed over so that closing it would reset it.
fn stream(socket: OwnedFd) -> Result<TcpStream> {
    SockRef::from(&socket).set_linger(None)?;
    Ok(TcpStream::from_std(socket.into())?)
}
