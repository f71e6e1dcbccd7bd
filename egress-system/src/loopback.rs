//! Sockets on loopback, set up as the gateway needs them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::syn;

/// The client's own keep-alives end at the gateway, and would have kept a NAT from forgetting the flow.
pub const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
const BACKLOG: i32 = 4096;
/// Room for a burst of look-ups.
const UDP_BUFFER: usize = 1 << 20;

pub fn loopback(v6: bool) -> IpAddr {
    if v6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
}

/// Listens on loopback. Accepted connections send without delay.
pub fn bind_tcp(v6: bool, port: u16) -> io::Result<Socket> {
    let address = SocketAddr::new(loopback(v6), port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Connections of the last daemon may linger on the port.
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEP_ALIVE)?;
    syn::keep(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Takes datagrams for any address on the loopback device, and can answer from each.
pub fn bind_udp(v6: bool, port: u16) -> io::Result<Socket> {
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
