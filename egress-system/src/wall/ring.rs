//! Reads the ring buffer. An event stays in it until its reader says that it is recorded, so a daemon that
//! is killed loses none.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anyhow::Result;
use egress_common::{Event, RING_BYTES};
use nix::sys::mman::ProtFlags;
use nix::unistd::{SysconfVar, sysconf};

use super::sys::map_memory;

const HEADER: usize = 8;
const STILL_WRITING: u32 = 1 << 31;
/// Every entry is an event, and none is ever discarded.
const ENTRY: u64 = (HEADER + size_of::<Event>()) as u64;

pub struct Ring {
    map: OwnedFd,
    consumer: &'static AtomicU64,
    producer: &'static AtomicU64,
    /// The kernel maps the data twice in a row, so an entry never wraps.
    data: *const u8,
}

// SAFETY: `data` points into a mapping that is never unmapped and belongs to no thread.
unsafe impl Send for Ring {}

impl Ring {
    pub(super) fn new(map: OwnedFd) -> Result<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(4096) as usize;
        let consumer = map_memory(&map, page, 0, ProtFlags::PROT_WRITE)?;
        let producer = map_memory(&map, page + 2 * RING_BYTES, page, ProtFlags::empty())?;
        // SAFETY: each mapping starts with its position and is never unmapped; the data follows the producer's page.
        unsafe {
            let data = producer.add(page).as_ptr();
            Ok(Self { map, consumer: consumer.cast().as_ref(), producer: producer.cast().as_ref(), data })
        }
    }

    /// The oldest event that has not been passed.
    pub fn peek(&self) -> Option<Event> {
        let position = self.consumer.load(Ordering::SeqCst);
        if position == self.producer.load(Ordering::Acquire) {
            return None;
        }
        // SAFETY: an aligned entry starts at this position, inside the doubled mapping, and the kernel leaves
        // it alone from clearing the bit until the consumer moves on.
        unsafe {
            let entry = self.data.add(position as usize % RING_BYTES);
            let length = (*entry.cast::<AtomicU32>()).load(Ordering::Acquire);
            (length & STILL_WRITING == 0).then(|| entry.add(HEADER).cast::<Event>().read())
        }
    }

    /// Gives up the event that `peek` returned.
    pub fn pass(&mut self) {
        self.consumer.fetch_add(ENTRY, Ordering::SeqCst);
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
