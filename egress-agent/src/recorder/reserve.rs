//! A file that holds room on the state disk, so that a freeze can be saved when the disk is full.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::{self, ThreadId};

use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::statvfs;

/// Enough for the largest usage file, and for the records of many freezes.
const SIZE: u64 = 2 << 20;
const BLOCK: u64 = 4096;

pub(super) struct Reserve {
    state_dir: PathBuf,
    /// Whether the disk had no room for all of it at the last try.
    short: bool,
    /// The threads that are writing in its room now.
    borrowers: Vec<ThreadId>,
}

impl Reserve {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned(), short: false, borrowers: Vec::new() }
    }

    /// Gives the room to the disk, for the calling thread to use until [`Reserve::take_back`].
    pub(super) fn lend(&mut self) {
        self.borrowers.push(thread::current().id());
        // Removing the file frees an inode too, which the draft of a usage file needs.
        let _ = fs::remove_file(self.path());
    }

    pub(super) fn take_back(&mut self) {
        if let Some(index) = self.borrowers.iter().position(|id| *id == thread::current().id()) {
            self.borrowers.swap_remove(index);
        }
        self.refill();
    }

    pub(super) fn is_lent_to_this_thread(&self) -> bool {
        !self.borrowers.is_empty() && self.borrowers.contains(&thread::current().id())
    }

    /// Fails if an ordinary record would be written in room that belongs to the reserve.
    pub(super) fn check_spare_room(&mut self) -> io::Result<()> {
        let is_full = if self.borrowers.is_empty() {
            if self.short {
                self.refill();
            }
            self.short
        } else {
            let disk = statvfs(&self.state_dir)?;
            disk.blocks_available().saturating_mul(disk.fragment_size()) < SIZE
        };
        if is_full { Err(io::Error::from_raw_os_error(libc::ENOSPC)) } else { Ok(()) }
    }

    /// Takes as much of the room as the disk has, unless it is lent.
    pub(super) fn refill(&mut self) {
        if self.borrowers.is_empty() {
            self.short = self.allocate().is_err_and(|error| is_no_room(&error));
        }
    }

    fn allocate(&self) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(self.path())?;
        // A copy of the state directory may have made the file sparse.
        let found = file.metadata()?;
        let mut held = found.len().min(found.blocks() * 512);
        let mut step = SIZE;
        while held < SIZE {
            step = step.min(SIZE - held);
            match posix_fallocate(&file, held as i64, step as i64) {
                Ok(()) => held += step,
                Err(error) if step <= BLOCK => return Err(error.into()),
                Err(_) => step = (step / 2).next_multiple_of(BLOCK),
            }
        }
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.state_dir.join("reserve")
    }
}

pub(super) fn is_no_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
