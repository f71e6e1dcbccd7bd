//! Walks the log in order, and reads only the lines that the index cannot rule out.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::index::{Block, Entry, Index, Probe};
use crate::lines::Forward;
use crate::record::Fields;
use crate::{Error, Filter, Record, files};

/// The records that `filter` takes, oldest first. It works while the daemon writes.
///
/// A line that is no record gives an [`Error::Unreadable`], after which reading can go on.
pub fn records(
    state_dir: &Path,
    filter: &Filter,
) -> Result<impl Iterator<Item = Result<Record, Error>> + use<>, Error> {
    let mut scan = Scan::open(state_dir, filter)?;
    let mut wanted = Matching { filter: filter.clone(), probe: Probe::new(filter) };
    Ok(std::iter::from_fn(move || {
        loop {
            let record = match scan.next(&mut wanted).transpose()? {
                Ok(record) => record,
                Err(error) => return Some(Err(error)),
            };
            if wanted.filter.matches(&record) {
                return Some(Ok(Record::new(&record)));
            }
        }
    }))
}

/// Says which indexed lines are worth reading. Lines that the index lacks are always read.
pub(crate) trait Picker {
    fn block(&mut self, block: &Block) -> bool;
    fn entry(&mut self, seq: u64, entry: Entry) -> bool;
}

pub(crate) struct Matching {
    pub(crate) filter: Filter,
    pub(crate) probe: Probe,
}

impl Picker for Matching {
    fn block(&mut self, block: &Block) -> bool {
        self.filter.overlaps(block.times.0, block.times.1)
    }

    fn entry(&mut self, _seq: u64, entry: Entry) -> bool {
        self.probe.may_match(entry)
    }
}

pub(crate) struct Scan {
    paths: std::vec::IntoIter<PathBuf>,
    use_index: bool,
    current: Option<FileScan>,
}

struct FileScan {
    path: PathBuf,
    lines: Forward,
    index: Index,
    next_block: usize,
    /// Everything before this offset has been read, queued or ruled out.
    planned: u64,
    queue: VecDeque<Range<u64>>,
}

impl Scan {
    pub(crate) fn open(state_dir: &Path, filter: &Filter) -> Result<Scan, Error> {
        let paths = files::list(&files::audit_dir(state_dir))?.into_iter();
        Ok(Scan { paths, use_index: !filter.no_index, current: None })
    }

    pub(crate) fn next(&mut self, picker: &mut impl Picker) -> Result<Option<Fields<'_>>, Error> {
        let (file, len) = loop {
            if let Some(mut file) = self.current.take()
                && let Some(len) = file.advance(picker).map_err(Error::at("read", &file.path))?
            {
                break (self.current.insert(file), len);
            }
            let Some(path) = self.paths.next() else { return Ok(None) };
            self.current = match FileScan::open(&path, self.use_index) {
                // Retention took it since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                file => Some(file.map_err(Error::at("read", &path))?),
            };
        };
        let (offset, line) = file.lines.take(len);
        Fields::parse(line).map(Some).ok_or_else(|| Error::Unreadable { path: file.path.clone(), offset })
    }
}

impl FileScan {
    fn open(path: &Path, use_index: bool) -> io::Result<FileScan> {
        let mut lines = Forward::open(path)?;
        lines.seek(0..0);
        let index = if use_index { Index::load(path, &lines.file) } else { Index::default() };
        Ok(FileScan {
            path: path.to_owned(),
            lines,
            index,
            next_block: 0,
            planned: 0,
            queue: VecDeque::new(),
        })
    }

    /// Moves to the next line worth reading and returns its length.
    fn advance(&mut self, picker: &mut impl Picker) -> io::Result<Option<usize>> {
        loop {
            if let Some(len) = self.lines.peek()? {
                return Ok(Some(len));
            }
            match self.queue.pop_front() {
                Some(range) => self.lines.seek(range),
                None if self.planned == u64::MAX => return Ok(None),
                None => self.plan(picker),
            }
        }
    }

    /// One gap or one block at a time, so that the picker has seen all earlier lines.
    fn plan(&mut self, picker: &mut impl Picker) {
        let block = self.index.blocks.get(self.next_block);
        let Some(block) = block.filter(|block| block.bytes.start == self.planned) else {
            let gap_end = block.map_or(u64::MAX, |block| block.bytes.start);
            self.queue.push_back(self.planned..gap_end);
            self.planned = gap_end;
            return;
        };
        if picker.block(block) {
            let (mut seq, mut start) = (block.first_seq, block.bytes.start);
            for entry in self.index.entries(block) {
                let end = start + entry.len();
                if entry.is_opaque() || picker.entry(seq, entry) {
                    match self.queue.back_mut() {
                        Some(last) if last.end == start => last.end = end,
                        _ => self.queue.push_back(start..end),
                    }
                }
                (seq, start) = (seq.wrapping_add(1), end);
            }
        }
        self.planned = block.bytes.end;
        self.next_block += 1;
    }
}
