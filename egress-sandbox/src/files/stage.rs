//! A file system in the sandbox's mount namespace that lies outside its root. Layers and covers are copied from there.
//!
//! It also holds the pins. The kernel refuses to rename or remove a mount point, but only one of the caller's own
//! namespace, and a command that makes a namespace can unmount all that is below its root. What is mounted outside its
//! root is copied into that namespace too, and cannot be reached to be unmounted.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use egress_files::{Access, Places};
use egress_system::held::Held;
use egress_system::mount::{attach, copy_alone, copy_tree, create};
use rustix::fs::{Mode, OFlags, fchmod, mkdirat, openat, symlinkat};

use super::cover::{Cover, git_copies};
use crate::sys;

pub(super) const GIT: &str = "git";

pub(super) struct Stage {
    folder: Held,
    /// The last name that this process has tried.
    last: Cell<usize>,
}

impl Stage {
    pub(super) fn make(on: &Held) -> io::Result<Self> {
        let folder = create("tmpfs", &[("mode", "755")])?;
        attach(&folder, on)?;
        Ok(Self { folder, last: Cell::new(0) })
    }

    pub(super) fn below(&self, name: &str) -> io::Result<Held> {
        self.folder.below(name)
    }

    /// Attaches a mount here, which makes it one that can be copied.
    pub(super) fn hold(&self, mount: &Held) -> io::Result<()> {
        attach(mount, self.new_folder()?)
    }

    pub(super) fn hold_as(&self, name: &str, mount: &Held) -> io::Result<()> {
        mkdirat(&self.folder, name, Mode::RWXU)?;
        attach(mount, self.below(name)?)
    }

    /// Returns what now shows at `target`, by a way on which it can still be written.
    pub(super) fn cover(&self, target: &Held, cover: &Cover) -> io::Result<Option<Held>> {
        let source = match cover {
            Cover::ReadOnly => None,
            Cover::Empty(_) if target.is_dir() => Some(self.new_folder()?),
            Cover::Empty(text) => Some(self.new_file(text)?),
            Cover::GitCopy(index) => {
                let copy = git_copies().join(format!("{index}/config"));
                Some(self.new_entry(|name| Ok(symlinkat(&copy, &self.folder, name)?))?)
            }
        };
        let mount = source.as_ref().map_or_else(|| copy_tree(target), copy_alone)?;
        sys::lock_down(&mount)?;
        attach(mount, target).map(|()| source)
    }

    /// Keeps each of `paths`, and every folder above it that the command could rename, where it is.
    ///
    /// Mounting on those folders where they stand would make honest renames across them fail, so it is done in a copy
    /// of the tree from `top`.
    pub(super) fn pin(&self, root: &Held, top: &Path, paths: &[PathBuf], places: &Places) -> io::Result<()> {
        let can_move =
            |path: &&Path| matches!(places.around(path).1.access, Access::Writable | Access::Layered);
        let movable = paths.iter().flat_map(|path| path.ancestors()).filter(can_move);
        let pins = BTreeSet::from_iter(
            movable.filter_map(|path| path.strip_prefix(top).ok()).filter(|path| path.file_name().is_some()),
        );
        if pins.is_empty() {
            return Ok(());
        }
        let (copy, folder, file) = (copy_tree(root.below(top)?)?, self.new_folder()?, self.new_file("")?);
        self.hold(&copy)?;
        // Deepest first, as each hides what is below it.
        for target in pins.into_iter().rev().filter_map(|path| copy.below(path).ok()) {
            attach(copy_alone(if target.is_dir() { &folder } else { &file })?, &target)?;
        }
        Ok(())
    }

    fn new_folder(&self) -> io::Result<Held> {
        self.new_entry(|name| Ok(mkdirat(&self.folder, name, Mode::from(0o755))?))
    }

    fn new_file(&self, text: &str) -> io::Result<Held> {
        self.new_entry(|name| {
            let file = openat(
                &self.folder,
                name,
                OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::RUSR,
            )?;
            fchmod(&file, Mode::from(0o600))?;
            File::from(file).write_all(text.as_bytes())
        })
    }

    fn new_entry(&self, make: impl Fn(&str) -> io::Result<()>) -> io::Result<Held> {
        loop {
            self.last.set(self.last.get() + 1);
            let name = self.last.get().to_string();
            match make(&name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.and_then(|()| self.below(&name)),
            }
        }
    }
}

impl From<OwnedFd> for Stage {
    fn from(folder: OwnedFd) -> Self {
        Self { folder: folder.into(), last: Cell::new(0) }
    }
}

impl AsFd for Stage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}
