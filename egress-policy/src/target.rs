//! The hosts or addresses that a rule matches, and how they are written with their ports.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use crate::address::LOCALHOST;
use crate::decision::Protocol;
use crate::error::Invalid;
use crate::host::HostPattern;

pub(crate) const DNS_PORT: u16 = 53;
pub(crate) const HTTPS_PORT: u16 = 443;
pub(crate) const SSH_PORT: u16 = 22;
/// The ports on which a client is taken to speak TLS or HTTP.
pub(crate) const WEB_PORTS: [u16; 2] = [80, HTTPS_PORT];

/// The hosts or addresses that a rule matches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Host(HostPattern),
    Net(IpNet),
    /// 127.0.0.1 and ::1 of the host.
    Localhost,
}

impl Target {
    pub(crate) fn of_address(ip: IpAddr) -> Target {
        let net = ip.to_canonical().into();
        if LOCALHOST.contains(&net) { Target::Localhost } else { Target::Net(net) }
    }

    /// The one-line `allow` rule for this target on one port.
    pub(crate) fn rule_text(&self, port: u16, protocol: Protocol) -> String {
        format_rule(self, &[port], if protocol == Protocol::Udp { "/udp" } else { "" }, true)
    }

    /// The target's address ranges. A name has none.
    pub(crate) fn nets(&self) -> &[IpNet] {
        match self {
            Target::Host(_) => &[],
            Target::Net(net) => std::slice::from_ref(net),
            Target::Localhost => &LOCALHOST,
        }
    }

    /// Refuses the targets that no `allow` rule may name: a top-level domain, and the unspecified address.
    pub(crate) fn check_allowable(&self) -> Result<(), Invalid> {
        match self {
            Target::Host(HostPattern::Below(base)) if is_icann_suffix(base.as_str()) => {
                Err(Invalid(format!(
                    "`{self}` covers a top-level domain, where anyone can register a name; list the domains you need"
                )))
            }
            Target::Net(net) if net.addr().is_unspecified() && net.prefix_len() == net.max_prefix_len() => {
                Err(Invalid(format!(
                    "`{self}` is no destination; write `localhost`, or `{self}/0` for every address"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Host(pattern) => write!(f, "{pattern}"),
            Target::Net(net) if net.prefix_len() == net.max_prefix_len() => write!(f, "{}", net.addr()),
            Target::Net(net) => write!(f, "{net}"),
            Target::Localhost => f.write_str("localhost"),
        }
    }
}

/// Writes what `TargetSpec` reads. A name on TCP 443 stands alone.
pub(crate) fn format_rule(target: &Target, ports: &[u16], suffix: &str, bare_https: bool) -> String {
    let bare = bare_https && ports == [HTTPS_PORT] && suffix.is_empty();
    let list = || ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    match target {
        _ if ports.is_empty() => format!("{target}{suffix}"),
        Target::Host(_) if bare => target.to_string(),
        // Without its final dot, such a name would be read as a kind of rule.
        Target::Host(HostPattern::Exact(name)) if matches!(name.as_str(), "unix" | "preset") => {
            format!("{target}.:{}{suffix}", list())
        }
        Target::Net(net) if net.addr().is_ipv6() => format!("[{target}]:{}{suffix}", list()),
        _ => format!("{target}:{}{suffix}", list()),
    }
}

/// Whether a registrar sells the names directly below this one, as with `com` and `co.uk`.
fn is_icann_suffix(name: &str) -> bool {
    psl::suffix(name.as_bytes())
        .is_some_and(|suffix| suffix.typ() == Some(psl::Type::Icann) && suffix.as_bytes() == name.as_bytes())
}
