//! `/etc/resolv.conf`, read as the C library reads it: a line that makes no sense is passed over.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use egress_common::DNS_PORT;
use egress_policy::HostName;

pub(super) struct ResolvConf {
    /// In the file's order. Never empty.
    pub(super) servers: Vec<NameServer>,
    pub(super) search: Vec<HostName>,
    pub(super) ndots: usize,
    /// How long a client would wait for one server, over all of its attempts.
    pub(super) timeout: Duration,
    /// `options use-vc`.
    pub(super) tcp_only: bool,
}

pub(super) struct NameServer {
    ip: IpAddr,
    /// The name or number of the interface, as in `fe80::1%eth0`.
    zone: Option<String>,
}

impl ResolvConf {
    /// A file that names no search domain implies the domain of the machine's `hostname`.
    pub(super) fn parse(text: &str, hostname: &str) -> Self {
        let mut servers = Vec::new();
        let mut search: Vec<_> = hostname.split_once('.').map(|(_, domain)| domain).into_iter().collect();
        let (mut ndots, mut timeout, mut attempts, mut tcp_only) = (1, 5, 2, false);
        for line in text.trim_start_matches('\u{feff}').lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => servers.extend(words.next().and_then(NameServer::parse)),
                Some("search" | "domain") => search = words.collect(),
                Some("options") => {
                    for option in words {
                        let (name, value) = option.split_once(':').unwrap_or((option, ""));
                        match (name, value.parse::<u16>()) {
                            ("ndots", Ok(value)) => ndots = value.min(15),
                            ("timeout", Ok(value)) => timeout = value.max(1),
                            ("attempts", Ok(value)) => attempts = value.max(1),
                            ("use-vc", _) => tcp_only = true,
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        if servers.is_empty() {
            servers.push(NameServer { ip: Ipv4Addr::LOCALHOST.into(), zone: None });
        }
        Self {
            servers,
            search: search.into_iter().filter_map(|domain| HostName::parse(domain).ok()).collect(),
            ndots: ndots.into(),
            timeout: Duration::from_secs(timeout.into()) * attempts.into(),
            tcp_only,
        }
    }
}

impl NameServer {
    /// The interface is looked up each time, since its number changes when it is made again.
    pub(super) fn address(&self) -> std::io::Result<SocketAddr> {
        let (IpAddr::V6(ip), Some(zone)) = (self.ip, &self.zone) else {
            return Ok((self.ip, DNS_PORT).into());
        };
        let index = zone.parse().or_else(|_| nix::net::if_::if_nametoindex(zone.as_str()))?;
        Ok(SocketAddrV6::new(ip, DNS_PORT, 0, index).into())
    }

    fn parse(word: &str) -> Option<Self> {
        let (ip, zone) = word.split_once('%').map_or((word, None), |(ip, zone)| (ip, Some(zone.to_owned())));
        Some(Self { ip: ip.parse().ok()?, zone })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> String {
        let ResolvConf { servers, search, ndots, timeout, tcp_only } =
            ResolvConf::parse(text, "box.lan.example");
        let servers: Vec<_> = servers.iter().map(|server| server.address().unwrap()).collect();
        let search: Vec<_> = search.iter().map(HostName::as_str).collect();
        format!("{servers:?} {search:?} {ndots} {timeout:?} {tcp_only}")
    }

    #[test]
    fn odd_lines_are_passed_over_and_the_defaults_are_the_c_librarys() {
        assert_eq!(summary(""), r#"[127.0.0.1:53] ["lan.example"] 1 10s false"#);
        let text = "\u{feff}nameserver 192.0.2.9 # VPN\r\nnameserver nonsense\nnameserver fe80::1%lo\n\
            domain old.example\nsearch . Corp.example.\noptions rotate ndots:x ndots:99 timeout:1 attempts:3 use-vc";
        assert_eq!(summary(text), r#"[192.0.2.9:53, [fe80::1%1]:53] ["corp.example"] 15 3s true"#);
    }
}
