//! Files that a thread of their own writes a moment later, so that no flow waits for the disk. They hold only what
//! can be lost without opening anything.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::files::replace_file;
use crate::vital;

/// While the disk hangs, one file keeps this much in memory and drops the rest.
const MAX_UNWRITTEN: usize = 8 << 20;
/// A pause after each round, so that a busy file wakes the thread once for many writes.
const BATCH: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Writer {
    /// Each is here once, for as long as it has something unwritten.
    behind: Mutex<Vec<Arc<LaggingFile>>>,
    arrived: Condvar,
}

pub struct LaggingFile {
    path: PathBuf,
    writer: Arc<Writer>,
    unwritten: Mutex<Unwritten>,
    open: Mutex<Option<File>>,
}

#[derive(Default)]
struct Unwritten {
    bytes: Vec<u8>,
    /// Whether they replace the file, or follow it.
    is_whole: bool,
    is_queued: bool,
    is_closed: bool,
}

impl Writer {
    pub fn start() -> io::Result<Arc<Self>> {
        let writer = Arc::<Self>::default();
        let own = writer.clone();
        vital::thread("notes", move || {
            loop {
                let mut behind = own.behind.lock();
                own.arrived.wait_while(&mut behind, |behind| behind.is_empty());
                let files = std::mem::take(&mut *behind);
                drop(behind);
                files.iter().for_each(|file| file.flush());
                std::thread::sleep(BATCH);
            }
        })?;
        Ok(writer)
    }

    pub fn file(self: &Arc<Self>, path: PathBuf) -> Arc<LaggingFile> {
        Arc::new(LaggingFile {
            path,
            writer: self.clone(),
            unwritten: Mutex::default(),
            open: Mutex::default(),
        })
    }
}

impl LaggingFile {
    /// What the last daemon left in it.
    pub fn read(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap_or_default()
    }

    pub fn append(self: &Arc<Self>, bytes: &[u8]) {
        self.change(|unwritten| {
            if unwritten.bytes.len() < MAX_UNWRITTEN {
                unwritten.bytes.extend_from_slice(bytes);
            }
        });
    }

    pub fn replace(self: &Arc<Self>, bytes: Vec<u8>) {
        self.change(|unwritten| (unwritten.bytes, unwritten.is_whole) = (bytes, true));
    }

    /// Writes what is unwritten, and leaves the file to the next daemon.
    pub fn close(&self) {
        self.unwritten.lock().is_closed = true;
        self.flush();
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut Unwritten)) {
        let mut unwritten = self.unwritten.lock();
        if unwritten.is_closed {
            return;
        }
        change(&mut unwritten);
        if !std::mem::replace(&mut unwritten.is_queued, true) {
            self.writer.behind.lock().push(self.clone());
            self.writer.arrived.notify_one();
        }
    }

    fn flush(&self) {
        let (mut open, mut unwritten) = (self.open.lock(), self.unwritten.lock());
        let (bytes, is_whole) =
            (std::mem::take(&mut unwritten.bytes), std::mem::take(&mut unwritten.is_whole));
        unwritten.is_queued = false;
        drop(unwritten);
        if is_whole && replace_file(&self.path, &bytes).is_ok() {
            *open = None;
        } else if !bytes.is_empty() {
            if open.is_none() {
                *open = File::options().append(true).create(true).mode(0o600).open(&self.path).ok();
            }
            let _ = open.as_mut().map(|file| file.write_all(&bytes));
        }
    }
}
