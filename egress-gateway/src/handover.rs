//! Collects what a daemon that is being replaced hands to the next: each item with its sockets.

use std::os::fd::OwnedFd;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// How long work that cannot be handed over, such as a look-up, may take to finish. New work queues meanwhile.
const FINISH_WITHIN: Duration = Duration::from_secs(2);
/// A bound for work that only has to be run once more to hand itself over.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(10);

pub struct Handover<T> {
    begun: CancellationToken,
    overdue: CancellationToken,
    awaited: TaskTracker,
    items: Mutex<Vec<(T, Vec<OwnedFd>)>>,
}

impl<T> Default for Handover<T> {
    fn default() -> Self {
        let (begun, overdue, awaited, items) = Default::default();
        Self { begun, overdue, awaited, items }
    }
}

impl<T> Handover<T> {
    /// The hand-over waits until this is dropped. Take it before spawning the task that holds it.
    pub fn hold(&self) -> TaskTrackerToken {
        self.awaited.token()
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_cancelled()
    }

    pub async fn begun(&self) {
        self.begun.cancelled().await;
    }

    /// Returns once work that cannot be handed over has had its time.
    pub async fn overdue(&self) {
        self.overdue.cancelled().await;
    }

    pub fn add(&self, item: T, sockets: Vec<OwnedFd>) {
        self.items.lock().push((item, sockets));
    }

    pub fn begin(&self) {
        self.begun.cancel();
        self.awaited.close();
    }

    /// Comes after [`Handover::begin`].
    pub async fn collect(&self) -> Vec<(T, Vec<OwnedFd>)> {
        let _ = timeout(FINISH_WITHIN, self.awaited.wait()).await;
        self.overdue.cancel();
        let _ = timeout(HAND_OVER_WITHIN, self.awaited.wait()).await;
        std::mem::take(&mut self.items.lock())
    }
}
