//! The Unix sockets between the programs, which carry one JSON value a line.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrLike, UnixAddr, UnixCredentials, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;

/// The blocking end of a conversation.
pub struct Client(BufReader<UnixStream>);

impl Client {
    pub fn connect(path: &Path) -> io::Result<Self> {
        by_short_name(path, |path| UnixStream::connect(path)).map(Self::from)
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all(&line(message)?)
    }

    pub fn send_with(&mut self, message: &impl Serialize, descriptor: BorrowedFd) -> io::Result<()> {
        send_all(self.stream(), &line(message)?, &[descriptor])
    }

    /// Asks, and also returns the descriptors that come with the answer. Nothing else may be on its way.
    pub fn ask_with<T: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
        descriptor: BorrowedFd,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.send_with(message, descriptor)?;
        let (mut first, mut descriptors) = ([0], Vec::new());
        let length = receive(&*self, &mut first, &mut descriptors)?.length;
        Ok((self.receive_after(first[..length].into())?, descriptors))
    }

    /// Fails with `InvalidData` for a message of a kind that this release does not know.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_after(Vec::new())
    }

    fn receive_after<T: DeserializeOwned>(&mut self, mut line: Vec<u8>) -> io::Result<T> {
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

/// What [`receive`] has read.
pub struct Received {
    pub length: usize,
    /// The name of the sender's socket, if it has one.
    pub sender: Option<UnixAddr>,
    /// The sender's process, if the receiving socket has `SO_PASSCRED`.
    pub pid: Option<u32>,
}

/// Reads once from a Unix socket, and adds the descriptors that came with the bytes to `descriptors`.
pub fn receive(socket: impl AsFd, buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<Received> {
    // Room for as many as one message can carry: those that a shorter buffer cut off could not be closed.
    let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS], UnixCredentials);
    let mut slices = [IoSliceMut::new(buffer)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<UnixAddr>(socket.as_fd().as_raw_fd(), &mut slices, Some(&mut space), flags)?;
    let mut pid = None;
    for control in message.cmsgs()? {
        match control {
            ControlMessageOwned::ScmRights(rights) => {
                // SAFETY: the kernel has just opened these for this call, and each is seen once.
                descriptors.extend(rights.into_iter().map(|right| unsafe { OwnedFd::from_raw_fd(right) }));
            }
            ControlMessageOwned::ScmCredentials(sender) => pid = Some(sender.pid() as u32),
            _ => {}
        }
    }
    // The address of a sender without a name holds no more than its family.
    let sender = message.address.filter(|name| name.len() as usize > size_of::<libc::sa_family_t>());
    Ok(Received { length: message.bytes, sender, pid })
}

/// Writes all of `bytes` to a blocking socket. The descriptors go with the first of them.
pub fn send_all(mut socket: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&numbers)];
    let rights = if numbers.is_empty() { &[][..] } else { &rights };
    let sent =
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], rights, MsgFlags::MSG_NOSIGNAL, None)?;
    socket.write_all(&bytes[sent..])
}

/// The descriptors that systemd has passed to this process, with their names.
///
/// # Safety
/// It may be called only once.
pub unsafe fn from_systemd() -> io::Result<Vec<(OwnedFd, String)>> {
    // SAFETY: systemd has left these open for this process, and nothing else in it owns them.
    let own = |(number, name)| (unsafe { OwnedFd::from_raw_fd(number) }, name);
    Ok(sd_notify::listen_fds_with_names()?.map(own).collect())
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
