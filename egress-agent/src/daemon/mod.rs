//! `egress-agent`: the state that the resolver, the gateway and the control socket share.
//!
//! ```text
//! Daemon ─┬─ Session, one per sandbox ─┬─ rules in force, claimed addresses ─▶ kernel grants
//!         │                            └─ verdicts, flows ─▶ Recorder ─▶ log, alerts, wrapper
//!         └─ Account, one per agent name: usage, freeze, timed grants
//! ```
//!
//! Locks are taken in this order, and none is held across an `await`: changes, ring, a session's claims,
//! its flows, its denials, an account's ledger, the recorder.

mod accepted;
mod account;
mod adopt;
mod budget;
pub(crate) mod changes;
mod events;
mod faults;
mod finish;
mod history;
mod known;
mod ledger;
mod lost;
mod own_policy;
mod recorder;
mod recovery;
mod run;
mod secret_files;
mod session;
mod settings;
mod start;
mod status;
mod tick;
mod trust;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use egress_system::instance::Instance;
use egress_system::policy_file::LoadedPolicy;
use egress_system::wall::Kernel;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use crate::alerts::{Alerts, Metrics};
use crate::ca::Ca;
use crate::fault::Faults;
use crate::inspect::Inspection;
use crate::resolver::Host;
use account::Account;
pub(crate) use events::attempt;
use recorder::Recorder;
pub(crate) use run::Options;
pub use run::main;
pub(crate) use session::{Flow, Origin, Session};

pub(crate) struct Daemon {
    pub(crate) instance: Instance,
    pub(crate) kernel: Kernel,
    pub(crate) ca: Ca,
    /// How this machine resolves names.
    pub(crate) host: Host,
    /// Cancelled once no new request is to be taken.
    pub(crate) leaving: CancellationToken,
    /// A daemon that was started on demand has none.
    policy_file: Option<PathBuf>,
    policy: RwLock<Option<Arc<LoadedPolicy>>>,
    recorder: Recorder,
    alerts: Alerts,
    metrics: Metrics,
    settings: Mutex<settings::InForce>,
    inspection: Inspection,
    faults: Faults,
    events: Mutex<events::Reader>,
    /// By the id that the kernel knows them by.
    sessions: RwLock<HashMap<u32, Arc<Session>>>,
    accounts: Mutex<BTreeMap<String, Arc<Account>>>,
    /// Held while a sandbox starts or rules change, so that no sandbox misses a change.
    changes: Mutex<()>,
}

impl Daemon {
    pub(crate) fn policy(&self) -> Option<Arc<LoadedPolicy>> {
        self.policy.read().clone()
    }

    pub(crate) fn session(&self, id: &str) -> Option<Arc<Session>> {
        self.sessions.read().values().find(|session| session.id == id).cloned()
    }

    /// Begins to leave if this daemon was started on demand and has no sandbox. Says whether it is leaving.
    pub(crate) fn leave_if_idle(&self) -> bool {
        // Whoever holds the lock is starting a sandbox, or will look again.
        if self.policy_file.is_none()
            && let Some(_changes) = self.changes.try_lock()
            && self.sessions.read().is_empty()
        {
            self.leaving.cancel();
        }
        self.leaving.is_cancelled()
    }

    fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.read().values().cloned().collect()
    }

    fn sessions_of(&self, agent: &str) -> Vec<Arc<Session>> {
        self.sessions.read().values().filter(|session| session.account.name == agent).cloned().collect()
    }
}

/// Unix seconds, which is how the policy is told the time.
pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}
