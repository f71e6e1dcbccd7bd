//! How far a relay has come. It is up to date whenever the relay waits, so that another daemon can go on from there.

use egress_policy::Decision;
use serde::{Deserialize, Serialize};

/// A half-close is not here, as reading the socket again finds it again.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// Read from the inside, and not yet paid for.
    pub(crate) read: Vec<u8>,
    /// Counted but not yet written: outward, and inward.
    pub(crate) unwritten: [Vec<u8>; 2],
    /// For plain HTTP, whose requests are followed.
    pub(crate) http: Option<Box<HttpProgress>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HttpProgress {
    /// What allowed the first request.
    pub(crate) attempt: Decision,
    pub(crate) framing: Framing,
    /// The start of the first response, until it shows whether that is a change of protocol.
    pub(crate) first_answer: Vec<u8>,
    pub(crate) switched: Option<bool>,
    /// The denial that ends the connection, once earlier responses have finished.
    pub(crate) refused: Option<Decision>,
}

/// Where the next request begins.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Framing {
    /// The bytes to send on unread, before `next`.
    pub(crate) passing: u64,
    pub(crate) next: Next,
    pub(crate) is_past_the_first: bool,
    /// Whether the last request asked for WebSocket.
    pub(crate) offers_upgrade: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Next {
    #[default]
    Head,
    ChunkSize,
    ChunkEnd,
    Trailer,
}
