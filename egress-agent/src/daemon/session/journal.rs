//! What a sandbox has resolved and opened, kept for the next daemon. A line that is lost costs a look-up or
//! a `close` record, and opens nothing, so errors here stop no traffic.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use egress_system::files::replace_file;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::claims::Claim;
use super::flows::Opened;

pub(super) struct Journal {
    path: PathBuf,
    /// The file, once anything has been written, and how many lines it has.
    open: Mutex<(Option<File>, usize)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Claim(Claim),
    Open(Opened),
    Close(u64),
}

impl Journal {
    pub(super) fn new(folder: &Path) -> Self {
        Self { path: folder.join("journal.jsonl"), open: Mutex::default() }
    }

    pub(super) fn append(&self, entry: &Entry) {
        let line = line(entry);
        let (file, lines) = &mut *self.open.lock();
        if file.is_none() {
            *file = File::options().append(true).create(true).mode(0o600).open(&self.path).ok();
        }
        *lines += 1;
        let _ = file.as_mut().map(|file| file.write_all(&line));
    }

    /// The claims in the order they were made, and the flows that have not closed.
    pub(super) fn read(&self) -> (Vec<Claim>, Vec<Opened>) {
        let (mut claims, mut flows) = (Vec::new(), BTreeMap::new());
        for line in fs::read(&self.path).unwrap_or_default().split(|byte| *byte == b'\n') {
            self.open.lock().1 += 1;
            match serde_json::from_slice(line) {
                Ok(Entry::Claim(claim)) => claims.push(claim),
                Ok(Entry::Open(flow)) => drop(flows.insert(flow.key, flow)),
                Ok(Entry::Close(key)) => drop(flows.remove(&key)),
                Err(_) => {}
            }
        }
        (claims, flows.into_values().collect())
    }

    /// Whether it is mostly history.
    pub(super) fn is_long(&self, current_entries: usize) -> bool {
        self.open.lock().1 > 2 * current_entries + 20_000
    }

    pub(super) fn rewrite(&self, entries: impl Iterator<Item = Entry>) {
        let lines: Vec<_> = entries.map(|entry| line(&entry)).collect();
        let mut open = self.open.lock();
        if replace_file(&self.path, &lines.concat()).is_ok() {
            *open = (None, lines.len());
        }
    }
}

/// Starts with the line end, so that a torn line spoils no other.
fn line(entry: &Entry) -> Vec<u8> {
    let mut line = Vec::with_capacity(256);
    line.push(b'\n');
    let _ = serde_json::to_writer(&mut line, entry);
    line
}
