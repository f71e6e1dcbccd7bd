//! The two ends of the log, and a reader that keeps up with the writer from file to file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::lines::{Backward, Forward};
use crate::record::Fields;
use crate::{Checkpoint, Error, Filter, Record, files};

/// The oldest and the newest record that the log still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retained {
    pub first_seq: u64,
    pub first_time: SystemTime,
    pub last_seq: u64,
    pub last_time: SystemTime,
}

/// `None` for a log without a record.
pub fn retained(state_dir: &Path) -> Result<Option<Retained>, Error> {
    let dir = files::audit_dir(state_dir);
    let Some((.., (last_seq, last_time))) = search_back(&dir, |record| Some((record.seq, record.when())))?
    else {
        return Ok(None);
    };
    let mut lines = Cursor::at_start(&dir)?;
    while let Some(line) = lines.next()? {
        if let Some(first) = Fields::parse(line.bytes) {
            return Ok(Some(Retained {
                first_seq: first.seq,
                first_time: first.when(),
                last_seq,
                last_time,
            }));
        }
    }
    Ok(None)
}

/// The last seal, made durable so that no power cut can take it out of the log again.
pub fn checkpoint(state_dir: &Path) -> Result<Option<Checkpoint>, Error> {
    let seal =
        |record: &Fields| (&*record.event == "seal").then(|| serde_json::from_str(record.line).ok())?;
    let Some((path, _, checkpoint)) = search_back(&files::audit_dir(state_dir), seal)? else {
        return Ok(None);
    };
    // A copy on read-only media cannot be synced, and need not be.
    let _ = File::open(path).and_then(|file| file.sync_data());
    Ok(Some(checkpoint))
}

/// The last records of the log, and then those that are added to it.
pub struct Follow {
    lines: Cursor,
    filter: Filter,
}

impl Follow {
    /// Starts `count` records from the end, of those that `filter` takes. Seals count only if it names them.
    pub fn last(state_dir: &Path, count: u64, filter: &Filter) -> Result<Follow, Error> {
        let dir = files::audit_dir(state_dir);
        let mut left = count;
        let start = search_back(&dir, |record| {
            if count == 0 {
                return Some(record.line.len() as u64 + 1);
            }
            left -= u64::from(shows(filter, record));
            (left == 0).then_some(0)
        })?;
        let mut lines = Cursor::at_start(&dir)?;
        if let Some((path, offset, skip)) = start {
            lines.later.retain(|later| *later > path);
            lines.enter(path, offset + skip)?;
        }
        Ok(Follow { lines, filter: filter.clone() })
    }

    /// `None` when there is nothing more for now.
    pub fn poll(&mut self) -> Result<Option<Record>, Error> {
        while let Some(line) = self.lines.next()? {
            let unreadable = || Error::Unreadable { path: line.path.to_owned(), offset: line.offset };
            let record = Fields::parse(line.bytes).ok_or_else(unreadable)?;
            if shows(&self.filter, &record) {
                return Ok(Some(Record::new(&record)));
            }
        }
        Ok(None)
    }
}

/// Every line of the log in order, including those of files begun since it was opened.
pub(crate) struct Cursor {
    dir: PathBuf,
    current: Option<(PathBuf, Forward)>,
    /// Newest first.
    later: Vec<PathBuf>,
}

pub(crate) struct Line<'a> {
    pub(crate) path: &'a Path,
    pub(crate) offset: u64,
    pub(crate) bytes: &'a [u8],
    /// False for what follows the last newline of a file that is not the last.
    pub(crate) whole: bool,
}

impl Cursor {
    pub(crate) fn at_start(dir: &Path) -> Result<Cursor, Error> {
        let mut cursor = Cursor { dir: dir.to_owned(), current: None, later: Vec::new() };
        cursor.look_ahead()?;
        Ok(cursor)
    }

    pub(crate) fn next(&mut self) -> Result<Option<Line<'_>>, Error> {
        let (len, whole) = loop {
            if let Some((path, lines)) = &mut self.current {
                match lines.peek().map_err(Error::at("read", path))? {
                    Some(len) => break (len, true),
                    None if lines.torn() > 0 && !self.later.is_empty() => break (lines.torn(), false),
                    None => {}
                }
            }
            // A file is left only when it has been read to its end after a later one was seen.
            match self.later.pop() {
                Some(path) => self.enter(path, 0)?,
                None if self.look_ahead()? => {}
                None if self.reopen() => {}
                None => return Ok(None),
            }
        };
        Ok(self.current.as_mut().map(|(path, lines)| {
            let (offset, bytes) = lines.take(len);
            Line { path, offset, bytes, whole }
        }))
    }

    /// The files that are known and not yet entered, newest first.
    pub(crate) fn upcoming(&self) -> &[PathBuf] {
        &self.later
    }

    /// The last file, if it ends in part of a line. Meaningful once `next` has given `None`.
    pub(crate) fn torn(&self) -> Option<&Path> {
        self.current.as_ref().filter(|(_, lines)| lines.torn() > 0).map(|(path, _)| path.as_path())
    }

    fn look_ahead(&mut self) -> Result<bool, Error> {
        let is_later = |path: &PathBuf| self.current.as_ref().is_none_or(|(current, _)| path > current);
        self.later = files::list(&self.dir)?.into_iter().rev().filter(is_later).collect();
        Ok(!self.later.is_empty())
    }

    /// Moves to the copy that the writer makes of a file that was removed or renamed. Says whether there is one.
    fn reopen(&mut self) -> bool {
        let Some((path, lines)) = &mut self.current else { return false };
        let Ok(named) = File::open(path) else { return false };
        let (Ok(new), Ok(old)) = (named.metadata(), lines.file.metadata()) else { return false };
        lines.file = named;
        !files::is_same(&new, &old)
    }

    fn enter(&mut self, path: PathBuf, offset: u64) -> Result<(), Error> {
        let mut lines = Forward::open(&path).map_err(Error::at("read", &path))?;
        lines.seek(offset..u64::MAX);
        self.current = Some((path, lines));
        Ok(())
    }
}

fn shows(filter: &Filter, record: &Fields) -> bool {
    filter.matches(record) && !(filter.events.is_empty() && &*record.event == "seal")
}

/// The newest record for which `find` gives something, with its file and offset.
fn search_back<T>(
    dir: &Path,
    mut find: impl FnMut(&Fields) -> Option<T>,
) -> Result<Option<(PathBuf, u64, T)>, Error> {
    for path in files::list(dir)?.into_iter().rev() {
        let mut lines = match Backward::open(&path) {
            // Retention has taken it, and so all before it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            lines => lines.map_err(Error::at("read", &path))?,
        };
        while let Some((offset, line)) = lines.previous().map_err(Error::at("read", &path))? {
            if let Some(found) = Fields::parse(&line).and_then(|record| find(&record)) {
                return Ok(Some((path, offset, found)));
            }
        }
    }
    Ok(None)
}
