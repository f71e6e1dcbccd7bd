//! What the gate keeps for one sandbox. Each table has a fixed size, and forgets its oldest entries first.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use egress_content::tools::{ExactJson, Schema};
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::Call;
use super::mcp::{AwaitedResult, LegacyStream, Pending};
use super::servers::Offer;

/// In bytes of JSON, with [`OVERHEAD`] for each entry.
const VALUES: usize = 4 << 20;
const SCHEMAS: usize = 2 << 20;
const CALLS: usize = 4 << 20;
const SMALL_ENTRIES: usize = 1 << 20;
const OVERHEAD: usize = 256;

pub(crate) struct Memory {
    sandbox: Mutex<Tables>,
    gateway: Mutex<Tables>,
    /// One for each response that is such a stream, so the limit on open requests bounds it.
    pub(super) legacy_streams: Mutex<Vec<Weak<LegacyStream>>>,
    /// Turns for holding a long message from the sandbox's socket.
    pub(crate) long_messages: Semaphore,
    /// One message is judged at a time, which bounds the threads and memory that the sandbox can take.
    pub(crate) judging: Semaphore,
}

/// Who saw a server's answer. The sandbox can make one up, so its word never counts at the gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Witness {
    Sandbox,
    Gateway,
}

#[derive(Default)]
pub(super) struct Tables {
    /// Fields of results, for `bind`.
    pub(super) values: Table<ExactJson, VALUES>,
    /// The names of each server's tools.
    pub(super) offers: Table<Offer, SMALL_ENTRIES>,
    /// The schemas that servers gave for their tools.
    pub(super) schemas: Table<Arc<Schema>, SCHEMAS>,
    /// The MCP requests that wait for an answer.
    pub(super) pending: Table<Pending, SMALL_ENTRIES>,
    /// The calls that servers answered with a task.
    pub(super) tasks: Table<AwaitedResult, SMALL_ENTRIES>,
    /// The remote resources that servers listed, and the hosts of their templates.
    pub(super) resources: Table<(), SMALL_ENTRIES>,
    /// The latest call to each stdio server.
    pub(super) latest_calls: Table<Call, CALLS>,
}

/// Names an entry. It is a hash, so it has one size whatever the agent chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Key([u8; 32]);

pub(super) struct Table<V, const CAPACITY: usize> {
    entries: HashMap<Key, Entry<V>>,
    by_age: BTreeMap<u64, Key>,
    size: usize,
    /// How many entries were forgotten to make room.
    pub(super) evictions: u64,
}

struct Entry<V> {
    value: V,
    age: u64,
    size: usize,
}

impl Memory {
    pub(super) fn of(&self, witness: Witness) -> &Mutex<Tables> {
        match witness {
            Witness::Sandbox => &self.sandbox,
            Witness::Gateway => &self.gateway,
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            sandbox: Mutex::default(),
            gateway: Mutex::default(),
            legacy_streams: Mutex::default(),
            long_messages: Semaphore::new(2),
            judging: Semaphore::new(1),
        }
    }
}

impl Key {
    pub(super) fn of(parts: impl Serialize) -> Key {
        Key(Sha256::digest(serde_json::json!(parts).to_string()).into())
    }
}

impl<V, const CAPACITY: usize> Table<V, CAPACITY> {
    pub(super) fn get(&self, key: Key) -> Option<&V> {
        self.entries.get(&key).map(|entry| &entry.value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &V)> {
        self.entries.iter().map(|(key, entry)| (*key, &entry.value))
    }

    /// Returns whether the value fits. The key's earlier value goes either way.
    pub(super) fn insert(&mut self, key: Key, value: V, size: usize) -> bool {
        self.remove(key);
        let size = size + OVERHEAD;
        if size > CAPACITY / 8 {
            return false;
        }
        while self.size + size > CAPACITY
            && let Some((_, &oldest)) = self.by_age.first_key_value()
        {
            self.remove(oldest);
            self.evictions += 1;
        }
        let age = self.by_age.last_key_value().map_or(0, |(newest, _)| newest + 1);
        self.by_age.insert(age, key);
        self.entries.insert(key, Entry { value, age, size });
        self.size += size;
        true
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<V> {
        let entry = self.entries.remove(&key)?;
        self.by_age.remove(&entry.age);
        self.size -= entry.size;
        Some(entry.value)
    }
}

impl<V, const CAPACITY: usize> Default for Table<V, CAPACITY> {
    fn default() -> Self {
        Self { entries: HashMap::new(), by_age: BTreeMap::new(), size: 0, evictions: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_forgets_what_was_written_longest_ago() {
        let mut table = Table::<u32, { 8 * OVERHEAD }>::default();
        for number in (0..8).chain([0, 8]) {
            assert!(table.insert(Key::of(number), number, 0));
        }
        let kept: Vec<_> = (0..9).filter_map(|number| table.get(Key::of(number)).copied()).collect();
        assert_eq!(kept, [0, 2, 3, 4, 5, 6, 7, 8]);
        assert!(!table.insert(Key::of(8), 8, 1));
        assert_eq!((table.get(Key::of(8)), table.size), (None, 7 * OVERHEAD));
    }
}
