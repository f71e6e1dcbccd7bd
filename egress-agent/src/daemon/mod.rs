//! What the daemon does with its parts: starting, adopting and ending sandboxes, and changing what they may do.
//!
//! ```text
//! Daemon ─┬─ Sandboxes ─▶ each a Session and a Gateway     ◀─ Events, from the kernel
//!         ├─ Accounts, one for each agent name
//!         └─ Outputs: the log, alerts, metrics
//! ```
//!
//! No part points back here. Locks are taken in this order, and none is held across an `await`: changes, the
//! ring, a session's own, the recorder.

mod accepted;
mod adopt;
mod changes;
mod faults;
mod finish;
mod history;
mod known;
mod lifetime;
mod lost;
pub(crate) mod own_policy;
mod rules;
mod secret_files;
mod settings;
mod start;
mod status;
pub(crate) mod tick;
mod trust;

use std::path::PathBuf;
use std::sync::Arc;

use egress_gateway::{Inspection, Shared};
use egress_system::instance::Instance;
use egress_system::policy_file::LoadedPolicy;
use egress_system::wall::Kernel;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use crate::accounts::Accounts;
use crate::events::Events;
use crate::outputs::Outputs;
use crate::sandbox::Sandboxes;

pub(crate) struct Daemon {
    pub(crate) instance: Instance,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) events: Arc<Events>,
    pub(crate) outputs: Arc<Outputs>,
    /// Cancelled once no new request is to be taken.
    pub(crate) leaving: CancellationToken,
    /// A daemon that was started on demand has none.
    pub(crate) policy_file: Option<PathBuf>,
    policy: RwLock<Option<Arc<LoadedPolicy>>>,
    settings: Mutex<SettingsInForce>,
    kernel: Arc<Kernel>,
    accounts: Accounts,
    shared: Arc<Shared>,
    inspection: Inspection,
    /// Held while a sandbox starts or rules change, so that no sandbox misses a change.
    changes: Mutex<()>,
}

/// The policy whose alerts, metrics and retention hold.
#[derive(Default)]
struct SettingsInForce {
    policy: Option<Arc<LoadedPolicy>>,
    metrics_server: Option<tokio::task::JoinHandle<()>>,
}

impl Daemon {
    fn policy(&self) -> Option<Arc<LoadedPolicy>> {
        self.policy.read().clone()
    }

    /// Begins to leave if this daemon was started on demand and has no sandbox. Says whether it is leaving.
    pub(crate) fn leave_if_idle(&self) -> bool {
        // Whoever holds the lock is starting a sandbox, or will look again.
        if self.policy_file.is_none()
            && let Some(_changes) = self.changes.try_lock()
            && self.sandboxes.is_empty()
        {
            self.leaving.cancel();
        }
        self.leaving.is_cancelled()
    }
}
