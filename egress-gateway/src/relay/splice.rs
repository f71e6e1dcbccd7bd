//! Moves bytes between two sockets, unchanged. A small message takes one read and one write; a stream
//! that fills the buffer is spliced and never enters this process. An idle flow holds no buffer and no pipe.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::pin::pin;
use std::time::Duration;

use egress_session::Flow;
use nix::fcntl::{SpliceFFlags, splice};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::task::coop::consume_budget;

use super::pipes::Pipe;
use crate::context::Gateway;

/// Below this a copy costs less than the extra system calls of a splice.
const BUFFER_BYTES: usize = 64 << 10;
/// Longer steps are slower, and under a byte limit each is paid for whole or not at all.
const SPLICE_STEP: u64 = 64 << 10;
const LAST_ANSWER: Duration = Duration::from_millis(100);

thread_local!(static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER_BYTES].into()));

/// The two sockets of a flow. Its futures can be dropped at any wait, and no byte is lost or counted twice.
pub(crate) struct Ends<'a> {
    pub(crate) gateway: &'a Gateway,
    pub(crate) flow: &'a Flow,
    /// The sandbox's side.
    pub(crate) inside: &'a TcpStream,
    pub(crate) outside: &'a TcpStream,
    /// Where a dropped future leaves what it had counted and not written, for each [`Way`].
    pub(crate) unwritten: [Mutex<Vec<u8>>; 2],
}

/// What is left to write of something that has been counted.
struct Unwritten<'a> {
    left_in: &'a Mutex<Vec<u8>>,
    bytes: &'a [u8],
}

/// A pipe with bytes in it that have been counted.
struct Piped<'a> {
    left_in: &'a Mutex<Vec<u8>>,
    pipe: &'a Pipe,
    held: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Out,
    In,
}

/// Makes closing the socket send a reset.
pub(crate) fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

impl Ends<'_> {
    /// Also passes a half-close on. `first` is what was read from the inside already.
    pub(crate) async fn carry(&self, first: &mut Vec<u8>) -> io::Result<()> {
        let out = async {
            self.flush(Way::Out).await?;
            self.send(Way::Out, &std::mem::take(first)).await?;
            self.pump_to_the_end(Way::Out).await
        };
        let back = async {
            self.flush(Way::In).await?;
            self.pump_to_the_end(Way::In).await
        };
        self.both(out, back).await
    }

    /// Waits for both directions, but not for an answer that nobody is left to read.
    pub(crate) async fn both(
        &self,
        out: impl Future<Output = io::Result<()>>,
        back: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let (mut out, mut back) = (pin!(out), pin!(back));
        tokio::select! {
            biased;
            sent = &mut out => {
                // A server that refuses an upload answers and closes, and that answer still has to arrive.
                if sent.as_ref().is_err_and(|error| error.kind() != ErrorKind::Other) {
                    let _ = tokio::time::timeout(LAST_ANSWER, &mut back).await;
                }
                sent?;
                tokio::select! {
                    biased;
                    answered = back => answered,
                    // Keep-alives find a client that has gone, when its server never closes.
                    _ = self.inside.ready(Interest::ERROR) => Ok(()),
                    () = self.gateway.ending.cancelled() => Ok(()),
                }
            }
            answered = &mut back => match answered {
                // The sandbox's side has closed, and what it sent before that still has to leave.
                Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
                _ => out.await,
            },
        }
    }

    async fn pump_to_the_end(&self, way: Way) -> io::Result<()> {
        self.pump(way, &mut { u64::MAX }).await?;
        self.shut(way);
        Ok(())
    }

    pub(crate) fn shut(&self, way: Way) {
        // The other side may have gone already.
        let _ = SockRef::from(self.sockets(way).1).shutdown(Shutdown::Write);
    }

    pub(crate) async fn send(&self, way: Way, bytes: &[u8]) -> io::Result<()> {
        self.count(way, bytes.len())?;
        self.write_all(way, bytes).await
    }

    /// Writes what the last daemon had counted. It comes before anything else that way.
    pub(crate) async fn flush(&self, way: Way) -> io::Result<()> {
        let bytes = std::mem::take(&mut *self.unwritten[way as usize].lock());
        self.write_all(way, &bytes).await
    }

    /// Appends what has arrived to `buffer`, and returns how much that was; zero at the end.
    pub(crate) async fn receive(&self, way: Way, buffer: &mut Vec<u8>) -> io::Result<usize> {
        read(self.sockets(way).0, BUFFER_BYTES, |bytes| buffer.write_all(bytes)).await
    }

    /// Moves `left` bytes, counting that down, and says whether there were that many.
    pub(crate) async fn pump(&self, way: Way, left: &mut u64) -> io::Result<bool> {
        let (from, to) = self.sockets(way);
        while *left > 0 {
            let mut unwritten = Vec::new();
            let pass_on = |bytes: &[u8]| {
                self.count(way, bytes.len())?;
                let written = to
                    .try_write(bytes)
                    .or_else(|error| if would_block(&error) { Ok(0) } else { Err(error) })?;
                unwritten.write_all(&bytes[written..])
            };
            let length = read(from, (*left).min(BUFFER_BYTES as u64) as usize, pass_on).await?;
            if length == 0 {
                return Ok(false);
            }
            *left -= length as u64;
            self.write_all(way, &unwritten).await?;
            if length == BUFFER_BYTES
                && let Some(pipe) = self.gateway.shared.pipes.take()
            {
                self.splice(way, pipe, left).await?;
            }
        }
        Ok(true)
    }

    /// Moves what is waiting. Telling the end of the stream from a pause is left to the next read.
    async fn splice(&self, way: Way, pipe: Pipe, left: &mut u64) -> io::Result<()> {
        let (from, to) = self.sockets(way);
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK | SpliceFFlags::SPLICE_F_MOVE;
        while *left > 0 {
            let step = (*left).min(SPLICE_STEP) as usize;
            let held = match splice(from, None, &pipe.inlet, None, step, flags) {
                Ok(0) | Err(nix::Error::EAGAIN) => break,
                held => held?,
            };
            self.count(way, held)?;
            *left -= held as u64;
            let mut piped = Piped { left_in: &self.unwritten[way as usize], pipe: &pipe, held };
            while piped.held > 0 {
                let pass_on = || Ok(splice(&pipe.outlet, None, to, None, piped.held, flags)?);
                piped.held -= to.async_io(Interest::WRITABLE, pass_on).await?;
            }
            if held < BUFFER_BYTES {
                break;
            }
            // A fast stream must not keep a worker to itself.
            tokio::task::yield_now().await;
        }
        self.gateway.shared.pipes.give_back(pipe);
        Ok(())
    }

    async fn write_all(&self, way: Way, bytes: &[u8]) -> io::Result<()> {
        let (to, mut rest) =
            (self.sockets(way).1, Unwritten { left_in: &self.unwritten[way as usize], bytes });
        while !rest.bytes.is_empty() {
            let write = || SockRef::from(to).send_with_flags(rest.bytes, libc::MSG_NOSIGNAL);
            let written = to.async_io(Interest::WRITABLE, write).await?;
            rest.bytes = &rest.bytes[written..];
        }
        Ok(())
    }

    fn count(&self, way: Way, bytes: usize) -> io::Result<()> {
        match way {
            Way::Out => self.flow.spend(bytes as u64).map_err(|reason| io::Error::other(reason.to_string())),
            Way::In => {
                self.flow.received(bytes as u64);
                Ok(())
            }
        }
    }

    fn sockets(&self, way: Way) -> (&TcpStream, &TcpStream) {
        if way == Way::Out { (self.inside, self.outside) } else { (self.outside, self.inside) }
    }
}

impl Drop for Unwritten<'_> {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            *self.left_in.lock() = self.bytes.into();
        }
    }
}

impl Drop for Piped<'_> {
    fn drop(&mut self) {
        if self.held > 0 {
            let mut bytes = vec![0; self.held];
            // One read empties a pipe.
            let length = nix::unistd::read(&self.pipe.outlet, &mut bytes).unwrap_or(0);
            bytes.truncate(length);
            *self.left_in.lock() = bytes;
        }
    }
}

/// Hands what has arrived to `take`, and returns its length.
async fn read(
    from: &TcpStream,
    most: usize,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<usize> {
    loop {
        consume_budget().await;
        from.readable().await?;
        let mut outcome = None;
        let _ = from.try_io(Interest::READABLE, || {
            BUFFER.with_borrow_mut(|buffer| {
                let length = match (&*SockRef::from(from)).read(&mut buffer[..most]) {
                    Err(error) if would_block(&error) => return Err(error),
                    length => length,
                };
                let emptied = length.as_ref().is_ok_and(|length| (1..most).contains(length));
                outcome = Some(length.and_then(|length| {
                    if length == 0 { Ok(0) } else { take(&buffer[..length]).map(|()| length) }
                }));
                // Saying that it would block saves the read that would find that out.
                if emptied { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
            })
        });
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
}

fn would_block(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}
