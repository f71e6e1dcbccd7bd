//! Which records a reader wants.

use std::borrow::Cow;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::SystemTime;

use egress_policy::Outcome;
use serde::Deserialize;

use crate::record::Fields;
use crate::{Actor, Error};

/// A record must meet every condition that is set. The default takes them all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Also takes a change of the daemon's policy that affects this agent.
    pub agent: Option<String>,
    pub session: Option<String>,
    pub host: Option<HostPattern>,
    pub decision: Option<Outcome>,
    pub tool: Option<String>,
    /// The uid that a sandbox ran as, or that made a change.
    pub user: Option<u32>,
    /// Any of these codes of reasons; all records if empty.
    pub reasons: Vec<String>,
    /// Any of these events; all if empty.
    pub events: Vec<String>,
    /// At or after this time.
    pub since: Option<SystemTime>,
    /// A [`query`](crate::query()) also takes the flows that began before `since` and lasted until then.
    pub earlier_flows: bool,
    /// Before this time.
    pub until: Option<SystemTime>,
    /// Read every line, whatever the index says.
    pub no_index: bool,
}

/// A name in which `*` stands for any run of characters, or an address; with a port or without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    pub(crate) name: String,
    pub(crate) ip: Option<IpAddr>,
    port: Option<u16>,
}

impl Filter {
    pub(crate) fn matches(&self, record: &Fields) -> bool {
        self.overlaps(record.when(), record.when()) && self.matches_at_any_time(record)
    }

    pub(crate) fn matches_at_any_time(&self, record: &Fields) -> bool {
        let same =
            |wanted: &Option<String>, found: Option<&str>| wanted.is_none() || wanted.as_deref() == found;
        let any = |wanted: &[String], found: Option<&str>| {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(wanted.as_str()) == found)
        };
        any(&self.events, Some(&record.event))
            && self.agent.as_ref().is_none_or(|agent| concerns(record, agent))
            && same(&self.session, record.session.as_deref())
            && self.host.as_ref().is_none_or(|host| host.matches(record))
            && (self.decision.is_none() || self.decision == record.outcome())
            && same(&self.tool, record.tool.as_deref())
            && any(&self.reasons, record.reason.as_deref())
            && self.user.is_none_or(|uid| record.uid == Some(uid) || is_made_by(record, uid))
    }

    pub(crate) fn overlaps(&self, earliest: SystemTime, latest: SystemTime) -> bool {
        self.since.is_none_or(|since| latest >= since) && self.until.is_none_or(|until| earliest < until)
    }
}

impl HostPattern {
    fn matches(&self, record: &Fields) -> bool {
        let by_ip = self.ip.is_some() && self.ip == record.ip.map(|ip| ip.to_canonical());
        let by_name = || record.host.as_deref().is_some_and(|host| glob(&self.name, &normal(host)));
        (by_ip || by_name()) && (self.port.is_none() || self.port == record.port)
    }
}

impl FromStr for HostPattern {
    type Err = Error;

    /// A pasted URL means its host.
    fn from_str(text: &str) -> Result<HostPattern, Error> {
        let invalid = || Error::Host(text.to_owned());
        let authority = match text.trim().split_once("://") {
            Some((_, rest)) => rest.split(['/', '?', '#']).next().unwrap_or(rest),
            None => text.trim(),
        };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().map_err(|_| invalid())?))
            }
            _ => (authority, None),
        };
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
        let name = match ip {
            Some(ip) => ip.to_string(),
            None if host.is_empty() || host.contains(['/', ':', '@', ',', ' ']) => return Err(invalid()),
            None if host.is_ascii() => normal(host).into_owned(),
            None => normal(&idna::domain_to_ascii(host).map_err(|_| invalid())?).into_owned(),
        };
        Ok(HostPattern { name, ip, port })
    }
}

fn concerns(record: &Fields, agent: &str) -> bool {
    #[derive(Deserialize)]
    struct Policy {
        changes: Vec<String>,
        changes_omitted: Option<u64>,
    }
    // A change reads `widens app: …`, or `changes the daemon: …`.
    let is_about_agent = |change: &String| {
        let subject = change.split_once(": ").and_then(|(start, _)| start.split_once(' '));
        subject.is_some_and(|(_effect, name)| name == agent)
    };
    match record.agent.as_deref() {
        Some(name) => name == agent,
        None if &*record.event == "policy" => {
            serde_json::from_str::<Policy>(record.line).is_ok_and(|policy| {
                policy.changes_omitted.is_some() || policy.changes.iter().any(is_about_agent)
            })
        }
        None => false,
    }
}

fn is_made_by(record: &Fields, uid: u32) -> bool {
    #[derive(Deserialize)]
    struct Change {
        by: Actor,
    }
    record.outcome().is_none()
        && serde_json::from_str::<Change>(record.line).is_ok_and(|change| change.by.uid == uid)
}

/// A name in lower case and without a final dot.
pub(crate) fn normal(name: &str) -> Cow<'_, str> {
    let name = name.trim_end_matches('.');
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

fn glob(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
    between
        .and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_any_depth_but_not_the_apex() {
        assert!(glob("*.acme.example", "a.b.acme.example"));
        assert!(!glob("*.acme.example", "acme.example"));
        assert!(!glob("*.acme.example", "notacme.example"));
        assert!(glob("*paste*.ex*", "my-pastebin.example"));
        assert!(!glob("ab*ba", "aba"));
    }

    #[test]
    fn hosts_are_taken_as_people_paste_them() {
        let parse = |text: &str| text.parse::<HostPattern>().map(|host| (host.name, host.port)).ok();
        assert_eq!(parse(" API.Acme.example. "), Some(("api.acme.example".into(), None)));
        assert_eq!(parse("https://acme.example:8443/a?b"), Some(("acme.example".into(), Some(8443))));
        assert_eq!(parse("*.bücher.example"), Some(("*.xn--bcher-kva.example".into(), None)));
        assert_eq!(parse("[2001:DB8::1]:22"), Some(("2001:db8::1".into(), Some(22))));
        assert_eq!(parse("2001:db8::1"), Some(("2001:db8::1".into(), None)));
        for bad in ["", "10.0.0.0/8", "a.example,b.example", "a.example:https"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
