//! The index beside each log file: lines go in, blocks of 16-byte entries come out.
//!
//! It only ever saves a reader from looking at a line. A block counts if its checksum holds and the
//! log has the block's last line where the block says; whatever no such block covers is scanned.
//! Its layout is not part of the log's format: a block of an unknown [`Version`] is passed over.

mod entry;

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use self::entry::ENTRY_BYTES;
pub(crate) use self::entry::{Entry, Probe, Summary, Version};
use crate::line::{self, Hash, MAX_LINE};
use crate::lines::Forward;
use crate::record::Fields;
use crate::{Damage, Error, files};

/// A block is this, its version, six 64-bit numbers, the hash of its last line, its entries and a CRC-32.
const MAGIC: &[u8; 7] = b"egridx0";
const HEADER_BYTES: usize = 8 + 6 * 8 + 32;
/// Also the most lines that a crash leaves unindexed.
const BLOCK_ENTRIES: usize = 1024;

/// Rebuilds the index of every file from the log, which may be in use. Returns the number of lines.
pub fn reindex(state_dir: &Path, progress: &mut dyn FnMut(f64)) -> Result<u64, Error> {
    let paths = files::list(&files::audit_dir(state_dir))?;
    let mut lines = 0;
    for (done, path) in paths.iter().enumerate() {
        progress(done as f64 / paths.len() as f64);
        lines += rebuild(path).map_err(Error::at("index", path))?;
    }
    Ok(lines)
}

/// Removes the index of the log file at `path` if any of it fails its checksum.
pub(crate) fn remove_if_damaged(path: &Path) -> Option<Damage> {
    let path = files::index_of(path);
    let stored = fs::read(&path).ok()?;
    let mut at = 0;
    while let Some(len) = summed_len(&stored[at..]) {
        at += len;
    }
    (at < stored.len()).then(|| {
        let _ = fs::remove_file(&path);
        Damage::new(&path, "was damaged and is removed; no record is lost, and `egress audit index` makes queries fast again")
    })
}

/// Gathers consecutive lines into a block.
#[derive(Default)]
pub(crate) struct Builder {
    pub(crate) version: Version,
    bytes: Range<u64>,
    first_seq: u64,
    /// The earliest and the latest, in whole seconds. A clock can step back.
    times: (u64, u64),
    last_hash: Hash,
    entries: Vec<[u8; ENTRY_BYTES]>,
}

impl Builder {
    pub(crate) fn push(&mut self, offset: u64, line: &[u8], record: Option<&Fields>, hash: Hash) {
        self.push_summary(offset, line, record.map(|record| Summary::of(record, self.version)), hash);
    }

    pub(crate) fn push_summary(&mut self, offset: u64, line: &[u8], record: Option<Summary>, hash: Hash) {
        if self.entries.is_empty() {
            self.bytes.start = offset;
            self.first_seq = record.map_or(0, |record| record.seq);
            self.times = (u64::MAX, 0);
        }
        if let Some(second) = record.map(|record| record.time.as_second().max(0).cast_unsigned()) {
            self.times = (self.times.0.min(second), self.times.1.max(second));
        }
        let seq = self.first_seq.wrapping_add(self.entries.len() as u64);
        self.entries.push(Entry::new(line.len() + 1, seq, record).to_bytes());
        (self.bytes.end, self.last_hash) = (offset + line.len() as u64 + 1, hash);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.entries.len() >= BLOCK_ENTRIES
    }

    pub(crate) fn finish(&mut self) -> Option<Vec<u8>> {
        let count = self.entries.len() as u64;
        let numbers = [self.bytes.start, self.bytes.end, self.first_seq, self.times.0, self.times.1, count];
        let numbers = numbers.map(u64::to_le_bytes);
        let mut block = [
            &MAGIC[..],
            &[self.version as u8],
            numbers.as_flattened(),
            &self.last_hash,
            self.entries.as_flattened(),
        ]
        .concat();
        block.extend(crc32fast::hash(&block).to_le_bytes());
        self.entries.clear();
        (count > 0).then_some(block)
    }
}

/// The blocks of one file's index that agree with the file, in order and never overlapping.
#[derive(Default)]
pub(crate) struct Index {
    stored: Vec<u8>,
    pub(crate) blocks: Vec<Block>,
}

pub(crate) struct Block {
    pub(crate) version: Version,
    /// The part of the log file that it describes.
    pub(crate) bytes: Range<u64>,
    pub(crate) first_seq: u64,
    /// Bounds on the times of its records.
    pub(crate) times: (SystemTime, SystemTime),
    stored: Range<usize>,
}

impl Index {
    /// An index that is missing or cannot be read has no blocks.
    pub(crate) fn load(path: &Path, log: &File) -> Index {
        let stored = fs::read(files::index_of(path)).unwrap_or_default();
        let (mut blocks, mut at) = (Vec::<Block>::new(), 0);
        while let Some(skipped) = memchr::memmem::find(&stored[at..], MAGIC) {
            let covered = blocks.last().map_or(0, |block| block.bytes.end);
            let block = Block::check(&stored, at + skipped, log).filter(|block| block.bytes.start >= covered);
            at = block.as_ref().map_or(at + skipped + 1, |block| block.stored.end);
            blocks.extend(block);
        }
        Index { stored, blocks }
    }

    pub(crate) fn stored(&self, block: &Block) -> &[u8] {
        &self.stored[block.stored.clone()]
    }

    pub(crate) fn entries(&self, block: &Block) -> impl Iterator<Item = Entry> {
        self.stored(block)[HEADER_BYTES..].as_chunks().0.iter().copied().map(Entry::from_bytes)
    }
}

impl Block {
    /// Covers the `seq` of all its records.
    pub(crate) fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq.saturating_add(BLOCK_ENTRIES as u64)
    }

    fn check(stored: &[u8], at: usize, log: &File) -> Option<Block> {
        let range = at..at + summed_len(&stored[at..])?;
        let summed = &stored[range.start..range.end - 4];
        let version = [Version::First, Version::Second]
            .into_iter()
            .find(|known| *known as u8 == summed[MAGIC.len()])?;
        let (numbers, last_hash) = summed[MAGIC.len() + 1..HEADER_BYTES].split_at(6 * 8);
        let numbers: [[u8; 8]; 6] = numbers.as_chunks().0.try_into().ok()?;
        let [start, end, first_seq, earliest, latest, _count] = numbers.map(u64::from_le_bytes);
        let last_len = Entry::from_bytes(*summed.last_chunk()?).len().min(MAX_LINE as u64);
        let mut last = vec![0; last_len as usize];
        log.read_exact_at(&mut last, end.checked_sub(last_len).filter(|from| *from >= start)?).ok()?;
        let time = |second: u64| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(second));
        let times = (time(earliest)?, time(latest.checked_add(1)?)?);
        let agrees = line::hash(last.strip_suffix(b"\n")?) == last_hash;
        agrees.then_some(Block { version, bytes: start..end, first_seq, times, stored: range })
    }
}

/// The length of the block with which `stored` begins, if its checksum holds.
fn summed_len(stored: &[u8]) -> Option<usize> {
    let count = u64::from_le_bytes(*stored.get(..HEADER_BYTES - size_of::<Hash>())?.last_chunk()?);
    let count = usize::try_from(count).ok().filter(|count| (1..=BLOCK_ENTRIES).contains(count))?;
    let len = HEADER_BYTES + count * ENTRY_BYTES + 4;
    let (summed, sum) = stored.get(..len)?.split_last_chunk()?;
    (crc32fast::hash(summed) == u32::from_le_bytes(*sum)).then_some(len)
}

fn rebuild(path: &Path) -> io::Result<u64> {
    let (mut lines, mut builder, mut blocks, mut count) =
        (Forward::open(path)?, Builder::default(), Vec::new(), 0);
    while let Some((offset, line)) = lines.next()? {
        // A run with no newline cannot be described, so it is left to be scanned.
        if builder.is_full() || line.len() >= MAX_LINE {
            blocks.extend(builder.finish().unwrap_or_default());
        }
        if line.len() < MAX_LINE {
            builder.push(offset, line, Fields::parse(line).as_ref(), line::hash(line));
            count += 1;
        }
    }
    blocks.extend(builder.finish().unwrap_or_default());
    // In place: a reader or the writer that meets it half written only loses blocks.
    let mut options = File::options();
    options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o640)
        .open(files::index_of(path))?
        .write_all(&blocks)?;
    Ok(count)
}
