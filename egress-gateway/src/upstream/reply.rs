//! A response's body on its way to the client: each piece goes through the filters, and on at once.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use egress_session::Flow;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;
use tokio_util::sync::PollSemaphore;

use crate::inspect::Objection;
use crate::resources::blocking;
use crate::resources::quotas::{Quotas, Slot};
use crate::resources::tasks::Tasks;

/// hyper drops what it has not yet written when a body fails, so a failure waits this long.
const FLUSH_BEFORE_FAILING: Duration = Duration::from_millis(50);
/// A request's slot pays for what filters make of a piece, up to this size.
const FREE_OUTPUT: usize = 32 << 10;

type MemoryWait = Pin<Box<dyn Future<Output = Result<(), Objection>> + Send>>;
type Filters = Vec<Box<dyn Filter>>;
type Filtering = Pin<Box<dyn Future<Output = io::Result<(Filters, Piece)>> + Send>>;

/// Reads or changes a body. After an error the client gets no more of it, and sees it cut short.
pub(crate) trait Filter: Send {
    /// Returns what may be passed on now.
    fn feed(&mut self, chunk: Bytes) -> io::Result<Bytes>;

    /// Returns what it still holds when the body ends.
    fn finish(&mut self, trailers: Option<&mut HeaderMap>) -> io::Result<Bytes>;

    /// Whether it may take long enough to hold up other streams. If so, all filters run on a blocking thread.
    fn is_slow(&self) -> bool;

    /// How much payload memory should be free before it is fed `incoming` bytes. Until then the response waits.
    fn memory_needed(&self, incoming: usize) -> usize {
        2 * incoming
    }

    /// Something of its own to send while the source is silent. Only the last filter is asked, and with `None`
    /// it wakes the task once it has something.
    fn poll_added(&mut self, _: &mut Context<'_>) -> Option<Bytes> {
        None
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    /// `None` once it has ended.
    source: Option<Incoming>,
    /// Taken from the source, and waiting for a turn at the filters.
    arrived: Option<Piece>,
    data: Bytes,
    trailers: Option<HeaderMap>,
    failure: Option<(Pin<Box<Sleep>>, io::Error)>,
    filters: Filters,
    /// The blocking thread that has the filters, while it passes a piece through them.
    filtering: Option<Filtering>,
    /// Only if some filter is slow.
    turns: Option<(PollSemaphore, Arc<Quotas>)>,
    memory_wait: Option<MemoryWait>,
    /// What the body's bytes count toward.
    flow: Option<CloseLater>,
    /// Gives the trailers that end a gRPC call, once a later message of it has been refused.
    refused: Option<Box<dyn FnMut() -> Option<HeaderMap> + Send + Sync>>,
    kept: Vec<Box<dyn Send>>,
    slot: Option<Arc<Slot>>,
}

/// Puts off the `close` record until the connection has written the response, so no client waits for it.
struct CloseLater {
    flow: Option<Arc<Flow>>,
    tasks: Tasks,
}

/// A piece that the HTTP library may hold long after the body has ended, if the client does not read.
struct Unwritten {
    data: Bytes,
    _slot: Arc<Slot>,
}

#[derive(Default)]
struct Piece {
    data: Bytes,
    trailers: Option<HeaderMap>,
    is_last: bool,
}

impl Reply {
    pub(crate) fn whole(data: Bytes) -> Reply {
        Reply { data, ..Reply::default() }
    }

    pub(crate) fn of(source: Incoming) -> Reply {
        Reply { source: Some(source).filter(|source| !source.is_end_stream()), ..Reply::default() }
    }

    /// Adds a filter after the others. If it changes the length, `Content-Length` has to go.
    pub(crate) fn filter(&mut self, quotas: &Arc<Quotas>, filter: impl Filter + 'static) {
        if filter.is_slow() {
            self.turns = Some((PollSemaphore::new(quotas.filtering.clone()), quotas.clone()));
        }
        self.filters.push(Box::new(filter));
    }

    pub(crate) fn count_toward(&mut self, flow: Arc<Flow>, tasks: &Tasks) {
        self.flow = Some(CloseLater { flow: Some(flow), tasks: tasks.clone() });
    }

    /// Ends the body with the trailers that `refused` gives, if it gives any.
    pub(crate) fn end_if_refused(
        &mut self,
        refused: impl FnMut() -> Option<HeaderMap> + Send + Sync + 'static,
    ) {
        self.refused = Some(Box::new(refused));
    }

    pub(crate) fn keep_until_written(&mut self, slot: Slot) {
        self.slot = Some(Arc::new(slot));
    }

    /// Keeps something alive for as long as the body.
    pub(crate) fn keep(&mut self, guard: impl Send + 'static) {
        self.kept.push(Box::new(guard));
    }

    fn flow(&self) -> Option<&Flow> {
        self.flow.as_ref()?.flow.as_deref()
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>> {
        let Some(source) = &mut self.source else { return Poll::Ready(Ok(Piece::default())) };
        let piece =
            match ready!(Pin::new(&mut *source).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => Piece { data, trailers: None, is_last: source.is_end_stream() },
                Some(Ok(Err(frame))) => {
                    Piece { trailers: frame.into_trailers().ok(), is_last: true, ..Piece::default() }
                }
                None => Piece { is_last: true, ..Piece::default() },
                Some(Err(error)) => {
                    self.trailers = self.refused.as_mut().and_then(|refused| refused());
                    self.source = None;
                    return Poll::Ready(if self.trailers.is_some() {
                        Ok(Piece::default())
                    } else {
                        Err(io::Error::other(error))
                    });
                }
            };
        if let Some(flow) = self.flow() {
            flow.received(piece.data.len() as u64);
        }
        Poll::Ready(Ok(piece))
    }

    /// Moves one piece from the source to `data` and `trailers`.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let piece = ready!(self.poll_filtered(cx))?;
        self.data = piece.data;
        if piece.is_last {
            (self.source, self.trailers) = (None, piece.trailers);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_filtered(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>> {
        loop {
            if let Some(filtering) = &mut self.filtering {
                let outcome = ready!(filtering.as_mut().poll(cx));
                self.filtering = None;
                let (filters, piece) = outcome?;
                self.filters = filters;
                return Poll::Ready(Ok(piece));
            }
            if self.arrived.is_none() {
                self.arrived = Some(ready!(self.poll_source(cx))?);
            }
            ready!(self.poll_memory(cx))?;
            let Some((turns, quotas)) = &mut self.turns else {
                return Poll::Ready(pass(&mut self.filters, self.arrived.take().unwrap_or_default()));
            };
            let (turn, quotas) = (ready!(turns.poll_acquire(cx)), quotas.clone());
            let (mut filters, piece) =
                (std::mem::take(&mut self.filters), self.arrived.take().unwrap_or_default());
            let work = move || {
                let mut piece = pass(&mut filters, piece)?;
                if piece.data.len() > FREE_OUTPUT {
                    piece.data = quotas.adopt(piece.data)?;
                }
                Ok((filters, piece))
            };
            self.filtering = Some(Box::pin(async move { blocking::run(turn, work).await? }));
        }
    }

    /// Ready once the memory is free that the filters need for the piece that has arrived.
    fn poll_memory(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Objection>> {
        let (Some((_, quotas)), Some(piece)) = (&self.turns, &self.arrived) else {
            return Poll::Ready(Ok(()));
        };
        let needed = self.filters.iter().map(|filter| filter.memory_needed(piece.data.len())).sum();
        if self.memory_wait.is_none() && quotas.payloads.has_free(needed) {
            return Poll::Ready(Ok(()));
        }
        let wait = self.memory_wait.get_or_insert_with(|| {
            let payloads = quotas.payloads.clone();
            Box::pin(async move { payloads.wait_until_free(needed).await })
        });
        let outcome = ready!(wait.as_mut().poll(cx));
        self.memory_wait = None;
        Poll::Ready(outcome)
    }
}

fn pass(filters: &mut Filters, Piece { mut data, mut trailers, is_last }: Piece) -> io::Result<Piece> {
    for filter in filters {
        if !data.is_empty() {
            data = filter.feed(data)?;
        }
        let rest = if is_last { filter.finish(trailers.as_mut())? } else { Bytes::new() };
        if data.is_empty() {
            data = rest;
        } else if !rest.is_empty() {
            data = [data, rest].concat().into();
        }
    }
    Ok(Piece { data, trailers, is_last })
}

impl Drop for CloseLater {
    fn drop(&mut self) {
        // A task that is cancelled drops the flow too, and so writes the record all the same.
        let flow = self.flow.take();
        self.tasks.spawn(async move { drop(flow) });
    }
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while self.data.is_empty() && self.source.is_some() {
            if let Some(added) = self.filters.last_mut().and_then(|filter| filter.poll_added(cx)) {
                self.data = added;
            } else if let Err(error) = ready!(self.poll_piece(cx)) {
                if let Some(flow) = self.flow() {
                    flow.fail(&error);
                }
                self.data.clear();
                (self.source, self.failure) =
                    (None, Some((Box::pin(tokio::time::sleep(FLUSH_BEFORE_FAILING)), error)));
            }
        }
        if !self.data.is_empty() {
            let mut data = std::mem::take(&mut self.data);
            if let Some(slot) = &self.slot {
                data = Bytes::from_owner(Unwritten { data, _slot: slot.clone() });
            }
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        if let Some((flushed, _)) = &mut self.failure {
            ready!(flushed.as_mut().poll(cx));
        }
        let failure = self.failure.take().map(|(_, error)| Err(error));
        Poll::Ready(failure.or_else(|| self.trailers.take().map(Frame::trailers).map(Ok)))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none() && self.data.is_empty() && self.trailers.is_none() && self.failure.is_none()
    }

    /// The server's own `Content-Length` passes as a header, or not at all.
    fn size_hint(&self) -> SizeHint {
        if self.source.is_none() { SizeHint::with_exact(self.data.len() as u64) } else { SizeHint::default() }
    }
}
