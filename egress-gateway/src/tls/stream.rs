//! TLS over a socket, read through a buffer that grows with its traffic.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::records::{Records, Side};
use crate::resources::memory::Charge;
use crate::resources::quotas::Quotas;
use crate::resources::wire::{FREE_READ, Stream};

const FIRST_READ: usize = 4 << 10;
const MAX_READ: usize = 128 << 10;
/// Twice the longest message of a handshake. Only one that is cut into very short records takes more.
const MAX_INCOMPLETE: usize = 128 << 10;

pub(crate) struct TlsStream<S> {
    socket: TcpStream,
    records: Records<S>,
    /// How much to read at once.
    wanted: usize,
    memory: Charge,
    is_closed: bool,
}

impl<S: Side> TlsStream<S> {
    /// `read` is what was already taken from the socket. An error of TLS itself holds a [`rustls::Error`].
    pub(crate) async fn handshake(
        side: S,
        socket: TcpStream,
        read: Vec<u8>,
        quotas: &Quotas,
    ) -> io::Result<Self> {
        let (records, memory) = (Records::new(side, read), quotas.read_buffers.charge());
        let mut stream = Self { socket, records, wanted: FIRST_READ, memory, is_closed: false };
        loop {
            stream.records.shake_hands().inspect_err(|_| stream.send_alert())?;
            poll_fn(|cx| stream.poll_send(cx)).await?;
            if !stream.records.side.state().is_handshaking() {
                return Ok(stream);
            } else if stream.records.has_ended {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            poll_fn(|cx| stream.poll_receive(cx)).await?;
        }
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.records.side.state().alpn_protocol() == Some(b"h2")
    }

    /// Comes once all that has arrived is processed. The socket's end is an error, as TLS has its own.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let arrived = self.records.arrived();
        if arrived.len() > MAX_INCOMPLETE {
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, "a TLS message is too long")));
        }
        ready!(self.socket.poll_read_ready(cx))?;
        arrived.reserve_exact(self.wanted);
        let length = ready!(poll_read_buf(Pin::new(&mut self.socket), cx, arrived))?;
        let larger = (self.wanted * 4).min(MAX_READ);
        if length >= self.wanted && (larger <= FREE_READ || self.memory.try_grow_to(larger, 0)) {
            self.wanted = larger;
        }
        Poll::Ready(if length == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = &mut self.records.unsent;
        while !unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.socket).poll_write(cx, unsent))?;
            unsent.advance(sent);
        }
        *unsent = BytesMut::new();
        Poll::Ready(Ok(()))
    }

    /// The connection is about to be dropped, so this does not wait.
    fn send_alert(&mut self) {
        let unsent = &mut self.records.unsent;
        let sent = socket2::SockRef::from(&self.socket).send_with_flags(unsent, libc::MSG_NOSIGNAL);
        unsent.advance(sent.unwrap_or(0));
    }
}

impl<S: Side> Stream for TlsStream<S> {
    fn shrink(&mut self) {
        self.records.shrink();
        self.memory.shrink_to(0);
        self.wanted = FIRST_READ;
    }
}

impl<S: Side> AsyncRead for TlsStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), out.filled().len());
        loop {
            this.records.read(out).inspect_err(|_| this.send_alert())?;
            if out.filled().len() > start || out.remaining() == 0 || this.records.has_ended {
                return Poll::Ready(Ok(()));
            }
            ready!(this.poll_receive(cx))?;
        }
    }
}

impl<S: Side> AsyncWrite for TlsStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// What the socket does not take at once waits for the next write or flush.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.is_closed {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        ready!(self.poll_send(cx))?;
        let taken = self.records.write(slices)?;
        let _ = self.poll_send(cx)?;
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.records.close();
        }
        ready!(self.poll_send(cx))?;
        Poll::Ready(match ready!(Pin::new(&mut self.socket).poll_shutdown(cx)) {
            // The peer has closed already.
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
            outcome => outcome,
        })
    }
}
