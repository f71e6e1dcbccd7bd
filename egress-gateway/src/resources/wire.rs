//! A connection, with or without TLS, read in as few system calls and as large pieces as it allows.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::memory::Charge;
use super::quotas::Quotas;
use crate::codec::header_blocks::HeaderBlocks;
use crate::downstream::half_close::HalfClose;

const MAX_READ: usize = 128 << 10;
/// hyper's buffer grows with the reads that fill it and seldom shrinks, so reads past this size are charged.
const FREE_READ: usize = 16 << 10;
const MAX_CHARGED_READ: usize = 256 << 10;
/// How many reads can be in memory at once: in the buffer, on the way, and waiting to be written.
const READS_HELD: usize = 3;

/// A socket behind a buffer that grows with its traffic, as rustls asks for 4 KiB at a time.
pub(crate) struct Socket {
    stream: TcpStream,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// How much to read at once. Zero, and so no buffer, until a read has come back full.
    wanted: usize,
    memory: Charge,
}

/// What HTTP is spoken over. One read returns all the TLS records that have arrived.
pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    /// How many reads have brought something.
    reads: Arc<AtomicU64>,
    /// An error that came after bytes which had to be returned first.
    failure: Option<io::Error>,
    /// The most that one read may return.
    most: usize,
    memory: Charge,
    pub(crate) half_close: Option<HalfClose>,
    pub(crate) header_blocks: Option<HeaderBlocks>,
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

impl Socket {
    /// `read` is what was already taken from the stream.
    pub(crate) fn new(stream: TcpStream, read: Vec<u8>, quotas: &Quotas) -> Socket {
        Socket {
            stream,
            unread: 0..read.len(),
            buffer: read,
            wanted: 0,
            memory: quotas.read_buffers.charge(),
        }
    }
}

impl Wire {
    pub(crate) fn new(stream: impl Stream, quotas: &Quotas) -> Wire {
        Wire {
            stream: Box::new(stream),
            reads: Arc::default(),
            failure: None,
            most: FREE_READ,
            memory: quotas.read_buffers.charge(),
            half_close: None,
            header_blocks: None,
        }
    }

    pub(crate) fn reads(&self) -> Arc<AtomicU64> {
        self.reads.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Socket { stream, buffer, unread, wanted, memory } = self.get_mut();
        let mut grow = |wanted: &mut usize, filled: usize| {
            let size = (filled * 4).min(MAX_READ);
            if size <= FREE_READ || memory.try_grow_to(size, 0) {
                *wanted = size;
            }
        };
        if unread.start == unread.end {
            if out.remaining() >= *wanted {
                *buffer = Vec::new();
                let quotas = out.remaining();
                ready!(Pin::new(stream).poll_read(cx, out))?;
                if out.remaining() == 0 {
                    grow(wanted, quotas);
                }
                return Poll::Ready(Ok(()));
            }
            buffer.resize(*wanted, 0);
            *unread = 0..0;
            let mut space = ReadBuf::new(buffer);
            ready!(Pin::new(stream).poll_read(cx, &mut space))?;
            unread.end = space.filled().len();
            if unread.end == *wanted {
                grow(wanted, unread.end);
            }
        }
        let length = unread.len().min(out.remaining());
        out.put_slice(&buffer[unread.start..][..length]);
        unread.start += length;
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        let end = start + out.remaining().min(self.most);
        while self.failure.is_none() && out.filled().len() < end {
            let before = out.filled().len();
            match Pin::new(&mut (&mut self.stream).take((end - before) as u64)).poll_read(cx, out) {
                Poll::Pending if before == start => {
                    let blocks = self.header_blocks.as_mut();
                    return blocks.map_or(Poll::Pending, |blocks| blocks.poll_overdue(cx)).map(Err);
                }
                Poll::Ready(Ok(())) if out.filled().len() > before => {}
                // Many peers end TLS without saying so, and HTTP's own framing shows a cut.
                Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    self.failure = Some(error)
                }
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
        self.reads.fetch_add(1, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

macro_rules! write_to_stream {
    ($($type:ty),*) => {$(
        impl AsyncWrite for $type {
            fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.stream).poll_write(cx, bytes)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.stream).poll_flush(cx)
            }

            fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.stream).poll_shutdown(cx)
            }
        }
    )*};
}

write_to_stream!(Socket, Wire);
