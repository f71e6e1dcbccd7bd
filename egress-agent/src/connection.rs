//! The daemon's end of a line-by-line JSON conversation over a Unix socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};

pub(crate) struct Connection {
    stream: UnixStream,
    buffer: Vec<u8>,
    /// How much of `buffer` is known to hold no line end.
    searched: usize,
    /// None is closed before the connection is: see [`Threads::close`](crate::threads::Threads::close).
    descriptors: Vec<OwnedFd>,
}

impl Connection {
    /// `read` is what the last daemon had read of the next message.
    pub(crate) fn new(stream: UnixStream, read: Vec<u8>) -> Self {
        Self { stream, buffer: read, searched: 0, descriptors: Vec::new() }
    }

    pub(crate) fn of(socket: OwnedFd, read: Vec<u8>) -> io::Result<Self> {
        let stream = std::os::unix::net::UnixStream::from(socket);
        stream.set_nonblocking(true)?;
        Ok(Self::new(UnixStream::from_std(stream)?, read))
    }

    /// The socket and what has been read of it, for [`Connection::of`] in the next daemon.
    pub(crate) fn hand_over(&self) -> io::Result<(OwnedFd, Vec<u8>)> {
        Ok((self.stream.as_fd().try_clone_to_owned()?, self.buffer.clone()))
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
