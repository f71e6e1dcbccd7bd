//! Adds the data-class values in a response to the [`Shown`] store, chunk by chunk, and returns the entries to save.
//!
//! A value near the end of the bytes so far may yet grow (`a@b.co` into `a@b.com`). Such a value is held:
//! it counts as shown at once, and is made final or released when more has arrived.
//!
//! A compressed file in the response is a layer of its own, which is noted in the same way as its bytes arrive.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::classes::{Class, Purpose};
use super::decode::compression::Decoder;
use super::decode::error::DecodeError;
use super::decode::unpacker::Unpacker;
use super::shown::{Entry, Shown};
use super::walk::{Goal, MAX_DEPTH, Walk, What};

/// A value is final once this many bytes follow it.
const SETTLED_AFTER: usize = 256;
/// The longest value, as it is encoded, that is sure to be seen whole.
const MAX_VALUE: usize = 2048;
/// How many bytes are searched at once.
const STEP: usize = 64 << 10;
/// The most that one chunk may decompress to, and then the files in it.
const MAX_PER_CHUNK: usize = 64 << 20;

/// Notes one response. If it is dropped unfinished, what it has seen still counts as shown.
pub struct Noter {
    decoder: Decoder,
    body: Layer,
    notes: Notes,
}

impl Noter {
    pub(super) fn new(shown: Shown, classes: Vec<Class>, codings: Option<&str>) -> Result<Self, DecodeError> {
        let notes = Notes { shown, classes, entries: Vec::new(), failure: None };
        Ok(Self { decoder: Decoder::new(codings)?, body: Layer::default(), notes })
    }

    /// Notes every value that `chunk` completes. Store the entries, then pass the chunk on.
    /// After an error, neither this chunk nor any later one may be passed on.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Vec<Entry>, DecodeError> {
        let Self { decoder, body, notes } = self;
        if notes.failure.is_none() {
            let budget = Cell::new(MAX_PER_CHUNK);
            let mut unpacked = Ok(());
            let decoded = decoder.feed(chunk, MAX_PER_CHUNK, |plain| {
                unpacked = unpacked.and_then(|()| body.extend(plain, &budget, notes));
            });
            body.search_all(SETTLED_AFTER, notes);
            notes.failure = notes.failure.or(decoded.and(unpacked).err());
        }
        notes.failure.map_or_else(|| Ok(std::mem::take(&mut notes.entries)), Err)
    }

    /// About how many bytes it holds to read the compressed files in the response.
    pub fn memory(&self) -> usize {
        let layers = std::iter::successors(Some(&self.body), |layer| layer.inner.as_deref());
        layers
            .map(|layer| layer.unpacker.memory() + if layer.depth > 0 { layer.text.capacity() } else { 0 })
            .sum()
    }

    /// Ends the response, however it ended, and returns the last entries to store.
    pub fn finish(mut self) -> Vec<Entry> {
        self.body.search_all(0, &mut self.notes);
        self.notes.entries
    }
}

/// The state that all the layers of a response share.
struct Notes {
    shown: Shown,
    classes: Vec<Class>,
    entries: Vec<Entry>,
    failure: Option<DecodeError>,
}

/// The body, or the content of a file in the layer above.
#[derive(Default)]
struct Layer {
    depth: usize,
    /// The layer's most recent bytes, which the next search covers.
    text: Vec<u8>,
    /// Values that end at or before this place in `text` are final.
    settled: usize,
    held: BTreeSet<u64>,
    unpacker: Unpacker,
    /// The latest file in this layer.
    inner: Option<Box<Layer>>,
}

impl Layer {
    fn extend(&mut self, plain: &[u8], budget: &Cell<usize>, notes: &mut Notes) -> Result<(), DecodeError> {
        if self.depth > MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        for piece in plain.chunks(STEP) {
            self.text.extend_from_slice(piece);
            if self.text.len() >= STEP {
                self.search(SETTLED_AFTER, notes);
            }
            let depth = self.depth + 1;
            self.unpacker.feed(piece, budget, &mut |block| {
                if let Some(mut ended) = self.inner.take_if(|_| block.starts_file) {
                    ended.search_all(0, notes);
                }
                let inner = self.inner.get_or_insert_with(|| Box::new(Self { depth, ..Self::default() }));
                inner.extend(block.bytes, budget, notes)
            })?;
        }
        Ok(())
    }

    fn search_all(&mut self, unsettled: usize, notes: &mut Notes) {
        self.search(unsettled, notes);
        if let Some(inner) = &mut self.inner {
            inner.search_all(unsettled, notes);
        }
    }

    fn search(&mut self, unsettled: usize, notes: &mut Notes) {
        let Notes { shown, classes, entries, failure } = notes;
        let classes: Vec<_> = classes.iter().collect();
        let goal = Goal {
            secrets: None,
            carried_kinds: &[],
            classes: &classes,
            purpose: Purpose::Note(shown),
            max_base64: None,
            max_decoded: None,
            limit: usize::MAX,
        };
        let settled = self.text.len().saturating_sub(unsettled).max(self.settled);
        let mut held = BTreeSet::new();
        for hit in Walk::text(goal, &self.text) {
            let What::Value { class, hash } = hit.what else {
                *failure = Some(DecodeError::TooDeep);
                continue;
            };
            let class = classes[class].name();
            if hit.range.end > settled {
                let known = held.contains(&hash) || self.held.remove(&hash);
                if known || shown.hold(class, hash, entries) {
                    held.insert(hash);
                }
            } else if hit.range.end > self.settled {
                shown.add(class, hash, entries);
            }
        }
        for hash in std::mem::replace(&mut self.held, held) {
            shown.release(hash, entries);
        }
        let dropped = settled.saturating_sub(MAX_VALUE);
        self.text.drain(..dropped);
        self.settled = settled - dropped;
    }
}
