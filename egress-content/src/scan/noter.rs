//! A response goes in, chunk by chunk; its values go into the store, and the store's new entries come out.
//!
//! What ends near the end of the bytes so far may yet grow (`a@b.co` into `a@b.com`). Such a value is held:
//! it counts as shown at once, and is made final or released when more has arrived.

use std::collections::BTreeSet;

use super::classes::{Class, Purpose};
use super::decode::compression::{DecodeError, Decoder};
use super::shown::{Entry, Shown};
use super::walk::{Goal, Walk, What};

/// A value is final once this many bytes follow it.
const SETTLED_AFTER: usize = 256;
/// The longest value, as it is encoded, that is sure to be seen whole.
const MAX_VALUE: usize = 2048;
/// How many bytes are searched at once.
const STEP: usize = 64 << 10;
/// The most that one chunk may decompress to.
const MAX_PER_CHUNK: usize = 64 << 20;

/// Notes one response. If it is dropped unfinished, what it has seen still counts as shown.
pub struct Noter {
    decoder: Decoder,
    window: Window,
}

impl Noter {
    pub(super) fn new(shown: Shown, classes: Vec<Class>, codings: Option<&str>) -> Result<Self, DecodeError> {
        let (text, entries, held) = Default::default();
        let window = Window { shown, classes, text, settled: 0, held, entries, failure: None };
        Ok(Self { decoder: Decoder::new(codings)?, window })
    }

    /// Notes every value that `chunk` completes. Store the entries, then pass the chunk on.
    /// After an error, neither this chunk nor any later one may be passed on.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Vec<Entry>, DecodeError> {
        let window = &mut self.window;
        if window.failure.is_none() {
            let outcome = self.decoder.feed(chunk, MAX_PER_CHUNK, |plain| window.extend(plain));
            window.search(SETTLED_AFTER);
            window.failure = window.failure.or(outcome.err());
        }
        window.failure.map_or_else(|| Ok(std::mem::take(&mut window.entries)), Err)
    }

    /// Ends the response, however it ended, and returns the last entries to store.
    pub fn finish(mut self) -> Vec<Entry> {
        self.window.search(0);
        self.window.entries
    }
}

struct Window {
    shown: Shown,
    classes: Vec<Class>,
    text: Vec<u8>,
    /// Values that end at or before this place in `text` are final.
    settled: usize,
    held: BTreeSet<u64>,
    entries: Vec<Entry>,
    failure: Option<DecodeError>,
}

impl Window {
    fn extend(&mut self, plain: &[u8]) {
        for piece in plain.chunks(STEP) {
            self.text.extend_from_slice(piece);
            if self.text.len() >= STEP {
                self.search(SETTLED_AFTER);
            }
        }
    }

    fn search(&mut self, unsettled: usize) {
        let classes: Vec<_> = self.classes.iter().collect();
        let goal = Goal {
            secrets: None,
            carried_kinds: &[],
            classes: &classes,
            purpose: Purpose::Note(&self.shown),
            max_base64: None,
            max_decoded: None,
            limit: usize::MAX,
        };
        let settled = self.text.len().saturating_sub(unsettled).max(self.settled);
        let mut held = BTreeSet::new();
        for hit in Walk::text(goal, &self.text) {
            let What::Value { class, hash } = hit.what else {
                self.failure = Some(DecodeError::TooDeep);
                continue;
            };
            let class = classes[class].name();
            if hit.range.end > settled {
                let known = held.contains(&hash) || self.held.remove(&hash);
                if known || self.shown.hold(class, hash, &mut self.entries) {
                    held.insert(hash);
                }
            } else if hit.range.end > self.settled {
                self.shown.add(class, hash, &mut self.entries);
            }
        }
        for hash in std::mem::replace(&mut self.held, held) {
            self.shown.release(hash, &mut self.entries);
        }
        let dropped = settled.saturating_sub(MAX_VALUE);
        self.text.drain(..dropped);
        self.settled = settled - dropped;
    }
}
