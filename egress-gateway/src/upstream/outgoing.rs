//! An admitted request's body as the HTTP library reads it. It stands still while its rules are stale.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use egress_session::{Admitted, Rules};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::check::original::Original;
use crate::codec::body::Whole;

/// The most that is handed to the HTTP library between two looks at the rules.
pub(crate) const PIECE: usize = 256 << 10;

#[allow(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub(crate) enum Payload {
    Whole(Whole),
    /// Ends on a `None`. A sender that goes without one aborts the request.
    Stream(mpsc::Receiver<Option<Frame<Bytes>>>),
}

/// Says whether the rules that judged a request are still in force.
#[derive(Clone)]
pub(crate) struct Clearance {
    pub(crate) admitted: Admitted,
    state: Arc<Mutex<State>>,
}

/// A payload as the HTTP library reads it.
pub(crate) struct Outgoing {
    payload: Payload,
    /// `None` once a stream has begun, as its messages are judged one by one.
    clearance: Option<Clearance>,
}

struct State {
    rules: Arc<Rules>,
    /// The request, and the body that its verdict let leave. `None` once it cannot be judged again.
    unsent: Option<(Original, Bytes)>,
    waiting: Option<Waker>,
}

impl Clearance {
    /// `rules` have judged `original`, and let `body` leave.
    pub(crate) fn new(admitted: Admitted, rules: Arc<Rules>, original: Original, body: Bytes) -> Clearance {
        Clearance {
            admitted,
            state: Arc::new(Mutex::new(State { rules, unsent: Some((original, body)), waiting: None })),
        }
    }

    /// The request and the body that is leaving, unless it is too late to judge them again.
    pub(crate) fn unsent(&self) -> Option<(Original, Bytes)> {
        self.state.lock().unsent.clone()
    }

    /// Lets the request go on, as `rules` would send the same.
    pub(crate) fn renew(&self, rules: Arc<Rules>) {
        self.update(|state| state.rules = rules);
    }

    /// From now on a change of rules aborts what is left of the request.
    pub(crate) fn finish(&self) {
        self.update(|state| state.unsent = None);
    }

    /// Returns once the rules in force let the request go on.
    pub(crate) async fn wait(&self) -> io::Result<()> {
        poll_fn(|cx| self.poll(cx)).await
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        if !state.rules.is_stale() {
            return Poll::Ready(Ok(()));
        } else if state.unsent.is_none() {
            return Poll::Ready(Err(io::Error::other("the policy changed while the request was being sent")));
        }
        state.waiting = Some(cx.waker().clone());
        Poll::Pending
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waiting = state.waiting.take();
        drop(state);
        if let Some(waiting) = waiting {
            waiting.wake();
        }
    }
}

impl Outgoing {
    pub(crate) fn new(payload: Payload, clearance: &Clearance) -> Outgoing {
        Outgoing { payload, clearance: Some(clearance.clone()) }
    }

    pub(crate) fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Nothing of the original request is left to hold back.
    fn has_left(&mut self) {
        if let Some(clearance) = self.clearance.take() {
            clearance.finish();
        }
    }
}

/// The HTTP library drops a body when it has taken the last of it.
impl Drop for Outgoing {
    fn drop(&mut self) {
        self.has_left();
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if let Some(clearance) = this.clearance.as_ref().filter(|_| !this.is_end_stream()) {
            ready!(clearance.poll(cx))?;
        }
        if matches!(this.payload, Payload::Stream(_)) {
            this.has_left();
        }
        Poll::Ready(match &mut this.payload {
            Payload::Whole(whole) if whole.bytes.is_empty() => {
                whole.trailers.take().map(Frame::trailers).map(Ok)
            }
            Payload::Whole(Whole { bytes, .. }) => {
                Some(Ok(Frame::data(bytes.split_to(bytes.len().min(PIECE)))))
            }
            Payload::Stream(frames) => match ready!(frames.poll_recv(cx)) {
                Some(frame) => frame.map(Ok),
                None => Some(Err(io::ErrorKind::ConnectionAborted.into())),
            },
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.payload, Payload::Whole(Whole { bytes, trailers: None }) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.payload {
            Payload::Whole(whole) => SizeHint::with_exact(whole.bytes.len() as u64),
            Payload::Stream(_) => SizeHint::default(),
        }
    }
}
