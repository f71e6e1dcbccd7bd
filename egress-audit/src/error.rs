//! Why the log could not be opened or read. A broken chain is a finding, not one of these.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {step} {}: {cause}", path.display())]
    Io { step: &'static str, path: PathBuf, cause: io::Error },
    #[error("another daemon is writing the audit log in {}", .0.display())]
    Locked(PathBuf),
    #[error("there is no audit log in {}; --state-dir picks the instance", .0.display())]
    NoLog(PathBuf),
    #[error("{} is not a public key: expected 64 hex digits, as in audit/key.pub", .0.display())]
    PublicKey(PathBuf),
    #[error("{0:?} is not a host: expected a name, a pattern such as *.example.com, or an address")]
    Host(String),
    #[error("{} has no record at byte {offset}; `egress audit verify` says more", path.display())]
    Unreadable { path: PathBuf, offset: u64 },
}

impl Error {
    /// For `map_err`: names the step and the path of a failed system call.
    pub(crate) fn at(step: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { step, path: path.to_owned(), cause }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        match &error {
            Error::Io { cause, .. } => io::Error::new(cause.kind(), error),
            _ => io::Error::other(error),
        }
    }
}

/// For readers that pass over a line that is no record, and leave it to `verify` to report.
pub(crate) fn is_readable<T>(item: &Result<T, Error>) -> bool {
    !matches!(item, Err(Error::Unreadable { .. }))
}
