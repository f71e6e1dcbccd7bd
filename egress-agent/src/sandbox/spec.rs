//! What is stored of a sandbox in `sandbox.json`.

use std::fs;
use std::path::{Path, PathBuf};

use egress_common::{MAX_AGENTS, MAX_SANDBOXES};
use egress_policy::{Agent, Network};
use egress_proto::Start;
use egress_system::cgroup::Cgroup;
use egress_system::instance::Instance;
use serde::{Deserialize, Serialize};

const SPEC: &str = "sandbox.json";

/// What is fixed when a sandbox starts, and all that the next daemon needs to adopt it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) cgroup: Cgroup,
    pub(crate) network: Network,
    pub(crate) kernel_id: u32,
    /// The wrapper's pid.
    pub(crate) wrapper: u32,
    pub(crate) session: String,
    pub(crate) agent: String,
    /// Whether the daemon's policy governs it.
    pub(crate) from_daemon: bool,
    /// Whether this was put together from the kernel, as the file that held it is lost.
    #[serde(skip)]
    pub(crate) lost: bool,
    pub(crate) slot: u32,
    pub(crate) meter: usize,
    pub(crate) caller: u32,
    /// Whether it got a weaker guard on Unix sockets, so that it can start sandboxes of its own.
    #[serde(default)]
    pub(crate) nesting: bool,
    /// The Unix sockets that it has a proxy for. A reload can close them, and cannot add one.
    #[serde(default)]
    pub(crate) unix_sockets: Vec<PathBuf>,
    pub(crate) started: jiff::Timestamp,
    pub(crate) start: Start,
}

impl Spec {
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let spec: Self = serde_json::from_slice(&fs::read(folder.join(SPEC)).ok()?).ok()?;
        let fits = (spec.slot as usize) < MAX_SANDBOXES && spec.meter < MAX_AGENTS;
        let is_its_own = folder.ends_with(&spec.session) && spec.cgroup.is_in_a_sandbox();
        (fits && is_its_own && Agent::empty(&spec.agent).is_ok()).then_some(spec)
    }

    pub(crate) fn file(&self, instance: &Instance) -> PathBuf {
        instance.sandboxes().join(&self.session).join(SPEC)
    }

    pub(crate) fn wrapper_is_alive(&self) -> bool {
        Cgroup::of(self.wrapper).is_ok_and(|wrapper| wrapper.for_sandbox(&self.session) == self.cgroup)
    }
}
