//! The file being written. A line goes in whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::files;
use crate::index::{Builder, Summary};
use crate::line::{self, Head, MAX_LINE, Time};
use crate::record::Fields;

pub(super) struct Active {
    pub(super) file: Arc<File>,
    /// The same file, opened to append. After a truncation, a write at `len` would leave a hole of zeros before it.
    appender: File,
    pub(super) path: PathBuf,
    pub(super) head: Head,
    pub(super) begun: Time,
    /// The offset just past the last whole line.
    pub(super) len: u64,
    /// Whether part of a line may lie beyond `len`.
    has_torn_tail: bool,
    index: Builder,
}

#[must_use]
#[derive(PartialEq, Eq)]
pub(super) enum Written {
    Whole,
    /// Something else had truncated the file, which is left without the line.
    FoundTruncated,
}

impl Active {
    /// The file gets its name only once it holds its first line, so readers never see an empty one.
    pub(super) fn create(dir: &Path, head: Head, begun: Time, first: &mut Vec<u8>) -> io::Result<Active> {
        let path = files::path_for(dir, head.seq.saturating_add(1));
        let (draft, file) = open_draft(&path)?;
        let mut active = Active::new(file, open_to_append(&draft)?, &path, head, begun, 0)?;
        // An empty file cannot have been truncated.
        let _ = active.write(first, None)?;
        fs::rename(draft, path)?;
        Ok(active)
    }

    pub(super) fn resume(path: &Path, head: Head, begun: Time, len: u64) -> io::Result<Active> {
        let file = File::options().read(true).write(true).open(path)?;
        Active::new(file, open_to_append(path)?, path, head, begun, len)
    }

    /// Ends `line` with a newline and writes it. Without a `summary`, the line is parsed for the index.
    pub(super) fn write(&mut self, line: &mut Vec<u8>, summary: Option<Summary>) -> io::Result<Written> {
        if line.len() >= MAX_LINE {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the record is larger than 1 MiB"));
        }
        let hash = line::hash(line);
        line.push(b'\n');
        let written = if self.has_torn_tail { self.overwrite(line) } else { self.append(line) };
        if matches!(written, Ok(Written::Whole)) {
            let record = &line[..line.len() - 1];
            match summary {
                Some(summary) => {
                    let placed = Summary { seq: self.head.seq.saturating_add(1), ..summary };
                    self.index.push_summary(self.len, record, Some(placed), hash);
                }
                None => self.index.push(self.len, record, Fields::parse(record).as_ref(), hash),
            }
            if self.index.is_full() {
                self.flush_index();
            }
            self.len += line.len() as u64;
            self.head = Head { seq: self.head.seq.saturating_add(1), hash };
        }
        let trim = if self.has_torn_tail { written.is_ok() } else { written.is_err() };
        if trim {
            self.has_torn_tail = self.shorten_to(self.len).is_err();
        }
        written
    }

    /// For a file that is left as it is, with no `repair` record.
    pub(super) fn drop_torn_line(&self) -> io::Result<()> {
        if self.has_torn_tail { self.shorten_to(self.len) } else { Ok(()) }
    }

    /// Whether something else has truncated the file.
    pub(super) fn is_truncated(&self) -> io::Result<bool> {
        Ok((&*self.file).seek(SeekFrom::End(0))? < self.len)
    }

    /// Whether the file's name leads nowhere, for whatever cause, or to another file.
    pub(super) fn has_lost_its_name(&self) -> io::Result<bool> {
        let own = self.file.metadata()?;
        Ok(!fs::metadata(&self.path).is_ok_and(|named| files::is_same(&named, &own)))
    }

    /// Writes all its records again under its name, and goes on in that copy.
    pub(super) fn write_again(&mut self) -> io::Result<()> {
        let (draft, mut copy) = open_draft(&self.path)?;
        (&*self.file).rewind()?;
        let copied = io::copy(&mut (&*self.file).take(self.len), &mut copy).and_then(|_| copy.sync_data());
        copied.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let appender = open_to_append(&draft)?;
        self.move_other_file_aside()?;
        fs::rename(draft, &self.path)?;
        (self.file, self.appender, self.has_torn_tail) = (Arc::new(copy), appender, false);
        Ok(())
    }

    /// Gives up a file that has lost its name. If it has no other, its room goes back to the disk at once.
    pub(super) fn abandon(&self) -> io::Result<()> {
        self.move_other_file_aside()?;
        if self.file.metadata()?.nlink() == 0 { self.file.set_len(0) } else { Ok(()) }
    }

    /// Where the line lands shows whether the file still ended at `len`, which no check before the write can.
    fn append(&mut self, line: &[u8]) -> io::Result<Written> {
        self.appender.write_all(line)?;
        let start = self.appender.stream_position()?.saturating_sub(line.len() as u64);
        if start < self.len {
            self.shorten_to(start)?;
            return Ok(Written::FoundTruncated);
        }
        // Something else has added to the file.
        self.has_torn_tail = start > self.len;
        if self.has_torn_tail { self.overwrite(line) } else { Ok(Written::Whole) }
    }

    /// Torn bytes are overwritten first and trimmed after, so that no crash can remove them without leaving either the
    /// `repair` record or something more to repair.
    fn overwrite(&self, line: &[u8]) -> io::Result<Written> {
        if self.is_truncated()? {
            return Ok(Written::FoundTruncated);
        }
        self.file.write_all_at(line, self.len).map(|()| Written::Whole)
    }

    /// `set_len` alone would fill a file that has been truncated with zeros.
    fn shorten_to(&self, len: u64) -> io::Result<()> {
        if self.file.metadata()?.len() > len { self.file.set_len(len) } else { Ok(()) }
    }

    /// A file that has taken this one's name may be an edited copy, which is evidence.
    fn move_other_file_aside(&self) -> io::Result<()> {
        if fs::metadata(&self.path).is_ok_and(|other| other.len() > 0) {
            fs::rename(&self.path, self.path.with_added_extension(format!("replaced-{}", self.head.seq)))?;
        }
        Ok(())
    }

    fn new(file: File, appender: File, path: &Path, head: Head, begun: Time, len: u64) -> io::Result<Active> {
        let has_torn_tail = file.metadata()?.len() > len;
        Ok(Active {
            file: Arc::new(file),
            appender,
            path: path.to_owned(),
            head,
            begun,
            len,
            has_torn_tail,
            index: Builder::default(),
        })
    }

    fn flush_index(&mut self) {
        if let Some(block) = self.index.finish() {
            // Readers scan whatever the index lacks, so a failure here costs only their time.
            let _ = append_whole(&files::index_of(&self.path), &block);
        }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        if self.path.exists() {
            self.flush_index();
        } else {
            let _ = fs::remove_file(files::index_of(&self.path));
        }
    }
}

fn open_draft(path: &Path) -> io::Result<(PathBuf, File)> {
    let draft = path.with_file_name("next.tmp");
    let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o640).open(&draft)?;
    Ok((draft, file))
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

/// Part of a block, as a full disk leaves, would be taken for damage.
fn append_whole(path: &Path, block: &[u8]) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o640).open(path)?;
    let len = file.metadata()?.len();
    file.write_all(block).or_else(|_| file.set_len(len))
}
