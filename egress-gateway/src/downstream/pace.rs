//! Time limits for a client that has begun to send something. One that is idle between requests has none.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use egress_policy::Reason;
use tokio::time::{Instant, Sleep, sleep, timeout_at};

use crate::inspect::Objection;

/// How long a handshake or a head may take, and a body or a message may pause.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// Each byte earns this much time, so a sender has to keep up 1 KB/s.
const PER_BYTE: Duration = Duration::from_millis(1);

/// The deadline of one body or message.
pub(crate) struct Pace(Instant);

/// Has hyper time an HTTP/1 head from its first byte, and not from the end of the last response.
#[derive(Clone)]
pub(crate) struct HeadTimer(pub(crate) Arc<AtomicU64>);

impl Pace {
    pub(crate) fn start() -> Pace {
        Pace(Instant::now() + TIMEOUT)
    }

    pub(crate) async fn wait<T>(&self, next: impl Future<Output = T>) -> Result<T, Objection> {
        timeout_at(self.0, next).await.map_err(|_| too_slow())
    }

    /// Stops the clock while it is the gateway that keeps the sender waiting.
    pub(crate) async fn excuse<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let output = wait.await;
        self.0 += began.elapsed();
        output
    }

    pub(crate) fn earn(&mut self, bytes: usize) {
        let earned = PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        self.0 = (self.0 + earned).min(Instant::now() + TIMEOUT);
    }
}

pub(crate) fn too_slow() -> Objection {
    Objection::new(Reason::Uninspectable, "it was sent too slowly")
}

pub(crate) fn is_timeout(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    error.is_timeout() || cause.is_some_and(|cause| cause.kind() == io::ErrorKind::TimedOut)
}

impl hyper::rt::Timer for HeadTimer {
    fn sleep(&self, _: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(HeadSleep { reads: self.0.clone(), idle_at: self.0.load(Ordering::Relaxed), sleep: None })
    }

    fn sleep_until(&self, _: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep(TIMEOUT)
    }
}

struct HeadSleep {
    reads: Arc<AtomicU64>,
    idle_at: u64,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl hyper::rt::Sleep for HeadSleep {}

impl Future for HeadSleep {
    type Output = ();

    /// hyper polls this after each read that leaves the head unfinished.
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.idle_at > 0 && self.reads.load(Ordering::Relaxed) == self.idle_at {
            return Poll::Pending;
        }
        self.sleep.get_or_insert_with(|| Box::pin(sleep(TIMEOUT))).as_mut().poll(cx)
    }
}
