//! Tells people what happened. Delivery has a thread of its own, so a slow receiver, journal or
//! disk never holds up a verdict.
//!
//! ```text
//! raise ─▶ merge ─▶ notice ─┬─▶ journal
//!                           └─▶ an outbox for each receiver ─▶ format ─▶ post
//! ```

mod defang;
mod format;
mod merge;
pub(crate) mod metrics;
mod notice;
mod outbox;
mod post;
mod targets;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use egress_policy::{Decision, Limit, OnExceed, Outcome, Usage};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use self::merge::{Merged, Merger};
pub(crate) use self::metrics::{AgentGauges, Metrics, Snapshot};
use self::notice::{Notice, Severity};
use self::outbox::Outbox;
pub(crate) use self::targets::Targets;
use crate::instance::make_folder;
use crate::wording::Explained;

/// The handle through which the daemon raises alerts. Only `flush` waits.
pub(crate) struct Alerts {
    inbox: Arc<Inbox>,
}

#[derive(Clone, Debug)]
pub(crate) enum Alert {
    Deny(Decision),
    Budget(Spending),
    Freeze { spending: Spending, action: OnExceed, by: Option<String>, why: Option<String> },
    Thaw { agent: String, by: Option<String>, why: Option<String> },
    Checkpoint(egress_audit::Checkpoint),
    Fault(String),
}

/// Where an agent stands against its budget.
#[derive(Clone, Debug)]
pub(crate) struct Spending {
    pub(crate) agent: String,
    /// The limit that `used` and `allowed` speak of. A freeze by hand has none.
    pub(crate) limit: Option<Limit>,
    pub(crate) used: u64,
    pub(crate) allowed: u64,
    pub(crate) exceeded: bool,
    pub(crate) usage: Usage,
    /// Bytes sent to each, the most first.
    pub(crate) top_hosts: Vec<(String, u64)>,
    pub(crate) thaw_command: String,
}

impl Alerts {
    pub(crate) fn start(state_dir: &Path) -> Result<Self> {
        let folder = state_dir.join("alerts");
        make_folder(&folder, 0o700).with_context(|| format!("making {}", folder.display()))?;
        let inbox = Arc::new(Inbox::default());
        let dispatch = dispatch(inbox.clone(), folder);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        crate::vital::thread("alerts", move || runtime.block_on(dispatch))?;
        Ok(Self { inbox })
    }

    /// Replaces the receivers. Those that stay keep what they have not yet been sent.
    pub(crate) fn configure(&self, targets: Targets) {
        self.inbox.put(|work| work.targets = Some(targets));
    }

    pub(crate) fn raise(&self, alert: Alert) {
        if !matches!(alert, Alert::Deny(Decision { quiet: true, .. })) {
            self.inbox.put(|work| work.merger.add(alert, Instant::now()));
        }
    }

    /// Sends the repeats that are being held, and waits at most `patience` for the receivers. What
    /// they have not taken by then is on disk for the next start.
    pub(crate) async fn flush(&self, patience: Duration) {
        let (done, flushed) = oneshot::channel();
        self.inbox.put(|work| work.flush = Some(done));
        let _ = tokio::time::timeout(patience, flushed).await;
    }
}

impl Drop for Alerts {
    fn drop(&mut self) {
        self.inbox.put(|work| work.stop = true);
    }
}

#[derive(Default)]
struct Inbox {
    work: Mutex<Work>,
    changed: Notify,
}

#[derive(Default)]
struct Work {
    merger: Merger,
    targets: Option<Targets>,
    flush: Option<oneshot::Sender<()>>,
    stop: bool,
}

impl Inbox {
    fn put(&self, change: impl FnOnce(&mut Work)) {
        change(&mut self.work.lock());
        self.changed.notify_one();
    }
}

async fn dispatch(inbox: Arc<Inbox>, folder: PathBuf) {
    let mut outboxes: Vec<Arc<Outbox>> = Vec::new();
    loop {
        let _ = tokio::time::timeout(Duration::from_secs(1), inbox.changed.notified()).await;
        let (due, targets, flush) = {
            let mut work = inbox.work.lock();
            if work.stop {
                return;
            }
            let flush = work.flush.take();
            (work.merger.take_due(Instant::now(), flush.is_some()), work.targets.take(), flush)
        };
        if let Some(targets) = targets {
            outboxes = outbox::rearrange(outboxes, targets, &folder);
        }
        let notices: Vec<Notice> = due.iter().map(Notice::new).collect();
        outboxes.iter().for_each(|outbox| outbox.push(&notices));
        due.iter().zip(&notices).for_each(|(merged, notice)| journal(merged, notice));
        if let Some(done) = flush {
            let outboxes = outboxes.clone();
            tokio::spawn(async move {
                for outbox in outboxes {
                    outbox.settled().await;
                }
                let _ = done.send(());
            });
        }
    }
}

/// A terminal fetches nothing, so the journal names a denied host as it is.
fn journal(merged: &Merged, notice: &Notice) {
    let line = match &merged.alert {
        Alert::Deny(decision) if !merged.various => {
            let verb = if decision.decision == Outcome::WouldDeny { "would deny" } else { "denied" };
            let times = if merged.count > 1 { format!(" {} times", merged.count) } else { String::new() };
            format!("agent {}: {verb}{times}: {}", decision.agent, Explained(decision))
        }
        Alert::Checkpoint(checkpoint) => format!("checkpoint {}", serde_json::json!(checkpoint)),
        _ => notice.lines().join("; "),
    };
    match notice.severity {
        Severity::Info => tracing::info!("{line}"),
        Severity::Warning => tracing::warn!("{line}"),
        Severity::Error | Severity::Critical => tracing::error!("{line}"),
    }
}
