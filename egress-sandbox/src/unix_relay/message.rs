//! Bytes and the descriptors that travel with them, in and out of a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use egress_system::socket::{Received, receive};
use nix::sys::socket::{ControlMessage, MsgFlags, UnixAddr, recvmsg, sendmsg};
use nix::sys::stat::fstat;
use socket2::{SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::UnixStream;

/// The most that is read from a stream at once. A packet is read whole; the kernel bounds its size.
const STREAM_STEP: usize = 64 << 10;
/// Room for a packet as large as any sender may make it. The kernel lowers this to its own limit.
const PACKET_BUFFER: usize = 8 << 20;
/// How much of a sparse file's holes is counted. An empty file can claim a size that overflows any counter.
const MAX_HOLES: u64 = 1 << 30;

#[derive(Default)]
pub(crate) struct Message {
    pub(crate) bytes: Vec<u8>,
    pub(crate) descriptors: Vec<OwnedFd>,
    /// Which of the bytes the descriptors were sent with. D-Bus, for one, refuses them with an earlier message.
    descriptors_at: usize,
    /// The name of a datagram's sender, if it has one, and its process.
    pub(super) sender: Option<UnixAddr>,
    pub(super) pid: Option<u32>,
}

/// A Unix socket of any kind, in the relay's runtime.
pub(super) struct End {
    socket: UnixStream,
    pub(super) kind: Type,
}

impl Message {
    pub(crate) fn receive(socket: BorrowedFd, kind: Type) -> io::Result<Self> {
        let mut message = Self::default();
        if kind != Type::STREAM {
            let (length, _) = peek(socket, &mut [], MsgFlags::MSG_TRUNC)?;
            return message.append(socket, length).map(|_| message);
        }
        let (length, has_descriptors) = peek(socket, &mut [0; STREAM_STEP], MsgFlags::empty())?;
        // A read joins earlier bytes to those that descriptors were sent with, and the kernel does not say where.
        while has_descriptors && message.descriptors.is_empty() && message.bytes.len() < length {
            message.descriptors_at = message.bytes.len();
            if message.append(socket, 1)? == 0 {
                return Ok(message);
            }
        }
        if message.bytes.len() < length {
            message.append(socket, length - message.bytes.len())?;
        }
        Ok(message)
    }

    /// Sends what follows the first `sent` bytes, and returns how many more went.
    pub(crate) fn send(&self, socket: BorrowedFd, sent: usize, to: Option<&UnixAddr>) -> io::Result<usize> {
        let rights: Vec<_> = self.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let control =
            (sent == self.descriptors_at && !rights.is_empty()).then_some(ControlMessage::ScmRights(&rights));
        let end = if sent < self.descriptors_at { self.descriptors_at } else { self.bytes.len() };
        let slices = [IoSlice::new(&self.bytes[sent..end])];
        Ok(sendmsg(socket.as_raw_fd(), &slices, control.as_slice(), MsgFlags::MSG_NOSIGNAL, to)?)
    }

    /// What it counts for: its bytes, and those of the regular files that it passes, among them files in memory.
    pub(super) fn size(&self) -> u64 {
        let files = self.descriptors.iter().filter_map(|descriptor| fstat(descriptor).ok());
        let sizes = files.filter(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG).map(|file| {
            let stored = (file.st_blocks as u64).saturating_mul(512);
            (file.st_size as u64).min(stored.saturating_add(MAX_HOLES))
        });
        sizes.fold(self.bytes.len() as u64, u64::saturating_add)
    }

    /// Reads up to `most` more bytes, and returns how many there were.
    fn append(&mut self, socket: BorrowedFd, most: usize) -> io::Result<usize> {
        let start = self.bytes.len();
        self.bytes.resize(start + most, 0);
        let Received { length, sender, pid } =
            receive(socket, &mut self.bytes[start..], &mut self.descriptors)?;
        self.sender = sender;
        self.pid = pid.or(self.pid);
        self.bytes.truncate(start + length);
        Ok(length)
    }
}

impl End {
    pub(super) fn new(socket: Socket, kind: Type) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        if kind != Type::STREAM {
            socket.set_send_buffer_size(PACKET_BUFFER)?;
        }
        Ok(Self { socket: UnixStream::from_std(socket.into())?, kind })
    }

    pub(super) fn socket(&self) -> SockRef<'_> {
        SockRef::from(&self.socket)
    }

    pub(super) async fn when_ready<T>(
        &self,
        interest: Interest,
        act: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        self.socket.async_io(interest, act).await
    }

    pub(super) async fn receive(&self) -> io::Result<Message> {
        self.when_ready(Interest::READABLE, || Message::receive(self.as_fd(), self.kind)).await
    }

    pub(super) async fn send(&self, message: &Message) -> io::Result<()> {
        let mut sent = 0;
        loop {
            sent += self.when_ready(Interest::WRITABLE, || message.send(self.as_fd(), sent, None)).await?;
            if sent == message.bytes.len() {
                return Ok(());
            }
        }
    }
}

impl AsFd for End {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// How much a read would return, and whether descriptors are waiting.
fn peek(socket: BorrowedFd, buffer: &mut [u8], flags: MsgFlags) -> io::Result<(usize, bool)> {
    let mut slices = [IoSliceMut::new(buffer)];
    let seen = recvmsg::<()>(socket.as_raw_fd(), &mut slices, None, MsgFlags::MSG_PEEK | flags)?;
    // With no room for them, descriptors show as truncated control data.
    Ok((seen.bytes, seen.flags.contains(MsgFlags::MSG_CTRUNC)))
}
