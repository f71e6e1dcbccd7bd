//! One sandbox, as the daemon knows it.

mod advice;
mod claims;
mod denials;
mod flows;
mod grants;
mod journal;
mod listen_users;
mod notices;
mod rules;
mod verdicts;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use egress_common::{Binding, MAX_AGENTS, MAX_SANDBOXES, Sandbox, flag};
use egress_policy::{Agent, Network};
use egress_proto::Start;
use egress_proto::paths::FOLDERS_INSIDE;
use egress_system::cgroup::Cgroup;
use egress_system::files::{make_folder, replace_file};
use egress_system::instance::Instance;
use egress_system::policy_file::LoadedPolicy;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Daemon;
use super::account::Account;
pub(crate) use claims::Origin;
pub(crate) use flows::Flow;
pub(super) use rules::Rules;

pub(crate) struct Session {
    pub(crate) daemon: &'static Daemon,
    pub(crate) id: String,
    pub(crate) uid: u32,
    /// What `--context` gave.
    pub(crate) context: BTreeMap<String, String>,
    pub(crate) spec: Spec,
    /// Its settings and counters in the kernel.
    pub(crate) slot: &'static Sandbox,
    pub(crate) tools: crate::tools::Memory,
    pub(crate) lookups: crate::resolver::Lookups,
    /// Set once the sandbox is confined.
    pub(crate) gateway: OnceLock<crate::gateway::Gateway>,
    pub(crate) notices: notices::Notices,
    /// What its end waits for: listeners, and flows that still have bytes to send.
    pub(crate) tasks: TaskTracker,
    /// Cancelled once its processes are gone.
    pub(crate) ending: CancellationToken,
    /// Cancelled once its last record is sealed.
    pub(crate) ended: CancellationToken,
    /// The wrapper's last word: how the command ended, or `Some(None)` if the wrapper went without saying.
    pub(crate) status: watch::Sender<Option<Option<i32>>>,
    pub(super) account: Arc<Account>,
    pub(super) brought: Option<Arc<LoadedPolicy>>,
    pub(super) freezer_fault: Mutex<Option<String>>,
    rules: RwLock<Arc<Rules>>,
    claims: Mutex<claims::Claims>,
    flows: Mutex<flows::Flows>,
    denials: Mutex<denials::Denials>,
    journal: journal::Journal,
}

/// What is fixed when a sandbox starts, and all that the next daemon needs to adopt it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) cgroup: Cgroup,
    pub(crate) network: Network,
    pub(crate) kernel_id: u32,
    /// The wrapper's pid.
    pub(crate) wrapper: u32,
    pub(super) session: String,
    pub(super) agent: String,
    /// Whether the daemon's policy governs it.
    pub(super) from_daemon: bool,
    /// Whether this was put together from the kernel, as the file that held it is lost.
    #[serde(skip)]
    pub(super) lost: bool,
    pub(super) slot: u32,
    pub(super) meter: usize,
    pub(super) caller: u32,
    /// Whether it got a weaker guard on Unix sockets, so that it can start sandboxes of its own.
    #[serde(default)]
    pub(super) nesting: bool,
    /// The Unix sockets that it has a proxy for. A reload can close them, and cannot add one.
    #[serde(default)]
    pub(crate) unix_sockets: Vec<PathBuf>,
    pub(super) started: jiff::Timestamp,
    pub(super) start: Start,
}

const SPEC: &str = "sandbox.json";

impl Session {
    pub(super) fn new(
        daemon: &'static Daemon,
        spec: Spec,
        brought: Option<Arc<LoadedPolicy>>,
        account: Arc<Account>,
        rules: Rules,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            daemon,
            id: spec.session.clone(),
            uid: spec.start.uid,
            context: spec.start.context.clone(),
            slot: daemon.kernel.sandboxes.get(spec.slot as usize).context("no such slot")?,
            tools: Default::default(),
            lookups: Default::default(),
            gateway: OnceLock::new(),
            notices: Default::default(),
            tasks: TaskTracker::new(),
            ending: CancellationToken::new(),
            ended: CancellationToken::new(),
            status: watch::Sender::new(None),
            account,
            brought,
            freezer_fault: Default::default(),
            rules: RwLock::new(Arc::new(rules)),
            claims: Default::default(),
            flows: Default::default(),
            denials: Default::default(),
            journal: journal::Journal::new(&daemon.instance.sandboxes().join(&spec.session)),
            spec,
        }))
    }

    /// The folder that the sandbox sees.
    pub(crate) fn share(&self) -> PathBuf {
        self.folder().join("share")
    }

    /// Where `/proc` has the sandbox's first process, and through it the sandbox's view of the files.
    pub(super) fn init_process(&self) -> PathBuf {
        format!("/proc/{}", self.slot.init_pid.load(SeqCst)).into()
    }

    pub(super) fn is_running(&self) -> bool {
        self.gateway.get().is_some() && !self.ending.is_cancelled()
    }

    /// Makes its folder, its slot and its cgroup, in that order, so that a crash leaves nothing unaccounted for.
    pub(super) fn create(&self) -> Result<()> {
        self.make_folders()?;
        replace_file(&self.folder().join(SPEC), &serde_json::to_vec(&self.spec)?)?;

        let slot = self.slot;
        let counters = [
            &slot.flows_queued,
            &slot.flows_read,
            &slot.denials_queued,
            &slot.denials_read,
            &slot.denials_merged,
        ];
        let settings = [&slot.over_limit, &slot.init_pid, &slot.tcp_origins, &slot.udp_origins];
        counters
            .into_iter()
            .chain(settings)
            .chain(&slot.ports)
            .chain(&slot.reserved)
            .for_each(|word| word.store(0, SeqCst));
        slot.generation.store(1, SeqCst);
        slot.meter.store(self.account.index as u64, SeqCst);
        slot.flags.store(if self.spec.network == Network::Isolated { flag::ISOLATED } else { 0 }, SeqCst);
        slot.id.store(self.spec.kernel_id.into(), SeqCst);

        let cgroup = &self.spec.cgroup;
        cgroup.create()?;
        if cgroup.is_limited() {
            // The sandbox sees this cgroup as the root of the tree, and needs these to mount on.
            let mut names = FOLDERS_INSIDE.map(OsStr::new).into_iter().chain(cgroup.top());
            names.try_for_each(|name| cgroup.child(name).create())?;
        }
        self.daemon
            .kernel
            .confine(&self.spec.cgroup, Binding { slot: self.spec.slot, id: self.spec.kernel_id })
    }

    pub(super) fn make_folders(&self) -> Result<()> {
        let made = make_folder(&self.folder(), 0o711).and_then(|()| make_folder(&self.share(), 0o755));
        made.with_context(|| format!("making {}", self.folder().display()))
    }

    pub(super) fn remove(&self) {
        self.slot.id.store(0, SeqCst);
        self.remove_grants();
        // A killed process takes a moment to leave its cgroup.
        let mut removed = self.spec.cgroup.remove();
        for _ in 0..200 {
            if removed.is_err() {
                std::thread::sleep(Duration::from_millis(10));
                removed = self.spec.cgroup.remove();
            }
        }
        if let Err(error) = removed {
            tracing::warn!("{error:#}");
        }
        let _ = fs::remove_dir_all(self.folder());
    }

    /// Says whether that is a change.
    pub(super) fn set_log_full(&self, full: bool) -> bool {
        self.set_flag(flag::LOG_FULL, full)
    }

    fn set_flag(&self, flag: u64, on: bool) -> bool {
        let old = if on {
            self.slot.flags.fetch_or(flag, SeqCst)
        } else {
            self.slot.flags.fetch_and(!flag, SeqCst)
        };
        (old & flag != 0) != on
    }

    fn folder(&self) -> PathBuf {
        self.daemon.instance.sandboxes().join(&self.id)
    }
}

impl Spec {
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let spec: Self = serde_json::from_slice(&fs::read(folder.join(SPEC)).ok()?).ok()?;
        let fits = (spec.slot as usize) < MAX_SANDBOXES && spec.meter < MAX_AGENTS;
        let is_its_own = folder.ends_with(&spec.session) && spec.cgroup.is_in_a_sandbox();
        (fits && is_its_own && Agent::empty(&spec.agent).is_ok()).then_some(spec)
    }

    pub(super) fn file(&self, instance: &Instance) -> PathBuf {
        instance.sandboxes().join(&self.session).join(SPEC)
    }

    pub(super) fn wrapper_is_alive(&self) -> bool {
        Cgroup::of(self.wrapper).is_ok_and(|wrapper| wrapper.for_sandbox(&self.session) == self.cgroup)
    }
}
