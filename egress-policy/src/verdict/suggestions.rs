//! The rule that would let a refused name through, in a form that `--allow`, a grant and a file all take.

use std::net::IpAddr;

use crate::address::{STAND_INS, is_public, is_restricted};
use crate::agent::Agent;
use crate::allow_line::suggest;
use crate::decision::Protocol;
use crate::host::{HostName, HostPattern};
use crate::target::{SSH_PORT, Target};

impl Agent {
    /// The `allow` rule that opens a port of a name, which may resolve to these non-public addresses.
    /// There is none where a `deny` rule wins, or where the port must be inspected and does not speak HTTP.
    pub fn suggest(
        &self,
        host: &HostName,
        port: u16,
        protocol: Protocol,
        addresses: &[IpAddr],
    ) -> Option<String> {
        let target = Target::Host(HostPattern::Exact(host.clone()));
        let is_opaque = protocol == Protocol::Udp || is_known_not_http(port);
        if self.0.deny.by_name(host).any(|rule| rule.covers(port, protocol))
            || is_opaque && self.must_track_values(&target, port)
        {
            return None;
        }
        let line = suggest(&target, port, protocol)?;
        let is_inspected =
            self.inspects_by_default() || self.shown_by_hosts_covering(&target).next().is_some();
        let needs_check = is_opaque && is_inspected && protocol == Protocol::Tcp;
        let mut keys = String::new();
        if needs_check {
            if port == SSH_PORT && addresses.is_empty() {
                return Some(format!("ssh://{host}"));
            }
            keys += ", check: address";
        }
        if !addresses.is_empty() {
            let quoted: Vec<String> = addresses.iter().map(|ip| format!("\"{ip}\"")).collect();
            keys += &format!(", addresses: [{}]", quoted.join(", "));
        }
        // A command line would take a leading hyphen for an option.
        Some(if keys.is_empty() && !line.starts_with('-') { line } else { format!("{{host: {line}{keys}}}") })
    }

    /// [`Agent::suggest`] for a name that is known to resolve to `ip`.
    pub(super) fn suggest_at(
        &self,
        host: &HostName,
        ip: IpAddr,
        port: u16,
        protocol: Protocol,
        now: u64,
    ) -> Option<String> {
        // A name on loopback comes from the hosts file, which an exact rule trusts.
        let needs_listing = !(is_public(ip) || ip.is_loopback() || STAND_INS.contains(&ip));
        let is_unlisted = needs_listing && !self.lists_address(host, ip, now);
        if is_unlisted && is_restricted(ip) {
            return None;
        }
        self.suggest(host, port, protocol, if is_unlisted { std::slice::from_ref(&ip) } else { &[] })
    }
}

/// Whether the port is well known for a protocol that inspection cannot read: FTP, ssh, mail, LDAP,
/// databases, git's own, message brokers.
pub(crate) fn is_known_not_http(port: u16) -> bool {
    const PORTS: &[u16] = &[
        21, SSH_PORT, 25, 110, 143, 389, 465, 587, 636, 993, 995, 1433, 1521, 1883, 3306, 4222, 5432, 5671,
        5672, 6379, 8883, 9042, 9092, 9418, 11211, 27017,
    ];
    PORTS.contains(&port)
}
