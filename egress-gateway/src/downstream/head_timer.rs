//! Follows hyper's wait for the head of an HTTP/1 request. A head is timed from its first byte, and until that byte
//! the connection is idle.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::pace::TIMEOUT;
use crate::resources::wire::Activity;

#[derive(Clone)]
pub(super) struct HeadTimer(Arc<Wait>);

struct Wait {
    wire: Arc<Activity>,
    /// The wire's count of reads when hyper began to wait for a head. Zero while it serves a request.
    began_at: AtomicU64,
}

struct HeadSleep {
    wait: Arc<Wait>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl HeadTimer {
    pub(super) fn new(wire: Arc<Activity>) -> Self {
        Self(Arc::new(Wait { wire, began_at: AtomicU64::new(0) }))
    }

    pub(super) fn head_has_come(&self) {
        self.0.began_at.store(0, Relaxed);
    }

    /// Returns once the last response is written and no request has begun, within twice `time` but not within `time`
    /// of the last read. Poll it after each poll of the connection, as nothing else wakes it.
    pub(super) async fn idle_for(&self, time: Duration) {
        let (wait, mut timer, mut seen) = (&self.0, pin!(sleep(time)), None);
        poll_fn(|cx| {
            while wait.is_between_requests() && !wait.wire.is_writing() {
                if seen.is_some() {
                    // Resetting the timer at each request would cost more than letting it run out.
                    ready!(timer.as_mut().poll(cx));
                }
                if seen.replace(wait.wire.reads()) == Some(wait.wire.reads()) {
                    return Poll::Ready(());
                }
                timer.as_mut().reset(Instant::now() + time);
            }
            Poll::Pending
        })
        .await;
    }
}

impl Wait {
    /// The first head is timed from the handshake, so it does not count.
    fn is_between_requests(&self) -> bool {
        let began_at = self.began_at.load(Relaxed);
        began_at > 0 && began_at == self.wire.reads()
    }
}

impl hyper::rt::Timer for HeadTimer {
    fn sleep(&self, _: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.0.began_at.store(self.0.wire.reads(), Relaxed);
        Box::pin(HeadSleep { wait: self.0.clone(), sleep: None })
    }

    fn sleep_until(&self, _: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep(TIMEOUT)
    }
}

impl hyper::rt::Sleep for HeadSleep {}

impl Future for HeadSleep {
    type Output = ();

    /// hyper polls this after each read that leaves the head unfinished.
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.wait.is_between_requests() {
            return Poll::Pending;
        }
        self.sleep.get_or_insert_with(|| Box::pin(sleep(TIMEOUT))).as_mut().poll(cx)
    }
}
