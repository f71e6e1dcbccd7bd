//! The daemon's end of a line-by-line JSON conversation over a Unix socket, and who is at the other.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use egress_system::cgroup::Cgroup;
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};

pub(crate) struct Connection {
    pub(crate) peer: Peer,
    stream: UnixStream,
    buffer: Vec<u8>,
    /// How much of `buffer` is known to hold no line end.
    searched: usize,
    /// None is closed before the connection is: see [`Threads::close`](crate::threads::Threads::close).
    descriptors: Vec<OwnedFd>,
}

/// As the kernel tells it, never as the client does.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
    pub(crate) cgroup: Cgroup,
}

impl Peer {
    pub(crate) fn of(stream: &UnixStream) -> Result<Self> {
        let credentials = stream.peer_cred()?;
        let pid = credentials.pid().context("the client has no pid")? as u32;
        Ok(Self { uid: credentials.uid(), pid, cgroup: Cgroup::of(pid)? })
    }

    /// The user behind the call: for root, whoever ran sudo.
    pub(crate) fn person(&self) -> u32 {
        let from_sudo = || {
            let environment = std::fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
            let uid =
                environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(b"SUDO_UID="))?;
            str::from_utf8(uid).ok()?.parse().ok()
        };
        if self.uid == 0 { from_sudo().unwrap_or(0) } else { self.uid }
    }
}

impl Connection {
    pub(crate) fn new(stream: UnixStream, peer: Peer) -> Self {
        Self { peer, stream, buffer: Vec::new(), searched: 0, descriptors: Vec::new() }
    }

    /// The next message, or `None` at the end. Nothing is lost if this is cancelled.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self, max_bytes: usize) -> Result<Option<T>> {
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.buffer.split_off(self.searched + end + 1);
                self.searched = 0;
                return Ok(Some(serde_json::from_slice(&std::mem::replace(&mut self.buffer, rest))?));
            }
            self.searched = self.buffer.len();
            ensure!(self.searched <= max_bytes, "the message is longer than {max_bytes} bytes");
            ensure!(self.descriptors.len() <= 1, "more than one descriptor was sent");
            let Self { stream, buffer, descriptors, .. } = self;
            match stream.async_io(Interest::READABLE, || read(stream, buffer, descriptors)).await? {
                0 if buffer.is_empty() => return Ok(None),
                0 => bail!("the client hung up in mid-message"),
                _ => {}
            }
        }
    }

    /// The descriptor that came with the last message.
    pub(crate) fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptors.pop()
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.stream.write_all(&egress_system::socket::line(message)?).await
    }

    /// Takes nothing more from the client, and says whether closing is sure to be quick: it is not once the
    /// client may have sent a descriptor, which only a byte can bring along.
    pub(crate) fn stop_reading(&self) -> bool {
        let socket = self.stream.as_raw_fd();
        self.descriptors.is_empty()
            && shutdown(socket, Shutdown::Read).is_ok()
            && recv(socket, &mut [0], MsgFlags::MSG_OOB | MsgFlags::MSG_PEEK).is_err()
            && recv(socket, &mut [0], MsgFlags::MSG_PEEK) == Ok(0)
    }
}

fn read(stream: &UnixStream, buffer: &mut Vec<u8>, descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut chunk = [0; 16 * 1024];
    let length = egress_system::socket::receive(stream, &mut chunk, descriptors)?.length;
    buffer.extend_from_slice(&chunk[..length]);
    Ok(length)
}

pub(crate) async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
