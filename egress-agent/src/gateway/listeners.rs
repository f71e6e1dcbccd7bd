//! The four sockets that a sandbox's flows are steered to: TCP and UDP, in each family.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use egress_common::Sandbox;
use egress_system::syn;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::daemon::Session;

const BACKLOG: i32 = 4096;
/// Room for a burst of look-ups.
const UDP_BUFFER: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Listeners {
    pub(super) tcp: Vec<TcpListener>,
    pub(super) udp: Vec<UdpSocket>,
}

impl Listeners {
    /// Call it inside the sandbox's network namespace.
    pub(super) fn bind(session: &Session) -> Result<Self> {
        let mut listeners = Self::default();
        for (udp, v6) in [(false, false), (false, true), (true, false), (true, true)] {
            let port = &session.slot.ports[Sandbox::listener(udp, v6)];
            let bind = |port| if udp { bind_udp(v6, port) } else { bind_tcp(v6, port) };
            let socket = match bind(port.load(SeqCst) as u16).or_else(|_| bind(0)) {
                // With IPv6 switched off there is nothing to steer.
                Err(error)
                    if v6
                        && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)) =>
                {
                    continue;
                }
                socket => socket.context("opening the gateway's listeners")?,
            };
            session.daemon.kernel.serve(&socket, session.spec.kernel_id)?;
            port.store(socket.local_addr()?.as_socket().map_or(0, |address| address.port()).into(), SeqCst);
            if udp { listeners.udp.push(socket.into()) } else { listeners.tcp.push(socket.into()) }
        }
        Ok(listeners)
    }
}

pub(super) fn loopback(v6: bool) -> IpAddr {
    if v6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
}

/// Listens on loopback. Accepted connections send without delay.
pub(super) fn bind_tcp(v6: bool, port: u16) -> io::Result<Socket> {
    let address = SocketAddr::new(loopback(v6), port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Connections of the last daemon may linger on the port.
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&super::dial::KEEP_ALIVE)?;
    syn::keep(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Takes datagrams for any address on the loopback device, and can answer from each.
fn bind_udp(v6: bool, port: u16) -> io::Result<Socket> {
    let address =
        SocketAddr::new(if v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }, port);
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.bind_device(Some(b"lo"))?;
    if v6 {
        socket.set_only_v6(true)?;
        socket.set_freebind_v6(true)?;
        setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    } else {
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
    }
    setsockopt(&socket, sockopt::RcvBufForce, &UDP_BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
