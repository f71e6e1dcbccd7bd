//! How the kernel steers one sandbox's flows to the gateway. The daemon implements this.

use std::collections::BTreeSet;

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
}
