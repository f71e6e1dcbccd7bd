//! Moves long work out of a connection's task, where it would stall every stream of that connection.

use tracing::Span;

use super::memory::busy;
use crate::inspect::Objection;

/// Runs `work` on a blocking thread. It fails only if the daemon stops first.
///
/// The work goes on if the caller leaves, so the thread keeps `turn`, which bounds how many such threads there are.
pub(crate) async fn run<T: Send + 'static>(
    turn: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Objection> {
    let span = Span::current();
    let working = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        span.in_scope(work)
    });
    working.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => busy("the daemon is stopping"),
    })
}
