//! A session's journal, as lines of JSON in its sandbox's folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use egress_session::{Entry, Journal};
use egress_system::files::replace_file;
use parking_lot::Mutex;

pub(super) struct JournalFile {
    path: PathBuf,
    /// The file, once anything has been written, and how many lines it has.
    open: Mutex<(Option<File>, usize)>,
}

impl JournalFile {
    pub(super) fn new(folder: &Path) -> Self {
        Self { path: folder.join("journal.jsonl"), open: Mutex::default() }
    }
}

impl Journal for JournalFile {
    fn append(&self, entry: &Entry) {
        let line = line(entry);
        let (file, lines) = &mut *self.open.lock();
        if file.is_none() {
            *file = File::options().append(true).create(true).mode(0o600).open(&self.path).ok();
        }
        *lines += 1;
        let _ = file.as_mut().map(|file| file.write_all(&line));
    }

    fn read(&self) -> Vec<Entry> {
        let stored = fs::read(&self.path).unwrap_or_default();
        let lines = stored.split(|byte| *byte == b'\n');
        self.open.lock().1 = lines.clone().count();
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    fn rewrite(&self, entries: &mut dyn Iterator<Item = Entry>) {
        let lines: Vec<_> = entries.map(|entry| line(&entry)).collect();
        let mut open = self.open.lock();
        if replace_file(&self.path, &lines.concat()).is_ok() {
            *open = (None, lines.len());
        }
    }

    fn entry_count(&self) -> usize {
        self.open.lock().1
    }
}

/// Starts with the line end, so that a torn line spoils no other.
fn line(entry: &Entry) -> Vec<u8> {
    let mut line = Vec::with_capacity(256);
    line.push(b'\n');
    let _ = serde_json::to_writer(&mut line, entry);
    line
}
