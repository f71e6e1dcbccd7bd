//! What the index knows of one line: enough to rule it out, never enough to rule it in.

use std::net::IpAddr;

use egress_policy::Outcome;
use jiff::Timestamp;

use crate::Filter;
use crate::filter::normal;
use crate::record::Fields;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Version {
    First = b'1',
    /// Marks the decisions that open no flow.
    #[default]
    Second = b'2',
}

pub(super) const ENTRY_BYTES: usize = 16;

// Where each part lies in an entry, as masks. Those from `AGENT` on hold a hash, cut to fit.
const LEN: u128 = 0xff_ffff;
const KIND: u128 = 0xff << 24;
/// How many records back the decision lies that this one closes. In a decision, 1 if it opens no flow.
const FLOW: u128 = 0xffff_ffff << 32;
const AGENT: u128 = 0xffff << 64;
const SESSION: u128 = 0xffff << 80;
const HOST: u128 = 0xffff << 96;
/// The host's last two labels.
const DOMAIN: u128 = 0xff << 112;
const IP: u128 = 0xff << 120;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The index cannot describe it, so every reader must look.
    Opaque,
    Allow,
    Deny,
    WouldDeny,
    Close,
    Seal,
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry(u128);

/// What the index takes of a record.
#[derive(Clone, Copy)]
pub(crate) struct Summary {
    pub(crate) seq: u64,
    pub(crate) time: Timestamp,
    pub(crate) closes: Option<u64>,
    /// The parts of its entry that do not depend on its place in the log.
    pub(crate) tags: u128,
}

/// A [`Filter`] in the index's terms.
pub(crate) struct Probe {
    /// An entry must equal one of these values under its mask.
    any_of: [(u128, u128); 3],
    kinds: u32,
}

impl Entry {
    /// `seq` is what the line's place in its block implies.
    pub(super) fn new(len: usize, seq: u64, record: Option<Summary>) -> Entry {
        let described = record.filter(|record| record.seq == seq).and_then(|record| {
            let back = record.closes.map_or(Some(0), |flow| u32::try_from(seq.checked_sub(flow)?).ok())?;
            Some(record.tags | put(FLOW, back))
        });
        Entry(put(LEN, len as u32) | described.unwrap_or(0))
    }

    pub(super) fn from_bytes(bytes: [u8; ENTRY_BYTES]) -> Entry {
        Entry(u128::from_le_bytes(bytes))
    }

    pub(super) fn to_bytes(self) -> [u8; ENTRY_BYTES] {
        self.0.to_le_bytes()
    }

    /// The line's length with its newline.
    pub(crate) fn len(self) -> u64 {
        self.get(LEN)
    }

    pub(crate) fn is_opaque(self) -> bool {
        self.get(KIND) == Kind::Opaque as u64
    }

    /// The decision that the record at `seq` closes.
    pub(crate) fn closes(self, seq: u64) -> Option<u64> {
        (self.get(KIND) == Kind::Close as u64).then(|| seq.wrapping_sub(self.get(FLOW)))
    }

    /// For a decision: whether a `close` record may follow it.
    pub(crate) fn may_open_flow(self) -> bool {
        self.get(KIND) != Kind::Deny as u64 && self.get(FLOW) == 0
    }

    fn get(self, part: u128) -> u64 {
        ((self.0 & part) >> part.trailing_zeros()) as u64
    }
}

impl Summary {
    pub(crate) fn of(record: &Fields, version: Version) -> Summary {
        let closes = record.closes().filter(|_| record.outcome().is_none());
        let (kind, opens_none) = match record.outcome() {
            Some(outcome) => (outcome.into(), version != Version::First && !record.may_open_flow()),
            None if closes.is_some() => (Kind::Close, false),
            None if &*record.event == "seal" => (Kind::Seal, false),
            None => (Kind::Other, false),
        };
        let host = record.host.as_deref().map(normal);
        let tags = put(KIND, kind as u32)
            | put(FLOW, opens_none.into())
            | record.agent.as_deref().map_or(0, |agent| tag(AGENT, agent))
            | record.session.as_deref().map_or(0, |session| tag(SESSION, session))
            | host.map_or(0, |host| tag(HOST, &host) | tag(DOMAIN, domain(&host)))
            | record.ip.map_or(0, ip_tag);
        Summary { seq: record.seq, time: record.time, closes, tags }
    }
}

impl Probe {
    pub(crate) fn new(filter: &Filter) -> Probe {
        let and = |(mask, value): (u128, u128), part, text: Option<&str>| match text {
            Some(text) => (mask | part, value | tag(part, text)),
            None => (mask, value),
        };
        let base = and(and((0, 0), AGENT, filter.agent.as_deref()), SESSION, filter.session.as_deref());
        let by_name = match filter.host.as_ref().map(|host| (&host.name, host.name.rsplit_once('*'))) {
            Some((name, None)) => and(base, HOST, Some(name)),
            Some((_, Some((_, end)))) if end.matches('.').count() >= 2 => {
                and(base, DOMAIN, Some(domain(end)))
            }
            _ => base,
        };
        let ip = filter.host.as_ref().and_then(|host| host.ip);
        let by_ip = ip.map_or(by_name, |ip| (base.0 | IP, base.1 | ip_tag(ip)));
        let by_event = filter.events.iter().fold(0, |kinds, event| kinds | kinds_of(event));
        let kinds = match filter.decision {
            Some(outcome) => bit(outcome.into()),
            None if filter.events.is_empty() => u32::MAX,
            None => by_event,
        };
        // The daemon's `policy` records name agents only in their changes.
        let by_changes =
            if filter.agent.is_some() { (KIND | AGENT, put(KIND, Kind::Other as u32)) } else { by_name };
        Probe { any_of: [by_name, by_ip, by_changes], kinds }
    }

    pub(crate) fn can_match(&self) -> bool {
        self.kinds != 0
    }

    /// Narrows it to verdicts.
    pub(crate) fn decisions(self) -> Probe {
        Probe { kinds: self.kinds & DECISIONS, ..self }
    }

    pub(crate) fn may_match(&self, entry: Entry) -> bool {
        let tags_fit = self.any_of.iter().any(|(mask, value)| entry.0 & mask == *value);
        tags_fit && self.kinds >> (entry.get(KIND) % 32) & 1 == 1
    }
}

impl From<Outcome> for Kind {
    fn from(outcome: Outcome) -> Kind {
        match outcome {
            Outcome::Allow => Kind::Allow,
            Outcome::Deny => Kind::Deny,
            Outcome::WouldDeny => Kind::WouldDeny,
        }
    }
}

const DECISIONS: u32 = bit(Kind::Allow) | bit(Kind::Deny) | bit(Kind::WouldDeny);

const fn bit(kind: Kind) -> u32 {
    1 << kind as u32
}

fn kinds_of(event: &str) -> u32 {
    match event {
        "start" | "exit" | "policy" | "grant" | "freeze" | "thaw" | "budget" | "daemon" | "file" | "key"
        | "repair" | "retention" | "forget" | "pin" | "unpin" | "mark" | "unmark" | "approve" | "reject"
        | "fault" | "rules" => bit(Kind::Other),
        "seal" => bit(Kind::Seal),
        "close" => bit(Kind::Close) | bit(Kind::Other),
        _ => DECISIONS | bit(Kind::Other),
    }
}

fn domain(name: &str) -> &str {
    name.rmatch_indices('.').nth(1).map_or(name, |(dot, _)| &name[dot + 1..])
}

fn ip_tag(ip: IpAddr) -> u128 {
    let ip = match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    put(IP, crc32fast::hash(&ip.octets()))
}

fn tag(part: u128, text: &str) -> u128 {
    put(part, crc32fast::hash(text.as_bytes()))
}

fn put(part: u128, value: u32) -> u128 {
    u128::from(value) << part.trailing_zeros() & part
}
