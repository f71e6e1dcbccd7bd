//! An HTTP/1 connection to a server, which can be taken back from hyper between two requests.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connect::MAX_BUFFER;
use super::outgoing::Outgoing;
use crate::resources::tasks::Tasks;
use crate::resources::wire::Wire;

const MAX_RESPONSE_HEADERS: usize = 256;

pub(crate) struct Http1 {
    pub(super) sender: SendRequest<Outgoing>,
    /// Weak, so that the socket closes as soon as hyper is done with it.
    wire: Weak<Mutex<Option<Wire>>>,
}

/// The wire as hyper has it. Once that has been taken back, all that hyper tries fails.
struct Lent(Arc<Mutex<Option<Wire>>>);

impl Http1 {
    /// Sends nothing.
    pub(super) async fn over(wire: Wire, tasks: &Tasks) -> io::Result<Self> {
        let lent = Lent(Arc::new(Some(wire).into()));
        let wire = Arc::downgrade(&lent.0);
        let (sender, connection) = Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .max_headers(MAX_RESPONSE_HEADERS)
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(lent))
            .await
            .map_err(io::Error::other)?;
        tasks.spawn(connection.with_upgrades());
        Ok(Self { sender, wire })
    }

    /// Gives the wire up to wait for another request. One that could not take a request at once is closed instead.
    pub(super) fn park(self) -> Option<Wire> {
        let lent = self.wire.upgrade().filter(|_| self.sender.is_ready())?;
        let mut wire = lent.lock().take_if(|wire| !wire.activity().is_writing())?;
        wire.park(&[]);
        Some(wire)
    }
}

impl Lent {
    fn poll<T>(&self, work: impl FnOnce(Pin<&mut Wire>) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        match &mut *self.0.lock() {
            Some(wire) => work(Pin::new(wire)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

impl AsyncRead for Lent {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll(|wire| wire.poll_read(cx, out))
    }
}

impl AsyncWrite for Lent {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(|wire| wire.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll(|wire| wire.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|wire| wire.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|wire| wire.poll_shutdown(cx))
    }
}
