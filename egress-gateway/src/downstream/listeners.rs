//! The four sockets that a sandbox's flows are steered to: TCP and UDP, in each family.

use std::sync::Arc;

use anyhow::{Context, Result};
use egress_system::process::NetworkNamespace;
use socket2::Socket;
use tokio::net::{TcpListener, UdpSocket};

use super::sockets::{bind_tcp, bind_udp};
use super::{tcp, udp};
use crate::context::Gateway;

/// Starts serving a sandbox, on the ports that it was steered to before if it is an adopted one.
pub fn listen(gateway: &Arc<Gateway>, network: &NetworkNamespace) -> Result<()> {
    for (socket, is_udp) in network.enter(|| bind(gateway))? {
        if is_udp {
            gateway.tasks.spawn(udp::serve(gateway.clone(), UdpSocket::from_std(socket.into())?));
        } else {
            gateway.tasks.spawn(tcp::serve(gateway.clone(), TcpListener::from_std(socket.into())?));
        }
    }
    Ok(())
}

/// Each socket, and whether it is for UDP.
fn bind(gateway: &Gateway) -> Result<Vec<(Socket, bool)>> {
    let mut sockets = Vec::new();
    for (udp, v6) in [(false, false), (false, true), (true, false), (true, true)] {
        let bind = |port| if udp { bind_udp(v6, port) } else { bind_tcp(v6, port) };
        let socket = match bind(gateway.steering.port(udp, v6)).or_else(|_| bind(0)) {
            // With IPv6 switched off there is nothing to steer.
            Err(error)
                if v6 && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)) =>
            {
                continue;
            }
            socket => socket.context("opening the gateway's listeners")?,
        };
        gateway.steering.steer_to(&socket, udp, v6)?;
        sockets.push((socket, udp));
    }
    Ok(sockets)
}
