//! The network of an isolated sandbox: a loopback device and nothing else.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use egress_common::Address;
use egress_system::netlink::Netlink;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkMessage};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use nix::unistd::Gid;

const LOOPBACK: u32 = 1;
const CREATE: u16 = NLM_F_ACK | NLM_F_CREATE;

pub fn set_up() -> Result<()> {
    let mut netlink = Netlink::open(libc::NETLINK_ROUTE).context("opening a netlink socket")?;
    let mut link = LinkMessage::default();
    link.header.index = LOOPBACK;
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    netlink.ask(RouteNetlinkMessage::SetLink(link), NLM_F_ACK, drop).context("bringing loopback up")?;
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
    let (family, bits) =
        if address.is_ipv4() { (AddressFamily::Inet, 32) } else { (AddressFamily::Inet6, 128) };
    let mut own = AddressMessage::default();
    own.header.family = family;
    own.header.prefix_len = bits;
    own.header.flags = AddressHeaderFlags::Nodad;
    own.header.index = LOOPBACK;
    own.attributes.push(AddressAttribute::Local(address));
    netlink.ask(RouteNetlinkMessage::NewAddress(own), CREATE, drop)?;

    let mut route = RouteMessage::default();
    route.header.address_family = family;
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = RouteProtocol::Static;
    route.header.scope = RouteScope::Host;
    route.header.kind = RouteType::Local;
    route.attributes.push(RouteAttribute::Oif(LOOPBACK));
    if address.is_ipv4() {
        route.attributes.push(RouteAttribute::PrefSource(address.into()));
    }
    netlink.ask(RouteNetlinkMessage::NewRoute(route), CREATE, drop)
}
