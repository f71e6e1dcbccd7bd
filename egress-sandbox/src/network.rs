//! The network of an isolated sandbox: a loopback device and nothing else.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use egress_common::Address;
use egress_system::netlink::{Netlink, attribute};
use nix::unistd::Gid;

const LOOPBACK: u32 = 1;
const CREATE: i32 = libc::NLM_F_ACK | libc::NLM_F_CREATE;

pub fn set_up() -> Result<()> {
    let mut netlink = Netlink::open(libc::NETLINK_ROUTE).context("opening a netlink socket")?;
    let up = libc::IFF_UP as u32;
    let link = [0, LOOPBACK, up, up].map(u32::to_ne_bytes);
    netlink
        .ask(libc::RTM_SETLINK, libc::NLM_F_ACK, link.as_flattened(), |_| ())
        .context("bringing loopback up")?;
    add_family(&mut netlink, Address::ISOLATED4.into()).context("giving the sandbox its IPv4 address")?;
    // A kernel with IPv6 switched off refuses, and then has no IPv6 to judge.
    let _ = add_family(&mut netlink, Address::ISOLATED6.into());
    Ok(())
}

/// Lets a ping get as far as the wall, which reports it.
pub(crate) fn allow_ping_sockets(group: Gid) {
    let _ = std::fs::write("/proc/sys/net/ipv4/ping_group_range", format!("{group} {group}"));
}

/// Without an address that is not loopback, `AI_ADDRCONFIG` hides the family. Without a route for
/// everything, a denied datagram fails before the wall can report it.
fn add_family(netlink: &mut Netlink, address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(v4) => (libc::AF_INET as u8, v4.octets().to_vec()),
        IpAddr::V6(v6) => (libc::AF_INET6 as u8, v6.octets().to_vec()),
    };
    let header = [family, (octets.len() * 8) as u8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let message = [&header[..], &LOOPBACK.to_ne_bytes(), &attribute(libc::IFA_LOCAL, &octets)].concat();
    netlink.ask(libc::RTM_NEWADDR, CREATE, &message, |_| ())?;

    let header = [
        family,
        0,
        0,
        0,
        libc::RT_TABLE_MAIN,
        libc::RTPROT_STATIC,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
        0,
        0,
        0,
        0,
    ];
    let mut message = [&header[..], &attribute(libc::RTA_OIF, &LOOPBACK.to_ne_bytes())].concat();
    if address.is_ipv4() {
        message.extend(attribute(libc::RTA_PREFSRC, &octets));
    }
    netlink.ask(libc::RTM_NEWROUTE, CREATE, &message, |_| ())
}
