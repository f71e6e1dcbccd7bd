//! One place to connect to, as a person asks about it: a name, an address or a URL.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::Serialize;

use crate::decision::Protocol;
use crate::error::{Invalid, quote};
use crate::host::{HostName, HostPattern};
use crate::syntax::TargetSpec;
use crate::target::{HTTPS_PORT, Target};

/// A port on a `host`, an `ip` or both. It displays as the rule that would allow it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Destination {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub protocol: Protocol,
    /// The path of an HTTP or WebSocket URL, without its query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl FromStr for Destination {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let text = text.split(['?', '#']).next().unwrap_or(text);
        let path = text.split_once("://").map(|(_, rest)| rest.find('/').map_or("", |at| &rest[at..]));
        let TargetSpec { target, ports, protocols, .. } =
            text[..text.len() - path.map_or(0, str::len)].parse()?;
        let many = || Invalid(format!("{} is many destinations; ask about one host and port", quote(text)));
        let (host, ip) = match target {
            Target::Host(HostPattern::Exact(host)) => (Some(host), None),
            Target::Net(net) if net.prefix_len() == net.max_prefix_len() => (None, Some(net.addr())),
            Target::Localhost => (None, Some(Ipv4Addr::LOCALHOST.into())),
            _ => return Err(many()),
        };
        let (port, protocol) = match (&ports[..], protocols.unwrap_or(&[Protocol::Tcp])) {
            ([], [protocol]) => (HTTPS_PORT, *protocol),
            ([port], [protocol]) => (*port, *protocol),
            _ => return Err(many()),
        };
        let is_web = ["http", "ws"].iter().any(|scheme| text.to_ascii_lowercase().starts_with(scheme));
        let path = path.filter(|_| is_web).map(|path| if path.is_empty() { "/" } else { path }.to_owned());
        Ok(Destination { host, ip, port, protocol, path })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = match (&self.host, self.ip) {
            (Some(host), _) => Target::Host(HostPattern::Exact(host.clone())),
            (None, Some(ip)) => Target::of_address(ip),
            (None, None) => return Ok(()),
        };
        f.pad(&target.rule_text(self.port, self.protocol))
    }
}
