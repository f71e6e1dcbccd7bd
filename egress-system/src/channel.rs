//! Messages with descriptors between the helper and a daemon: a length, and then that much JSON.
//!
//! The two share one [`Door`]. Each call passes a [`Channel`] of its own through it, so no call waits for another.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::socket;

/// Room for the largest policy, escaped, with its Rego files.
const MAX_MESSAGE: u32 = 64 << 20;
/// The kernel takes this memory only as messages are sent.
const MAILBOX_BYTES: usize = 512 << 20;

pub struct Channel(UnixStream);

pub struct Door(UnixStream);

impl Channel {
    /// A writing end that never has to wait, and a reading end. Descriptors in between stay open with no process
    /// to hold them, so the reader can be one that starts after the writer has gone. Only root can make one.
    pub fn mailbox() -> io::Result<(Self, Self)> {
        let (writer, reader) = UnixStream::pair()?;
        setsockopt(&writer, sockopt::SndBufForce, &MAILBOX_BYTES)?;
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        Ok((Self(writer), Self(reader)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        let length = u32::try_from(frame.len() - 4).ok().filter(|length| *length <= MAX_MESSAGE);
        frame[..4].copy_from_slice(&length.ok_or(ErrorKind::InvalidInput)?.to_le_bytes());
        socket::send_all(&self.0, &frame, descriptors)
    }

    /// Waits for the next message, and returns its length if that much of it has arrived.
    pub fn next_length(&self) -> io::Result<Option<u32>> {
        let mut length = [0; 4];
        let seen = recv(self.0.as_raw_fd(), &mut length, MsgFlags::MSG_PEEK)?;
        Ok((seen == length.len()).then(|| u32::from_le_bytes(length)))
    }

    /// Fails with `InvalidData` for a message that this release does not know. The next can still be read.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut length, mut descriptors) = ([0; 4], Vec::new());
        let read = socket::receive(&self.0, &mut length, &mut descriptors)?.length;
        (&self.0).read_exact(&mut length[read..])?;
        let length = Some(u32::from_le_bytes(length)).filter(|length| *length <= MAX_MESSAGE);
        let length = length.ok_or(ErrorKind::InvalidInput)?;
        let mut message = Vec::with_capacity(length.min(64 << 10) as usize);
        (&self.0).take(length.into()).read_to_end(&mut message)?;
        let message = serde_json::from_slice(&message);
        Ok((message.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?, descriptors))
    }

    /// Ends a call. If the caller has gone, there is nobody to tell.
    pub fn reply<T: Serialize>(&self, outcome: anyhow::Result<T>, descriptors: &[BorrowedFd]) {
        let _ = self.send(&outcome.map_err(|error| format!("{error:#}")), descriptors);
    }

    /// What [`Channel::reply`] has sent. The inner error is the other side's own.
    pub fn outcome<T: DeserializeOwned>(&self) -> io::Result<Result<(T, Vec<OwnedFd>), String>> {
        let (outcome, descriptors): (Result<T, String>, _) = self.receive()?;
        Ok(outcome.map(|value| (value, descriptors)))
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout))?;
        self.0.set_write_timeout(Some(timeout))
    }
}

impl Door {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn call(&self) -> io::Result<Channel> {
        let (own, theirs) = UnixStream::pair()?;
        socket::send_all(&self.0, &[0], &[theirs.as_fd()])?;
        Ok(Channel(own))
    }

    /// The next call, or `None` once the other side is gone.
    pub fn accept(&self) -> Option<Channel> {
        loop {
            let mut descriptors = Vec::new();
            match socket::receive(&self.0, &mut [0], &mut descriptors) {
                Ok(received) if received.length == 0 => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                // For want of descriptors this call is lost, and its caller sees that.
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
                Ok(_) => {}
            }
            if let Some(call) = descriptors.pop() {
                return Some(call.into());
            }
        }
    }
}

macro_rules! descriptor {
    ($($type:ty),*) => {$(
        impl From<OwnedFd> for $type {
            fn from(descriptor: OwnedFd) -> Self {
                Self(descriptor.into())
            }
        }

        impl AsFd for $type {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }
    )*};
}
descriptor!(Channel, Door);
