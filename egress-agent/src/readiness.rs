//! Waiting, in the runtime, for a descriptor that is never read: a pidfd, or the kernel's ring of events.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use tokio::net::unix::pipe::Receiver;

/// The runtime's type for a pipe serves for any descriptor that can be polled, and takes no `unsafe` to make.
pub(crate) struct Readiness(Receiver);

impl Readiness {
    pub(crate) fn of(descriptor: OwnedFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(descriptor).map(Self)
    }

    /// Returns when the descriptor has become readable since the last call.
    pub(crate) async fn changed(&self) -> io::Result<()> {
        self.0.readable().await?;
        // Reporting that it would block is how the runtime is told to wait for the next change.
        let _ = self.0.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
