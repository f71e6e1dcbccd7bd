//! Keeps one sandbox's flood of new connections or datagrams from taking the threads that serve its neighbours.
//!
//! Only work that comes to nothing is slowed, so a sandbox whose flows are allowed has no limit on their rate.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use egress_session::Session;
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const PAUSE: Duration = Duration::from_millis(1);
const PAUSE_IN_A_FLOOD: Duration = Duration::from_millis(3);
/// More than a browser opens ahead of its requests.
const MANY_UNNAMED: usize = 256;

pub(crate) struct Intake {
    session: Arc<Session>,
    ending: CancellationToken,
    /// Connections that have yet to name their server.
    unnamed: AtomicUsize,
    refusing: Mutex<()>,
}

/// Counts as an unnamed connection until it is dropped.
pub(super) struct Unnamed<'a>(&'a AtomicUsize);

impl Intake {
    pub(crate) fn new(session: Arc<Session>, ending: CancellationToken) -> Self {
        Self { session, ending, unnamed: AtomicUsize::new(0), refusing: Mutex::new(()) }
    }

    /// Comes between the datagrams that a listener takes. `taken` counts them.
    pub(super) async fn after_a_datagram(&self, taken: u64) {
        if self.session.verdicts.is_flooding() {
            sleep(PAUSE_IN_A_FLOOD).await;
        } else if taken.is_multiple_of(8) {
            yield_now().await;
        }
    }

    /// The same for connections. Those that are not taken wait in the kernel's backlog.
    pub(super) async fn after_a_connection(&self, taken: u64) {
        if taken.is_multiple_of(4) && self.unnamed.load(Relaxed) > MANY_UNNAMED {
            sleep(PAUSE).await;
        } else {
            self.after_a_datagram(taken).await;
        }
    }

    /// Thousands of unnamed connections can end at one moment, so they are refused one after another.
    pub(super) async fn before_refusing_an_unnamed_one(&self) {
        let _turn = self.refusing.lock().await;
        if self.session.verdicts.is_flooding() && !self.ending.is_cancelled() {
            sleep(PAUSE).await;
        } else {
            yield_now().await;
        }
    }

    pub(super) fn count_unnamed(&self) -> Unnamed<'_> {
        self.unnamed.fetch_add(1, Relaxed);
        Unnamed(&self.unnamed)
    }
}

impl Drop for Unnamed<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
