//! Time limits for a client that has begun to send something. One that is idle between requests has none.

use std::error::Error;
use std::io;
use std::time::Duration;

use egress_policy::Reason;
use tokio::time::{Instant, timeout_at};

use crate::inspect::Objection;

/// How long a handshake or a head may take, and a body or a message may pause.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// Each byte earns this much time, so a sender has to keep up 1 KB/s.
const PER_BYTE: Duration = Duration::from_millis(1);

/// The deadline of one body or message.
pub(crate) struct Pace(Instant);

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
