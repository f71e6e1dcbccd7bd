//! A programmable DNS server, over UDP and TCP, that answers as a recursive resolver would.
//! It shares no code with the product's resolver.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Address, Connection, Server};
use crate::Net;

const CNAME: u16 = 5;

#[derive(Clone, Default)]
pub struct Dns {
    zone: Arc<Mutex<Zone>>,
    /// The queries as they were on the wire.
    pub server: Server,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    /// As it was spelt, without the final dot.
    pub name: String,
    pub kind: u16,
    pub over_tcp: bool,
}

/// A resource record, with a TTL of 300 s unless told otherwise.
#[derive(Clone, Debug)]
pub struct Rr {
    kind: u16,
    ttl: u32,
    data: Vec<u8>,
}

#[derive(Default)]
struct Zone {
    names: HashMap<String, Records>,
    queries: Vec<Query>,
    failure: Option<(Option<u8>, IsAffected)>,
}

type IsAffected = fn(&[u8]) -> bool;

type Records = Box<dyn FnMut(&Query) -> Vec<Rr> + Send>;

impl Net {
    /// A DNS server on port 53 that knows no name yet.
    pub fn dns(&self, at: impl Into<IpAddr>) -> Dns {
        self.dns_at((at.into(), 53))
    }

    /// The same, at any socket address.
    pub fn dns_at(&self, at: impl Address + Copy) -> Dns {
        let dns = Dns::default();
        let (udp, tcp) = (dns.clone(), dns.clone());
        dns.server.listen_udp(self, at, move |message| udp.answer(message, false));
        dns.server.listen_tcp(self, at, move |connection: &mut Connection| {
            loop {
                let mut length = [0; 2];
                connection.read_exact(&mut length)?;
                let mut message = vec![0; u16::from_be_bytes(length).into()];
                connection.read_exact(&mut message)?;
                connection.write_all(&sized(&tcp.answer(&message, true).unwrap_or_default()))?;
            }
        });
        dns
    }
}

impl Dns {
    /// Replaces the records of `name`. `*.name` stands for every name below it.
    pub fn set(&self, name: &str, records: impl IntoIterator<Item = Rr>) {
        let records: Vec<_> = records.into_iter().collect();
        self.set_with(name, move |_| records.clone());
    }

    /// Makes the records of `name` anew for each query.
    pub fn set_with(&self, name: &str, records: impl FnMut(&Query) -> Vec<Rr> + Send + 'static) {
        self.zone().names.insert(name.into(), Box::new(records));
    }

    /// Answers the messages that `is_affected` picks with a bare header that has this response code, or not at all.
    pub fn fail_with(&self, code: Option<u8>, is_affected: IsAffected) {
        self.zone().failure = Some((code, is_affected));
    }

    pub fn queries(&self) -> Vec<Query> {
        self.zone().queries.clone()
    }

    /// Whether a query's name has held `text`, in any case.
    pub fn was_asked(&self, text: &str) -> bool {
        self.zone().queries.iter().any(|query| query.name.to_lowercase().contains(text))
    }

    #[track_caller]
    pub fn assert_never_asked(&self, text: &str) {
        assert!(!self.was_asked(text), "{text} reached the DNS server: {:?}", self.queries());
    }

    fn zone(&self) -> MutexGuard<'_, Zone> {
        self.zone.lock().expect("not poisoned")
    }

    fn answer(&self, message: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
        let (name, rest) = decode_name(message.get(12..)?)?;
        if let Some((code, _)) = self.zone().failure.filter(|(_, is_affected)| is_affected(message)) {
            return Some([&message[..2], &[0x81, 0x80 | code?], &[0; 8]].concat());
        }
        let (&[high, low, _, _], additional) = rest.split_first_chunk()?;
        let query = Query { name, kind: u16::from_be_bytes([high, low]), over_tcp };
        let room = match additional {
            _ if over_tcp => u16::MAX,
            [0, 0, 41, high, low, ..] => u16::from_be_bytes([*high, *low]),
            _ => 512,
        };
        let question = &message[12..message.len() - additional.len()];
        let (exists, mut records) = self.zone().look_up(query);
        let truncated = 12 + question.len() + records.concat().len() > room.into();
        if truncated {
            records.clear();
        }
        let flags = 0x8180 | if truncated { 0x200 } else { 0 } | if exists { 0 } else { 3 };
        let header = [flags, 1, records.len() as u16, 0, 0].map(u16::to_be_bytes).concat();
        Some([&message[..2], &header, question, &records.concat()].concat())
    }
}

impl Zone {
    /// Follows aliases. Returns whether the last name exists, and the records in wire form.
    fn look_up(&mut self, query: Query) -> (bool, Vec<Vec<u8>>) {
        self.queries.push(query.clone());
        let (mut name, mut found) = (query.name.to_lowercase(), Vec::new());
        // Bounded, since a test may set up a loop.
        for _ in 0..32 {
            let wildcards = name.match_indices('.').map(|(at, _)| format!("*{}", &name[at..]));
            let key = std::iter::once(name.clone()).chain(wildcards).find(|key| self.names.contains_key(key));
            let Some(records) = key.and_then(|key| self.names.get_mut(&key)) else { return (false, found) };
            let mut records = records(&query);
            records.retain(|record| record.kind == query.kind || record.kind == CNAME);
            found.extend(records.iter().map(|record| record.encode(&name)));
            let alias = records.iter().find(|record| record.kind == CNAME && query.kind != CNAME);
            match alias.and_then(|alias| decode_name(&alias.data)) {
                Some((target, _)) => name = target,
                None => break,
            }
        }
        (true, found)
    }
}

impl Rr {
    /// An A or AAAA record.
    pub fn address(address: impl Into<IpAddr>) -> Self {
        match address.into() {
            IpAddr::V4(v4) => Self::new(1, v4.octets().into()),
            IpAddr::V6(v6) => Self::new(28, v6.octets().into()),
        }
    }

    /// An A or AAAA record for an address in text.
    pub fn ip(address: &str) -> Self {
        Self::address(address.parse::<IpAddr>().expect("an IP address"))
    }

    pub fn alias(target: &str) -> Self {
        Self::new(CNAME, encode_name(target))
    }

    pub fn txt(text: &str) -> Self {
        Self::new(16, counted(text))
    }

    pub fn srv(port: u16, target: &str) -> Self {
        Self::new(33, [&[0; 4][..], &port.to_be_bytes(), &encode_name(target)].concat())
    }

    /// An HTTPS record for the name itself that offers these protocols and this ECH configuration.
    pub fn https(protocols: &[&str], ech: &[u8]) -> Self {
        let alpn: Vec<u8> = protocols.iter().flat_map(|protocol| counted(protocol)).collect();
        Self::new(65, [&[0, 1, 0, 0, 1][..], &sized(&alpn), &[0, 5], &sized(&sized(ech))].concat())
    }

    pub fn ttl(self, ttl: u32) -> Self {
        Self { ttl, ..self }
    }

    fn new(kind: u16, data: Vec<u8>) -> Self {
        Self { kind, ttl: 300, data }
    }

    fn encode(&self, name: &str) -> Vec<u8> {
        let (kind, ttl) = (self.kind.to_be_bytes(), self.ttl.to_be_bytes());
        [&encode_name(name)[..], &kind, &[0, 1], &ttl, &sized(&self.data)].concat()
    }
}

fn counted(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn encode_name(name: &str) -> Vec<u8> {
    name.split('.').chain([""]).flat_map(counted).collect()
}

fn decode_name(mut bytes: &[u8]) -> Option<(String, &[u8])> {
    let mut labels = Vec::new();
    while let [length @ 1..=255, rest @ ..] = bytes {
        let (label, rest) = rest.split_at_checked(usize::from(*length))?;
        labels.push(String::from_utf8_lossy(label));
        bytes = rest;
    }
    Some((labels.join("."), bytes.get(1..)?))
}
