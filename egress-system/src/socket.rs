//! The Unix sockets between the programs, which carry one JSON value a line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The blocking end of a conversation.
pub struct Client(BufReader<UnixStream>);

impl Client {
    pub fn connect(path: &Path) -> io::Result<Self> {
        by_short_name(path, |path| UnixStream::connect(path)).map(Self::from)
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all(&line(message)?)
    }

    /// For a message so short that one call sends all of it.
    pub fn send_with(&mut self, message: &impl Serialize, descriptor: BorrowedFd) -> io::Result<()> {
        let (line, rights) = (line(message)?, [descriptor.as_raw_fd()]);
        let socket = self.as_fd().as_raw_fd();
        sendmsg::<()>(
            socket,
            &[IoSlice::new(&line)],
            &[ControlMessage::ScmRights(&rights)],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    /// Fails with `InvalidData` for a message of a kind that this release does not know.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        if line.last() != Some(&b'\n') {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other end hung up"));
        }
        serde_json::from_slice(&line).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<T> {
        self.send(message)?;
        self.receive()
    }

    /// Whether a message has been read already, so that waiting on the descriptor would miss it.
    pub fn has_buffered(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    pub fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }
}

impl From<UnixStream> for Client {
    fn from(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

/// Listens at `path`, in place of a dead daemon's socket. Anyone who can reach it may connect; what they
/// may do is decided by who the kernel says they are.
pub fn listen(path: &Path) -> Result<UnixListener> {
    let bind = || {
        crate::files::remove_file(path)?;
        let listener = by_short_name(path, |path| UnixListener::bind(path))?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        io::Result::Ok(listener)
    };
    bind().with_context(|| format!("listening at {}", path.display()))
}

/// A message as it is sent.
pub fn line(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Calls `act` with a name for the socket at `path` that fits a socket address, however deep it lies.
pub fn by_short_name<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() >= 100 => {
            let folder = File::options().read(true).custom_flags(libc::O_PATH).open(parent)?;
            act(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}
