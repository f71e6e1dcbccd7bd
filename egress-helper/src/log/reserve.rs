//! A file that holds room on the state disk, so that a freeze, and records that are owed, can be saved when it is full.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::posix_fallocate;

/// Enough for the largest usage file, and for thousands of records.
const SIZE: u64 = 2 << 20;
const BLOCK: u64 = 4096;

pub(super) struct Reserve {
    state_dir: PathBuf,
    /// How many writers are using its room now.
    borrowers: usize,
}

impl Reserve {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned(), borrowers: 0 }
    }

    /// Gives the room to the disk until [`Reserve::take_back`].
    pub(super) fn lend(&mut self) {
        self.borrowers += 1;
        // Removing the file frees an inode too, which the draft of a usage file needs.
        let _ = fs::remove_file(self.path());
    }

    pub(super) fn take_back(&mut self) -> io::Result<()> {
        self.borrowers -= 1;
        self.refill()
    }

    /// Takes as much of the room as the disk has, and fails if that is not all of it.
    pub(super) fn refill(&mut self) -> io::Result<()> {
        if self.borrowers > 0 {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        self.allocate().or_else(|error| if is_no_room(&error) { Err(error) } else { Ok(()) })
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
