//! A sandbox's user and mount namespaces, for a child of the wrapper that mounts in them while the command runs.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sched::{CloneFlags, setns};

use crate::identity::Identity;

pub(crate) struct Namespaces {
    pub(crate) user: OwnedFd,
    pub(crate) mount: OwnedFd,
}

impl Namespaces {
    /// Init's. Nobody else may open them once it has shielded itself.
    pub(crate) fn own() -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/self/ns/{name}")).map(OwnedFd::from);
        Ok(Self { user: open("user")?, mount: open("mnt")? })
    }

    /// Takes them from the end of what init has sent.
    pub(crate) fn pop(descriptors: &mut Vec<OwnedFd>) -> Option<Self> {
        let mount = descriptors.pop()?;
        Some(Self { user: descriptors.pop()?, mount })
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.user.as_fd(), self.mount.as_fd()]
    }

    pub(crate) fn enter(&self, identity: &Identity) -> nix::Result<()> {
        if !identity.from_root {
            setns(&self.user, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(&self.mount, CloneFlags::CLONE_NEWNS)
    }
}
