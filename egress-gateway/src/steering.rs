//! How one sandbox's flows reach the gateway, and what else it takes root to learn or make. The daemon implements this.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use egress_common::Origin;
use socket2::Socket;

pub trait Steering: Send + Sync {
    /// Where the kernel saw a flow going. Without that, it is not a flow that the kernel steered.
    fn origin(&self, protocol: u8, source_port: u16, token: u32) -> Option<Origin>;
    /// The port that such flows were last steered to, or 0.
    fn port(&self, udp: bool, v6: bool) -> u16;
    fn steer_to(&self, listener: &Socket, udp: bool, v6: bool) -> Result<()>;
    /// The TCP ports on which something listens in the sandbox's network.
    fn listening_ports(&self) -> BTreeSet<u16>;
    /// Listeners on the host's loopback, for a `listen` port.
    fn listen_on_host(&self, port: u16) -> io::Result<Vec<OwnedFd>>;
    /// Unconnected TCP sockets in the sandbox's network: for IPv4, and then for IPv6 if there is that.
    fn sockets_inside(&self) -> io::Result<Vec<OwnedFd>>;
    /// Whether one of its processes has the variable through which Node trusts the gateway. `None` if it has ended.
    fn has_nodes_variable(&self, pid: u32) -> Option<bool>;
}
