//! How many TCP connections the gateway carries for one sandbox at once. Further ones wait their turn.

use std::sync::Arc;
use std::time::Duration;

use egress_policy::{Decision, Reason};
use egress_session::Session;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_OPEN: usize = 2048;
const MAX_WAITING: usize = 256;
const MAX_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct ConnectionLimit {
    open: Arc<Semaphore>,
    waiting: Semaphore,
}

impl ConnectionLimit {
    pub(crate) fn new() -> ConnectionLimit {
        ConnectionLimit { open: Arc::new(Semaphore::new(MAX_OPEN)), waiting: Semaphore::new(MAX_WAITING) }
    }

    /// `None` if the queue is full, or the connection's turn does not come in time.
    pub(crate) async fn permit(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.open.clone().try_acquire_owned() {
            return Some(permit);
        }
        let _queued = self.waiting.try_acquire().ok()?;
        Box::pin(tokio::time::timeout(MAX_WAIT, self.open.clone().acquire_owned())).await.ok()?.ok()
    }
}

/// Records that a connection got no permit.
pub(crate) fn deny(session: &Session, attempt: Decision) -> Decision {
    session.deny(Decision { detail: Some("open connections".into()), ..attempt }, Reason::SandboxLimit.into())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_past_the_limit_waits_for_one_to_end_unless_the_queue_is_full() {
        let limit = ConnectionLimit::new();
        let mut open: Vec<_> =
            (0..MAX_OPEN).map(|_| limit.permit().now_or_never().unwrap().unwrap()).collect();
        let mut waiting = Vec::new();
        for _ in 0..MAX_WAITING {
            let mut next = Box::pin(limit.permit());
            assert!((&mut next).now_or_never().is_none());
            waiting.push(next);
            // The runtime lets a task use semaphores only so often before it has to yield.
            tokio::task::yield_now().await;
        }
        assert!(limit.permit().await.is_none());
        open.pop();
        assert!(waiting.remove(0).await.is_some());
    }
}
