//! Tells an HTTP/1 client that has finished sending from one that has given up, though both just end their stream.
//!
//! One that ends it straight after a request, as `nc` does, still gets its response. One that ends it
//! later has given up, and its request is cancelled.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot::{Receiver, Sender, channel};

const STRAIGHT_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub(crate) struct HalfClose(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// When the request that has no response yet was complete, and what tells of that response's end.
    asked: Option<(Instant, Receiver<()>)>,
    has_yielded: bool,
    is_owed: bool,
}

impl HalfClose {
    /// A request has been read whole. Drop the result when its response has ended.
    pub(crate) fn asked(&self) -> Sender<()> {
        let (answering, answered) = channel();
        self.0.lock().asked = Some((Instant::now(), answered));
        answering
    }

    pub(crate) fn answer_begins(&self) {
        let mut state = self.0.lock();
        if !state.is_owed {
            state.asked = None;
        }
    }

    /// The client's stream has ended. Ready once hyper may learn of that.
    pub(crate) fn poll_end(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        // The end can come in the same read as the request, which has then yet to be looked at.
        if !std::mem::replace(&mut state.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        state.is_owed |= state.asked.as_ref().is_some_and(|(at, _)| at.elapsed() < STRAIGHT_AFTER);
        if let State { asked: Some((_, answered)), is_owed: true, .. } = &mut *state
            && Pin::new(answered).poll(cx).is_pending()
        {
            return Poll::Pending;
        }
        state.asked = None;
        Poll::Ready(())
    }
}
