//! The memory through which records pass from daemons to the helper, which alone writes the log.
//!
//! It is a kernel map, so a record in it outlasts both processes and never waits for the disk. A daemon can write
//! anything here, so the helper takes each word as untrusted.
//!
//! A daemon gets a ticket for each record: the `seq` that it will have, unless the log puts a record of its own
//! before it meanwhile.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;

use crate::wall::share;

const WORDS: usize = (4 << 20) / 8;
/// An entry is its length in bytes, its ticket, its time in microseconds, and then its bytes.
const HEADER_WORDS: usize = 3;
/// A cursor is a count of entries above a position in words, so that one store moves both.
const POSITION_BITS: u32 = 24;
const POSITION_MASK: u64 = (1 << POSITION_BITS) - 1;
/// More than the queue can hold of entries that open a flow.
pub const MAX_MOVED: usize = 1 << 14;
/// How often a writer looks whether another daemon has finished its entry.
const LOCK_TRIES: usize = 100_000;

#[repr(C)]
pub struct Shared {
    /// What the helper says of the log.
    pub log: LogState,
    /// Raised by a daemon for as long as it works.
    pub heartbeat: AtomicU64,
    /// The pid of the daemon that is adding an entry, or 0.
    lock: AtomicU64,
    tail: AtomicU64,
    head: AtomicU64,
    /// An entry's ticket less its count.
    offset: AtomicU64,
    reader_is_asleep: AtomicU64,
    /// The ticket and the `seq` of each open flow for which the two differ. Only the helper uses these.
    pub moved: [[AtomicU64; 2]; MAX_MOVED],
    words: [AtomicU64; WORDS],
}

#[repr(C)]
pub struct LogState {
    /// Not zero while the log cannot be written.
    pub is_failing: AtomicU64,
    /// The bytes that are free on its disk.
    pub room: AtomicU64,
    /// Changes when the rules in force have to be recorded again.
    pub rules_epoch: AtomicU64,
}

pub struct RecordQueue {
    pub shared: &'static Shared,
    /// An eventfd that wakes the helper.
    bell: OwnedFd,
}

pub struct Entry {
    pub ticket: u64,
    pub time: SystemTime,
    pub bytes: Vec<u8>,
    /// The cursor behind it.
    next: u64,
}

impl RecordQueue {
    pub fn new(map: &OwnedFd, bell: OwnedFd) -> Result<Self> {
        Ok(Self { shared: &share(map, 1)?[0], bell })
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Returns the ticket, or `None` if there is no room. `writer` is the caller's pid.
    pub fn push(&self, writer: u32, bytes: &[u8], time: SystemTime) -> Option<u64> {
        let shared = self.shared;
        let micros = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let take_lock = |_| {
            let is_taken = shared.lock.compare_exchange(0, writer.into(), SeqCst, SeqCst).is_ok();
            if !is_taken {
                std::thread::yield_now();
            }
            is_taken
        };
        if !(0..LOCK_TRIES).any(take_lock) {
            return None;
        }
        let (tail, size) = (shared.tail.load(SeqCst), HEADER_WORDS + bytes.len().div_ceil(8));
        let ticket = (distance(shared.head.load(SeqCst), tail) + size <= WORDS).then(|| {
            let ticket = (count(tail) + 1).wrapping_add(shared.offset.load(SeqCst));
            let (whole, rest) = bytes.as_chunks();
            let mut last = [0; 8];
            last[..rest.len()].copy_from_slice(rest);
            let body = whole.iter().chain([&last]).map(|word| u64::from_ne_bytes(*word));
            for (index, word) in
                [bytes.len() as u64, ticket, micros].into_iter().chain(body).take(size).enumerate()
            {
                self.word(tail, index).store(word, Relaxed);
            }
            shared.tail.store(advance(tail, size), SeqCst);
            ticket
        });
        shared.lock.store(0, SeqCst);
        if shared.reader_is_asleep.swap(0, SeqCst) != 0 {
            let _ = nix::unistd::write(&self.bell, &1_u64.to_ne_bytes());
        }
        ticket
    }

    /// For when a writer has died, which leaves no half of an entry. `None` stands for any writer.
    pub fn release(&self, writer: Option<u32>) {
        let held_by_it = |holder: u64| writer.is_none_or(|pid| holder == u64::from(pid)).then_some(0);
        let _ = self.shared.lock.fetch_update(SeqCst, SeqCst, held_by_it);
    }

    /// How many entries wait, at most.
    pub fn waiting(&self) -> usize {
        distance(self.shared.head.load(SeqCst), self.shared.tail.load(SeqCst))
            .min(WORDS)
            .div_ceil(HEADER_WORDS)
    }

    /// The oldest entry, which stays until it is passed. One of an impossible length takes all that waits.
    pub fn peek(&self) -> Option<Entry> {
        let (head, tail) = (self.shared.head.load(SeqCst), self.shared.tail.load(SeqCst));
        let held = Some(distance(head, tail).min(WORDS)).filter(|held| *held > 0)?;
        let [length, ticket, micros] = [0, 1, 2].map(|index| self.word(head, index).load(Relaxed));
        let time = UNIX_EPOCH + Duration::from_micros(micros);
        let size = (length.div_ceil(8) as usize).saturating_add(HEADER_WORDS);
        if size > held {
            return Some(Entry { ticket, time, bytes: Vec::new(), next: tail });
        }
        let mut bytes = Vec::with_capacity(8 * size);
        (HEADER_WORDS..size)
            .for_each(|index| bytes.extend(self.word(head, index).load(Relaxed).to_ne_bytes()));
        bytes.truncate(length as usize);
        Some(Entry { ticket, time, bytes, next: advance(head, size) })
    }

    pub fn pass(&self, entry: &Entry) {
        self.shared.head.store(entry.next, SeqCst);
    }

    /// Makes tickets follow on from the log's last record and those that wait. Says whether they had to go back.
    pub fn follow(&self, last_seq: u64) -> bool {
        let offset = last_seq.wrapping_sub(count(self.shared.head.load(SeqCst)));
        offset.wrapping_sub(self.shared.offset.swap(offset, SeqCst)).cast_signed() < 0
    }

    /// Returns once an entry waits.
    pub fn wait(&self) {
        self.shared.reader_is_asleep.store(1, SeqCst);
        if self.waiting() == 0 {
            let _ = nix::unistd::read(&self.bell, &mut [0; 8]);
        }
        self.shared.reader_is_asleep.store(0, SeqCst);
    }

    fn word(&self, cursor: u64, index: usize) -> &AtomicU64 {
        &self.shared.words[((cursor & POSITION_MASK) as usize + index) % WORDS]
    }
}

fn count(cursor: u64) -> u64 {
    cursor >> POSITION_BITS
}

fn distance(from: u64, to: u64) -> usize {
    (to.wrapping_sub(from) & POSITION_MASK) as usize
}

fn advance(cursor: u64, words: usize) -> u64 {
    (count(cursor) + 1) << POSITION_BITS | cursor.wrapping_add(words as u64) & POSITION_MASK
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue() -> RecordQueue {
        let file = tempfile::tempfile().unwrap();
        file.set_len(size_of::<Shared>() as u64).unwrap();
        RecordQueue::new(&file.into(), tempfile::tempfile().unwrap().into()).unwrap()
    }

    #[test]
    fn entries_come_out_whole_and_in_order_however_often_the_queue_wraps() {
        let (queue, mut seq) = (queue(), 70);
        queue.follow(seq);
        for round in 0..40 {
            let bytes = vec![round as u8; 300_001 + round];
            let tickets: Vec<_> = std::iter::from_fn(|| queue.push(1, &bytes, UNIX_EPOCH)).collect();
            assert_eq!(tickets, Vec::from_iter(seq + 1..=seq + 13));
            for ticket in tickets {
                let entry = queue.peek().unwrap();
                assert!(entry.ticket == ticket && entry.bytes == bytes);
                queue.pass(&entry);
            }
            // The log adds a seal.
            seq += 14;
            assert!(queue.peek().is_none() && !queue.follow(seq));
        }
    }

    #[test]
    fn a_length_that_lies_gives_one_empty_entry() {
        let queue = queue();
        queue.push(1, b"{}", UNIX_EPOCH).unwrap();
        queue.word(0, 0).store(u64::MAX, SeqCst);
        let entry = queue.peek().unwrap();
        queue.pass(&entry);
        assert!(entry.bytes.is_empty() && queue.peek().is_none());
    }

    #[test]
    fn a_writer_that_died_holds_up_others_only_until_it_is_released() {
        let queue = queue();
        queue.shared.lock.store(7, SeqCst);
        queue.release(Some(8));
        assert_eq!(queue.push(1, b"{}", UNIX_EPOCH), None);
        queue.release(Some(7));
        assert_eq!(queue.push(1, b"{}", UNIX_EPOCH), Some(1));
    }
}
