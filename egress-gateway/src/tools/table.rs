//! A table of a fixed size, which forgets its oldest entries first.

use hashlink::LinkedHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

/// What is charged for each entry, beyond its bytes.
const OVERHEAD: usize = 256;

/// Names an entry. It is a hash, so it has one size whatever the agent chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Key(pub(super) [u8; 32]);

pub(super) struct Table<V, const CAPACITY: usize> {
    /// With their sizes.
    entries: LinkedHashMap<Key, (V, usize)>,
    size: usize,
    /// How many entries were forgotten to make room.
    pub(super) evictions: u64,
}

impl Key {
    pub(super) fn of(parts: impl Serialize) -> Key {
        Key(Sha256::digest(serde_json::json!(parts).to_string()).into())
    }
}

impl<V, const CAPACITY: usize> Table<V, CAPACITY> {
    pub(super) fn get(&self, key: Key) -> Option<&V> {
        self.entries.get(&key).map(|(value, _)| value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &V)> {
        self.entries.iter().map(|(key, (value, _))| (*key, value))
    }

    /// Returns whether the value fits. The key's earlier value goes either way.
    pub(super) fn insert(&mut self, key: Key, value: V, size: usize) -> bool {
        self.remove(key);
        let size = size + OVERHEAD;
        if size > CAPACITY / 8 {
            return false;
        }
        while self.size + size > CAPACITY
            && let Some((_, (_, freed))) = self.entries.pop_front()
        {
            self.size -= freed;
            self.evictions += 1;
        }
        self.entries.insert(key, (value, size));
        self.size += size;
        true
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<V> {
        let (value, size) = self.entries.remove(&key)?;
        self.size -= size;
        Some(value)
    }
}

impl<V, const CAPACITY: usize> Default for Table<V, CAPACITY> {
    fn default() -> Self {
        Self { entries: LinkedHashMap::new(), size: 0, evictions: 0 }
    }
}

impl<V: Serialize, const CAPACITY: usize> Serialize for Table<V, CAPACITY> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.entries.iter().map(|(key, (value, size))| (key, value, size - OVERHEAD)))
    }
}

impl<'de, V: Deserialize<'de>, const CAPACITY: usize> Deserialize<'de> for Table<V, CAPACITY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = Self::default();
        for (key, value, size) in Vec::deserialize(deserializer)? {
            table.insert(key, value, size);
        }
        Ok(table)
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
