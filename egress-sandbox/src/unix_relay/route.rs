//! The way to the server behind one listed Unix socket.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use egress_system::held::Held;
use parking_lot::Mutex;
use socket2::{SockAddr, Socket};
use tokio::io::Interest;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::message::End;

/// The server behind one rule, and what the tasks that carry traffic to it share.
pub(super) struct Route {
    /// The rule's place in [`egress_proto::Plan::unix_sockets`].
    pub(super) index: usize,
    pub(super) path: PathBuf,
    /// Whether the command could put another server's socket at `path`. Then only `pinned` is connected to.
    pub(super) is_within_reach: bool,
    /// Whether the command sees something else than the real folder, and so cannot. A new socket is then followed.
    pub(super) is_covered: bool,
    pub(super) pinned: Mutex<Option<File>>,
    pub(super) daemon: PathBuf,
    pub(super) ended: CancellationToken,
    pub(super) tasks: TaskTracker,
}

impl Route {
    pub(super) fn connect(&self, socket: &Socket) -> io::Result<()> {
        if !self.is_within_reach {
            return socket.connect(&SockAddr::unix(&self.path)?);
        }
        let mut pinned = self.pinned.lock();
        let has_gone =
            pinned.as_ref().is_none_or(|server| server.metadata().is_ok_and(|found| found.nlink() == 0));
        if self.is_covered && has_gone {
            *pinned = pin(&Held::real(&self.path)?.path());
        }
        let server = pinned.as_ref().ok_or(io::ErrorKind::ConnectionRefused)?;
        socket.connect(&SockAddr::unix(format!("/proc/self/fd/{}", server.as_raw_fd()))?)
    }

    /// Pins the socket that is at `path` now, if it is the one that the sandbox saw there. No mask hid that
    /// one, so the command gains nothing by having put it there.
    pub(super) fn pin_successor(&self, seen: &File) {
        let id = |file: &File| file.metadata().ok().map(|found| (found.dev(), found.ino()));
        if let Some(socket) = pin(&self.path).filter(|socket| id(socket) == id(seen)) {
            *self.pinned.lock() = Some(socket);
        }
    }

    /// The next connection or datagram. After the sandbox's end, only one that was waiting already.
    pub(super) async fn next<T>(&self, proxy: &End, take: impl Fn() -> io::Result<T>) -> Option<T> {
        loop {
            match self.ended.run_until_cancelled(proxy.when_ready(Interest::READABLE, &take)).await {
                Some(Ok(taken)) => return Some(taken),
                // Out of descriptors, most likely.
                Some(Err(_)) => tokio::time::sleep(Duration::from_millis(50)).await,
                None => return take().ok(),
            }
        }
    }
}

/// Holds the socket at `path`, whatever takes its name later.
pub(super) fn pin(path: &Path) -> Option<File> {
    let file = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    file.metadata().ok()?.file_type().is_socket().then_some(file)
}
