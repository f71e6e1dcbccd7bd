//! A session's journal, as lines of JSON in its sandbox's folder.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use egress_session::{Entry, Journal};
use egress_system::write_behind::LaggingFile;

pub(super) struct JournalFile {
    file: Arc<LaggingFile>,
    lines: AtomicUsize,
}

impl JournalFile {
    pub(super) fn new(file: Arc<LaggingFile>) -> Self {
        Self { file, lines: AtomicUsize::new(0) }
    }
}

impl Journal for JournalFile {
    fn append(&self, entry: &Entry) {
        self.lines.fetch_add(1, Relaxed);
        self.file.append(&line(entry));
    }

    fn read(&self) -> Vec<Entry> {
        let stored = self.file.read();
        let lines = stored.split(|byte| *byte == b'\n');
        self.lines.store(lines.clone().count(), Relaxed);
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    fn rewrite(&self, entries: &mut dyn Iterator<Item = Entry>) {
        let lines: Vec<_> = entries.map(|entry| line(&entry)).collect();
        self.lines.store(lines.len(), Relaxed);
        self.file.replace(lines.concat());
    }

    fn entry_count(&self) -> usize {
        self.lines.load(Relaxed)
    }
}

/// Starts with the line end, so that a torn line spoils no other.
fn line(entry: &Entry) -> Vec<u8> {
    let mut line = Vec::with_capacity(256);
    line.push(b'\n');
    let _ = serde_json::to_writer(&mut line, entry);
    line
}
