//! The mounts that protect or hide one path.

use std::path::PathBuf;

use crate::mount_ops::SCRATCH;

#[derive(Clone)]
pub(super) enum Cover {
    ReadOnly,
    /// An empty folder, or a file with this text.
    Empty(String),
    /// A link to the copy with this index. Git follows it, and replaces the file at its end.
    GitCopy(usize),
}

/// Where the sandbox has its copies of git configurations.
pub(super) fn git_copies() -> PathBuf {
    PathBuf::from(SCRATCH).join("git")
}
