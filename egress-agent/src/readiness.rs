//! Waiting, in the runtime, for a descriptor that is never read, such as a pidfd.

use std::io;
use std::os::fd::OwnedFd;

use tokio::net::unix::pipe::Receiver;

/// The runtime's type for a pipe serves for any descriptor that can be polled, and takes no `unsafe` to make.
pub(crate) struct Readiness(Receiver);

impl Readiness {
    pub(crate) fn of(descriptor: OwnedFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(descriptor).map(Self)
    }

    /// Returns when the descriptor is readable.
    pub(crate) async fn wait(&self) -> io::Result<()> {
        self.0.readable().await
    }
}
