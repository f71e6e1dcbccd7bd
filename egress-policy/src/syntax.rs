//! The one-line form of a rule, which files, `--allow`, grants and suggestions share.

use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;
use std::str::FromStr;

use serde::Serialize;

use crate::address::parse_net;
use crate::decision::Protocol;
use crate::error::{Invalid, quote};
use crate::host::HostPattern;
use crate::target::{HTTPS_PORT, SSH_PORT, Target};

/// A destination as written, before defaults.
pub(crate) struct TargetSpec {
    pub(crate) target: Target,
    pub(crate) ports: Vec<u16>,
    pub(crate) protocols: Option<&'static [Protocol]>,
    pub(crate) scheme: Option<Scheme>,
}

/// The application protocol that a rule names by being written as a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scheme {
    /// TLS or HTTP.
    Web,
    Ssh,
}

impl FromStr for TargetSpec {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<TargetSpec, Invalid> {
        let text = text.trim();
        if let Some((scheme, rest)) = text.split_once("://") {
            return from_url(scheme, rest);
        }
        let (text, protocols) = match text.rsplit_once('/') {
            Some((rest, suffix)) if let Ok(protocols) = protocols(suffix) => (rest, Some(protocols)),
            _ => (text, None),
        };
        let (host, ports) = split_port(text)?;
        let ports = ports.map_or(Ok(Vec::new()), |ports| ports.split(',').map(port).collect())?;
        Ok(TargetSpec { target: target(host)?, ports, protocols, scheme: None })
    }
}

pub(crate) fn port(text: &str) -> Result<u16, Invalid> {
    text.trim().parse().ok().filter(|port| *port != 0).ok_or_else(|| {
        Invalid(format!("{} is not a port; write each as one number from 1 to 65535", quote(text)))
    })
}

pub(crate) fn protocols(text: &str) -> Result<&'static [Protocol], Invalid> {
    let choices: [(&str, &[Protocol]); 3] =
        [("tcp", &[Protocol::Tcp]), ("udp", &[Protocol::Udp]), ("both", &[Protocol::Tcp, Protocol::Udp])];
    crate::error::choose("protocol", text, &choices)
}

pub(crate) fn socket_path(text: &str) -> Result<PathBuf, Invalid> {
    if !text.starts_with('/') || text.contains(char::is_control) {
        return Err(Invalid(format!("{} is not the absolute path of a Unix socket", quote(text))));
    }
    Ok(PathBuf::from(text).components().collect())
}

pub(crate) fn target(text: &str) -> Result<Target, Invalid> {
    let (first, after) = text.split_once('/').map_or((text, None), |(first, after)| (first, Some(after)));
    let is_length = |after: &str| after.bytes().all(|byte| byte.is_ascii_digit());
    if first.parse::<IpAddr>().is_ok() && after.is_none_or(is_length) {
        return parse_net(text.trim_end_matches('/')).map(Target::Net);
    }
    if after.is_some_and(|path| !path.is_empty()) {
        return Err(has_path(first));
    }
    if first.contains([',', ' ']) {
        return Err(Invalid(format!("{} is more than one host; give each a rule of its own", quote(first))));
    }
    if first.contains(['“', '”', '‘', '’']) {
        return Err(Invalid(format!("{} has curly quotes; use straight ones", quote(first))));
    }
    Ok(match HostPattern::parse(first)? {
        HostPattern::Exact(name) if name.as_str() == "localhost" => Target::Localhost,
        pattern => Target::Host(pattern),
    })
}

/// Splits `host:port`, `[v6]:port` and `v6/length:port`. A bare IPv6 address has no port.
fn split_port(text: &str) -> Result<(&str, Option<&str>), Invalid> {
    if let Some(bracketed) = text.strip_prefix('[') {
        return match bracketed.split_once(']') {
            Some((host, "")) => Ok((host, None)),
            Some((host, rest)) if rest.starts_with(':') => Ok((host, Some(&rest[1..]))),
            _ => Err(Invalid(format!(
                "{} should look like [2001:db8::1]:443 or [2001:db8::/32]:443",
                quote(text)
            ))),
        };
    }
    if let Some((_, host)) = text.rsplit_once('@') {
        let host = quote(host.split(':').next().unwrap_or(host));
        return Err(Invalid(format!("a rule names no user; write {host} and a port, such as :22 for ssh")));
    }
    match text.rsplit_once(':') {
        None => Ok((text, None)),
        Some((host, port)) if !host.contains(':') => match port.split_once('/') {
            Some((port, "")) => Ok((host, Some(port))),
            Some((port, _)) => Err(has_path(&format!("{host}:{port}"))),
            None => Ok((host, Some(port))),
        },
        Some((host, port)) if host.contains('/') => Ok((host, Some(port))),
        // `2001:db8::1:443` is a valid address, but its author most likely meant a port.
        Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() && port.parse::<u16>().is_ok() => {
            Err(Invalid(format!(
                "{} is ambiguous; write \"[{host}]:{port}\" for a port, or \"[{text}]\"",
                quote(text)
            )))
        }
        Some(_) => Ok((text, None)),
    }
}

/// A pasted URL means its host and port. Its scheme gives the default port and the application protocol.
fn from_url(scheme: &str, rest: &str) -> Result<TargetSpec, Invalid> {
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (user, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
    if user.contains(':') {
        return Err(Invalid("the URL holds a password; write only its host and port".into()));
    }
    let (host, written) = split_port(authority)?;
    if !matches!(path, "" | "/") {
        return Err(has_path(&format!("{scheme}://{authority}")));
    }
    let lower_case = scheme.to_ascii_lowercase();
    let port = match (written, lower_case.as_str()) {
        (Some(written), _) => port(written)?,
        (None, "https" | "wss") => HTTPS_PORT,
        (None, "http" | "ws") => 80,
        (None, "ssh") => SSH_PORT,
        (None, _) => {
            return Err(Invalid(format!("the scheme {} has no known port; write host:port", quote(scheme))));
        }
    };
    let protocols = scheme.eq_ignore_ascii_case("udp").then_some(&[Protocol::Udp][..]);
    let scheme = match lower_case.as_str() {
        "https" | "wss" | "http" | "ws" => Some(Scheme::Web),
        "ssh" => Some(Scheme::Ssh),
        _ => None,
    };
    Ok(TargetSpec { target: target(host)?, ports: vec![port], protocols, scheme })
}

fn has_path(host: &str) -> Invalid {
    Invalid(format!(
        "a rule names a host, not a path; write {} for the whole host, or limit it with `requests`",
        quote(host)
    ))
}
