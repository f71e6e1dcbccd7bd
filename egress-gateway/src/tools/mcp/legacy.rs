//! The HTTP+SSE transport of MCP's revision 2024-11-05. The client opens one event stream, whose first event names
//! an endpoint. It posts its messages there, and reads every answer on the stream, a refusal too.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use url::{Position, Url};

use super::channel::Channel;
use crate::tools::Witness;
use crate::tools::memory::Memory;

/// Refusals that wait for a client which is not reading, and the bytes of each.
const MAX_WAITING: usize = 32;
const MAX_REFUSAL: usize = 2 << 10;
const MAX_ENDPOINT: usize = 8 << 10;

pub(crate) struct LegacyStream {
    origin: String,
    /// The path and query at which the stream was opened.
    pub(crate) target: String,
    /// The path and query to which the client posts.
    endpoint: String,
    refusals: mpsc::Sender<String>,
    /// Whether an answer on it may belong to a request that the gate did not see go to `endpoint`.
    is_distrusted: AtomicBool,
    /// That of the table of pending requests, when the stream was opened.
    evictions: u64,
}

/// A sandbox's open streams. There is one for each such response, so the limit on open requests bounds them.
#[derive(Default)]
pub(crate) struct LegacyStreams(Mutex<Vec<Weak<LegacyStream>>>);

impl LegacyStreams {
    /// Takes note of an `endpoint` event. The receiver has the messages to add to the stream.
    pub(crate) fn open(
        &self,
        memory: &Memory,
        origin: &str,
        target: &str,
        endpoint: &str,
        is_resumed: bool,
    ) -> Option<(Arc<LegacyStream>, mpsc::Receiver<String>)> {
        let endpoint = Some(endpoint).filter(|endpoint| endpoint.len() <= MAX_ENDPOINT)?;
        let endpoint = Url::parse(&format!("http://{origin}{target}")).ok()?.join(endpoint).ok()?;
        let (refusals, receiver) = mpsc::channel(MAX_WAITING);
        let stream = Arc::new(LegacyStream {
            origin: origin.to_owned(),
            target: target.to_owned(),
            endpoint: endpoint[Position::BeforePath..Position::AfterQuery].to_owned(),
            refusals,
            is_distrusted: is_resumed.into(),
            evictions: evictions(memory),
        });
        let mut streams = self.0.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        Some((stream, receiver))
    }

    /// The latest stream that named this endpoint.
    pub(crate) fn find(&self, origin: &str, endpoint: &str) -> Option<Arc<LegacyStream>> {
        let streams = self.0.lock();
        let mut open = streams.iter().rev().filter_map(Weak::upgrade);
        open.find(|stream| stream.origin == origin && stream.endpoint == endpoint)
    }

    /// For a request to no known endpoint. It may be another spelling of one, and its answer could then pass for
    /// that of a tool call with the same id.
    pub(crate) fn distrust_all(&self, origin: &str) {
        let streams = self.0.lock();
        for stream in streams.iter().filter_map(Weak::upgrade).filter(|stream| stream.origin == origin) {
            stream.is_distrusted.store(true, Ordering::SeqCst);
        }
    }
}

impl LegacyStream {
    pub(crate) fn channel(&self, memory: &Memory) -> Channel<'_> {
        if self.is_distrusted.load(Ordering::SeqCst) || evictions(memory) != self.evictions {
            Channel::Session(&self.endpoint)
        } else {
            Channel::Stream(&self.endpoint)
        }
    }

    /// Adds a message to the stream, and returns whether there was room for it.
    pub(crate) fn send(&self, message: String) -> bool {
        message.len() <= MAX_REFUSAL && self.refusals.try_send(message).is_ok()
    }
}

fn evictions(memory: &Memory) -> u64 {
    memory.of(Witness::Gateway).lock().pending.evictions
}
