//! The open flows whose record did not get the `seq` that its ticket foretold. Their `close` records are put right.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The pairs are kept in the record queue's memory, which the next helper finds again.
pub(super) struct Moved {
    pairs: &'static [[AtomicU64; 2]],
    by_ticket: HashMap<u64, usize>,
    last: usize,
}

impl Moved {
    pub(super) fn new(pairs: &'static [[AtomicU64; 2]]) -> Self {
        let tickets = pairs.iter().map(|[ticket, _]| ticket.load(Relaxed)).zip(0..);
        Self { pairs, by_ticket: tickets.filter(|(ticket, _)| *ticket != 0).collect(), last: 0 }
    }

    /// When all places are taken, it takes them in turn.
    pub(super) fn insert(&mut self, ticket: u64, seq: u64) {
        self.remove(ticket);
        let next = |step| (self.last + step) % self.pairs.len();
        let free = (1..=self.pairs.len()).map(next).find(|index| self.pairs[*index][0].load(Relaxed) == 0);
        self.last = free.unwrap_or(next(1));
        if free.is_none() {
            self.by_ticket.retain(|_, index| *index != self.last);
        }
        self.by_ticket.insert(ticket, self.last);
        let [stored_ticket, stored_seq] = &self.pairs[self.last];
        stored_seq.store(seq, Relaxed);
        stored_ticket.store(ticket, Relaxed);
    }

    pub(super) fn get(&self, ticket: u64) -> Option<u64> {
        self.by_ticket.get(&ticket).map(|index| self.pairs[*index][1].load(Relaxed))
    }

    pub(super) fn remove(&mut self, ticket: u64) {
        if let Some(index) = self.by_ticket.remove(&ticket) {
            self.pairs[index][0].store(0, Relaxed);
        }
    }

    pub(super) fn clear(&mut self) {
        self.by_ticket.drain().for_each(|(_, index)| self.pairs[index][0].store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_helper_finds_the_pairs_and_a_full_table_loses_only_one() {
        let pairs = Vec::from_iter((0..3).map(|_| Default::default())).leak();
        let mut moved = Moved::new(pairs);
        (1..=3).for_each(|ticket| moved.insert(ticket, ticket + 10));
        moved.remove(2);
        moved.insert(4, 14);

        let mut next = Moved::new(pairs);
        assert_eq!([1, 2, 3, 4].map(|ticket| next.get(ticket)), [Some(11), None, Some(13), Some(14)]);
        next.insert(5, 15);
        assert_eq!(next.get(5), Some(15));
        assert_eq!([1, 3, 4].iter().filter_map(|ticket| next.get(*ticket)).count(), 2);
    }
}
