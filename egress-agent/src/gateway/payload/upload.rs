//! An allowed request on its way to the server.
//!
//! Connecting and uploading take time, and a reload may come meanwhile. The request then stands still until
//! the new rules have judged it, so that nothing leaves on the word of a policy that has been replaced.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::request::Parts;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::answer::Denial;
use super::body::Whole;
use super::case::Case;
use super::envelope::Message;
use super::head::Shape;
use super::{content, judge, mcp};

/// The most that is handed to the HTTP library between two looks at the rules.
pub(super) const PIECE: usize = 256 << 10;

/// A request as the client sent it.
#[derive(Clone)]
pub(super) struct Original {
    pub(super) shape: Shape,
    pub(super) head: Parts,
    pub(super) body: Whole,
    /// The first message of a gRPC call, which leaves together with the head.
    pub(super) message: Option<Message>,
}

/// A request as the rules let it leave.
pub(super) struct Judged {
    pub(super) head: Parts,
    pub(super) body: Whole,
    pub(super) mcp: Option<mcp::Exchange>,
}

#[allow(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub(super) enum Payload {
    Whole(Whole),
    /// Ends on a `None`. A sender that goes without one aborts the request.
    Stream(mpsc::Receiver<Option<Frame<Bytes>>>),
}

/// Says whether the rules that judged a request are still in force.
#[derive(Clone)]
pub(super) struct Clearance(Arc<Mutex<State>>);

/// Held by whoever can have the request judged again. Without it, a change of rules aborts the upload.
pub(super) struct Renewal(Clearance);

/// A payload as the HTTP library reads it.
pub(super) struct Outgoing {
    payload: Payload,
    /// `None` once a stream has begun, as its messages are judged one by one.
    clearance: Option<Clearance>,
}

struct State {
    rules: watch::Receiver<()>,
    /// The request, and the body that its verdict let leave. `None` once it cannot be judged again.
    unsent: Option<(Original, Bytes)>,
    waiting: Option<Waker>,
}

impl Original {
    /// Judges the request by the rules in force, and again if they change before that is done.
    pub(super) async fn judge(&self, case: &mut Case) -> Result<Judged, Denial> {
        loop {
            case.refresh()?;
            let (mut head, mut body) = (self.head.clone(), self.body.clone());
            let mcp = content::request(case, self.shape, &mut head, &mut body).await?;
            if let Some(message) = &self.message {
                judge::grpc_message(case, message).await?;
                body.bytes = message.wire().clone();
            }
            if !case.is_stale() {
                return Ok(Judged { head, body, mcp });
            }
        }
    }
}

impl Renewal {
    /// `case` has judged `original`, and lets `body` leave.
    pub(super) fn new(case: &Case, original: Original, body: Bytes) -> Renewal {
        let state = State { rules: case.rules.clone(), unsent: Some((original, body)), waiting: None };
        Renewal(Clearance(Arc::new(Mutex::new(state))))
    }

    pub(super) fn clearance(&self) -> &Clearance {
        &self.0
    }

    /// Returns only if new rules refuse what has yet to leave of the request.
    pub(super) async fn until_refused(&self, case: &Case) -> Denial {
        let mut rules = case.rules.clone();
        while rules.changed().await.is_ok() {
            let Some((original, body)) = self.0.0.lock().unsent.clone() else { break };
            match Box::pin(judge_again(case, original, body)).await {
                Ok(newer) => rules = newer,
                Err(denial) => return denial,
            }
            self.0.update(|state| state.rules = rules.clone());
        }
        std::future::pending().await
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.0.update(|state| state.unsent = None);
    }
}

impl Clearance {
    /// Returns once the rules in force let the request go on.
    pub(super) async fn wait(&self) -> io::Result<()> {
        poll_fn(|cx| self.poll(cx)).await
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        if let Ok(false) = state.rules.has_changed() {
            return Poll::Ready(Ok(()));
        } else if state.unsent.is_none() {
            return Poll::Ready(Err(io::Error::other("the policy changed while the request was being sent")));
        }
        state.waiting = Some(cx.waker().clone());
        Poll::Pending
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        let waiting = state.waiting.take();
        drop(state);
        if let Some(waiting) = waiting {
            waiting.wake();
        }
    }
}

impl Outgoing {
    pub(super) fn new(payload: Payload, clearance: &Clearance) -> Outgoing {
        Outgoing { payload, clearance: Some(clearance.clone()) }
    }

    pub(super) fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Nothing of the original request is left to hold back.
    fn has_left(&mut self) {
        if let Some(clearance) = self.clearance.take() {
            clearance.update(|state| state.unsent = None);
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

/// Returns a watch on the newer rules, if they would send the same as `case` is sending.
async fn judge_again(case: &Case, original: Original, body: Bytes) -> Result<watch::Receiver<()>, Denial> {
    let mut newer = case.clone();
    let judged = original.judge(&mut newer).await?;
    let (was, is) = (case.permit.payload(), newer.permit.payload());
    if judged.body.bytes != body || was.credential != is.credential || was.ca != is.ca {
        return Err(newer.withdraw());
    }
    Ok(newer.rules)
}
