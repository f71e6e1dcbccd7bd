//! One sandbox: its session, its gateway and its folder, from their making to their removal.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use egress_gateway::{Gateway, InForce, Inbound, Setup, Shared, Snapshot};
use egress_policy::{Agent, Network};
use egress_session::{Account, Identity, Session};
use egress_system::files::{make_folder, replace_file};
use egress_system::instance::Instance;
use egress_system::policy_file::LoadedPolicy;
use egress_system::process::NetworkNamespace;
use egress_system::wall::Kernel;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::advice::Advice;
use super::journal::JournalFile;
use super::spec::Spec;
use super::wall::KernelWall;

pub(crate) struct Sandbox {
    pub(crate) spec: Arc<Spec>,
    /// The policy that `egress-run` brought.
    pub(crate) brought: Option<Arc<LoadedPolicy>>,
    pub(crate) session: Arc<Session>,
    pub(crate) in_force: Arc<InForce>,
    pub(crate) wall: Arc<KernelWall>,
    /// What its end waits for: listeners, and flows that still have bytes to send.
    pub(crate) tasks: TaskTracker,
    /// Cancelled once its processes are gone.
    pub(crate) ending: CancellationToken,
    /// Cancelled once its last record is sealed.
    pub(crate) ended: CancellationToken,
    /// How the wrapper says that the command ended, or `Some(None)` if the wrapper went without saying.
    pub(crate) status: watch::Sender<Option<Option<i32>>>,
    folder: PathBuf,
    /// Set once it is confined. Only an isolated one needs connections carried in.
    served: OnceLock<(Arc<Gateway>, Option<Inbound>)>,
}

impl Sandbox {
    pub(crate) fn new(
        instance: &Instance,
        kernel: &Arc<Kernel>,
        spec: Spec,
        brought: Option<Arc<LoadedPolicy>>,
        account: Arc<Account>,
        snapshot: Snapshot,
    ) -> Result<Arc<Self>> {
        let (folder, ending) = (instance.sandboxes().join(&spec.session), CancellationToken::new());
        let (id, agent) = (spec.session.clone(), spec.agent.clone());
        let Spec { kernel_id, network, started, .. } = spec;
        let (identity, spec) =
            (Identity { id, agent, uid: spec.start.uid, kernel_id, network, started }, Arc::new(spec));
        let wall = Arc::new(KernelWall::new(kernel.clone(), spec.clone(), ending.clone())?);
        let (journal, advice) =
            (JournalFile::new(&folder), Advice { spec: spec.clone(), instance: instance.clone() });
        let rules = snapshot.rules.clone();
        let session = Arc::new(Session::new(
            identity,
            rules,
            account,
            wall.clone(),
            Arc::new(journal),
            Box::new(advice),
        ));
        let in_force = InForce::new(session.clone(), snapshot).into();
        let (tasks, ended, status, served) = Default::default();
        Ok(Arc::new(Self {
            spec,
            brought,
            session,
            in_force,
            wall,
            tasks,
            ending,
            ended,
            status,
            folder,
            served,
        }))
    }

    pub(crate) fn id(&self) -> &str {
        &self.spec.session
    }

    /// The effective policy, now.
    pub(crate) fn agent(&self) -> Agent {
        self.session.rules().agent.clone()
    }

    /// Why it has no rules, if it has none.
    pub(crate) fn cut_off(&self) -> Option<String> {
        self.session.rules().cut.as_ref().map(|cut| cut.why.clone())
    }

    /// The folder that the sandbox sees.
    pub(crate) fn share(&self) -> PathBuf {
        self.folder.join("share")
    }

    /// Where `/proc` has the sandbox's first process, and through it the sandbox's view of the files.
    pub(crate) fn init_process(&self) -> PathBuf {
        format!("/proc/{}", self.wall.slot.init_pid.load(SeqCst)).into()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.served.get().is_some() && !self.ending.is_cancelled()
    }

    /// Makes its folder and then its wall, so that a crash leaves nothing unaccounted for.
    pub(crate) fn create(&self, instance: &Instance) -> Result<()> {
        self.make_folders()?;
        replace_file(&self.spec.file(instance), &serde_json::to_vec(&*self.spec)?)?;
        self.wall.build()
    }

    pub(crate) fn make_folders(&self) -> Result<()> {
        let made = make_folder(&self.folder, 0o711).and_then(|()| make_folder(&self.share(), 0o755));
        made.with_context(|| format!("making {}", self.folder.display()))
    }

    /// Puts its rules into the wall, and starts its gateway.
    pub(crate) fn serve(&self, shared: &Arc<Shared>, network: NetworkNamespace) -> Result<Arc<Gateway>> {
        self.wall.watch_sockets(&network)?;
        self.apply_rules()?;
        let gateway = Arc::new(Gateway::new(Setup {
            shared: shared.clone(),
            in_force: self.in_force.clone(),
            steering: self.wall.clone(),
            share: self.share(),
            context: self.spec.start.context.clone(),
            tasks: self.tasks.clone(),
            ending: self.ending.clone(),
        }));
        egress_gateway::listen(&gateway, &network)?;
        let inbound =
            (self.spec.network == Network::Isolated).then(|| Inbound::new(gateway.clone(), network));
        self.served.get_or_init(|| (gateway.clone(), inbound));
        // A reload may have come since the listeners took their first look-up.
        gateway.resolver.forget_answers();
        self.follow_listeners();
        Ok(gateway)
    }

    pub(crate) fn apply_rules(&self) -> Result<()> {
        let applied = self.session.apply_rules();
        self.served.get().inspect(|(gateway, _)| gateway.resolver.forget_answers());
        applied
    }

    pub(crate) fn follow_listeners(&self) {
        if let Some((_, Some(inbound))) = self.served.get() {
            inbound.follow_listeners();
        }
    }

    pub(crate) fn remove(&self) {
        self.wall.slot.id.store(0, SeqCst);
        self.session.addresses.remove_grants();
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
        let _ = fs::remove_dir_all(&self.folder);
    }
}
