//! A connection, with or without TLS, read in as few system calls and as large pieces as it allows.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::memory::Charge;
use super::quotas::{Quotas, Slot};
use crate::codec::header_blocks::HeaderBlocks;
use crate::downstream::half_close::HalfClose;

/// hyper's buffer grows with the reads that fill it and seldom shrinks, so reads past this size are charged.
pub(crate) const FREE_READ: usize = 16 << 10;
const MAX_CHARGED_READ: usize = 256 << 10;
/// How many reads can be in memory at once: in the buffer, on the way, and waiting to be written.
const READS_HELD: usize = 3;

/// What HTTP is spoken over. One read returns all the TLS records that have arrived.
pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    activity: Arc<Activity>,
    /// Taken from the stream, and not yet given to hyper.
    unread: Vec<u8>,
    /// An error that came after bytes which had to be returned first.
    failure: Option<io::Error>,
    /// The most that one read may return.
    most: usize,
    memory: Charge,
    pub(crate) half_close: Option<HalfClose>,
    pub(crate) header_blocks: Option<HeaderBlocks>,
    /// Its share of the sandbox's connections to servers.
    pub(crate) slot: Option<Slot>,
}

/// What can be seen of a wire while hyper has it.
#[derive(Default)]
pub(crate) struct Activity {
    reads: AtomicU64,
    is_writing: AtomicBool,
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Gives up its buffers.
    fn shrink(&mut self) {}
}

impl Stream for TcpStream {}

impl Activity {
    /// How many reads have brought something.
    pub(crate) fn reads(&self) -> u64 {
        self.reads.load(Relaxed)
    }

    /// Whether something has been written and not yet flushed.
    pub(crate) fn is_writing(&self) -> bool {
        self.is_writing.load(Relaxed)
    }
}

impl Wire {
    /// `unread` is what was already taken from the stream.
    pub(crate) fn new(stream: impl Stream, unread: Vec<u8>, quotas: &Quotas) -> Wire {
        Wire {
            stream: Box::new(stream),
            activity: Arc::default(),
            unread,
            failure: None,
            most: FREE_READ,
            memory: quotas.read_buffers.charge(),
            half_close: None,
            header_blocks: None,
            slot: None,
        }
    }

    pub(crate) fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }

    /// Gives up its buffers, now that hyper has let go of it. `unread` is what hyper had read and not used.
    pub(crate) fn park(&mut self, unread: &[u8]) {
        self.unread = [unread, &self.unread].concat();
        self.stream.shrink();
        self.memory.shrink_to(0);
        self.most = FREE_READ;
    }

    /// Ready once a read would bring bytes, the end or an error.
    pub(crate) fn poll_arrival(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.unread.is_empty() && self.failure.is_none() {
            let mut byte = [0];
            let mut first = ReadBuf::new(&mut byte);
            let outcome = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut first));
            self.failure = outcome.err().filter(is_failure);
            self.unread = first.filled().into();
        }
        Poll::Ready(())
    }
}

/// Many peers end TLS without saying so, and HTTP's own framing shows a cut.
fn is_failure(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::UnexpectedEof
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        let end = start + out.remaining().min(self.most);
        if !self.unread.is_empty() {
            let length = self.unread.len().min(end - start);
            out.put_slice(self.unread.drain(..length).as_slice());
        }
        while self.failure.is_none() && out.filled().len() < end {
            let before = out.filled().len();
            match Pin::new(&mut (&mut self.stream).take((end - before) as u64)).poll_read(cx, out) {
                Poll::Pending if before == start => {
                    let blocks = self.header_blocks.as_mut();
                    return blocks.map_or(Poll::Pending, |blocks| blocks.poll_overdue(cx)).map(Err);
                }
                Poll::Ready(Ok(())) if out.filled().len() > before => {}
                Poll::Ready(Err(error)) if is_failure(&error) => self.failure = Some(error),
                _ => break,
            }
        }
        if out.filled().len() == start {
            self.failure.take().map_or(Ok(()), Err)?;
            return self.half_close.as_ref().map_or(Poll::Ready(()), |client| client.poll_end(cx)).map(Ok);
        }
        if out.filled().len() - start == self.most && out.remaining() > 0 && self.most < MAX_CHARGED_READ {
            let larger = self.most * 4;
            if self.memory.try_grow_to(larger * READS_HELD, 0) {
                self.most = larger;
            }
        }
        self.header_blocks.iter_mut().for_each(|blocks| blocks.follow(&out.filled()[start..]));
        self.activity.reads.fetch_add(1, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.is_writing.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.activity.is_writing.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.activity.is_writing.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
