//! DNS messages as a sandbox sends and gets them. Of a query only its id, name and type are ever used.

use std::net::IpAddr;
use std::sync::Arc;

use egress_policy::{HostName, Invalid};
use hickory_resolver::proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::{DNSClass, RData, Record, RecordType};

/// What fits a datagram on nearly every path.
pub(super) const MAX_DATAGRAM: u16 = 1232;
/// For an answer that comes from this machine.
const LOCAL_TTL: u32 = 60;

pub(super) struct Question {
    id: u16,
    recursion_desired: bool,
    query: Query,
    edns: bool,
    max_reply: usize,
}

/// The records are those at the end of any alias chain, and are given as the name's own.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) code: ResponseCode,
    pub(super) records: Arc<[RData]>,
    pub(super) ttl: u32,
}

impl Question {
    pub(super) fn read(bytes: &[u8], over_tcp: bool) -> Option<Self> {
        // Before parsing, so that nobody can make the daemon unpack thousands of compressed names.
        if !matches!(bytes.get(4..12)?, [0, 1, 0, 0, 0, 0, 0, 0..=2]) {
            return None;
        }
        let mut message = Message::from_vec(bytes).ok()?;
        let max_reply = if over_tcp { u16::MAX } else { message.max_payload().min(MAX_DATAGRAM) }.into();
        let (header, query) = (message.metadata, message.queries.pop()?);
        let is_plain = header.message_type == MessageType::Query
            && header.op_code == OpCode::Query
            && query.query_class == DNSClass::IN;
        is_plain.then_some(Self {
            id: header.id,
            recursion_desired: header.recursion_desired,
            query,
            edns: message.edns.is_some(),
            max_reply,
        })
    }

    pub(super) fn host(&self) -> Result<HostName, Invalid> {
        HostName::from_labels(self.query.name.iter())
    }

    pub(super) fn is_for_the_root(&self) -> bool {
        self.query.name.is_root()
    }

    pub(super) fn kind(&self) -> RecordType {
        self.query.query_type
    }

    pub(super) fn reply(&self, answer: &Answer) -> Vec<u8> {
        let mut message = Message::response(self.id, OpCode::Query);
        message.metadata.recursion_desired = self.recursion_desired;
        message.metadata.recursion_available = true;
        message.metadata.response_code = answer.code;
        message.add_query(self.query.clone());
        message.add_answers(
            answer
                .records
                .iter()
                .map(|data| Record::from_rdata(self.query.name.clone(), answer.ttl, data.clone())),
        );
        if self.edns {
            let mut edns = Edns::new();
            edns.set_max_payload(MAX_DATAGRAM);
            message.set_edns(edns);
        }
        let whole = message.to_vec().ok().filter(|bytes| bytes.len() <= self.max_reply);
        whole.unwrap_or_else(|| message.truncate().to_vec().unwrap_or_default())
    }
}

impl Answer {
    pub(super) fn bare(code: ResponseCode) -> Self {
        Self { code, records: Arc::default(), ttl: 0 }
    }

    /// Those of the addresses that the type asks for.
    pub(super) fn addresses(kind: RecordType, addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        let records = addresses.into_iter().map(RData::from).filter(|record| record.record_type() == kind);
        Self { code: ResponseCode::NoError, records: records.collect(), ttl: LOCAL_TTL }
    }
}
