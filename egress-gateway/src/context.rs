//! All that the code which carries one sandbox's flows is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use egress_proto::CallerKeys;
use egress_session::Session;
use egress_system::write_behind::LaggingFile;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::check::issued::Issued;
use crate::check::s3::Uploads;
use crate::downstream::intake::Intake;
use crate::downstream::limit::ConnectionLimit;
use crate::git;
use crate::handed::Handed;
use crate::handover::Handover;
use crate::model::{self, PinFile};
use crate::outbound::Outbound;
use crate::resolver::{Host, Resolver};
use crate::resources::quotas::Quotas;
use crate::shared::Shared;
use crate::snapshot::InForce;
use crate::steering::Steering;
use crate::tools::Tools;

/// What the daemon hands over for one sandbox.
pub struct Setup {
    pub shared: Arc<Shared>,
    /// The machine, or the sandbox's container.
    pub host: Arc<Host>,
    pub in_force: Arc<InForce>,
    pub steering: Arc<dyn Steering>,
    /// The folder that the sandbox sees.
    pub share: PathBuf,
    /// Keeps the hashes of the tokens and cookies that servers have given it.
    pub issued: Arc<LaggingFile>,
    /// What `--context` gave.
    pub context: BTreeMap<String, String>,
    /// The keys that it was started with.
    pub keys: CallerKeys,
    pub pins: PinFile,
    /// The repositories that it may write by default, each like `github.com/acme/app`.
    pub remotes: Vec<String>,
    /// What the sandbox's end waits for: listeners, and flows that still have bytes to send.
    pub tasks: TaskTracker,
    /// Cancelled once its processes are gone.
    pub ending: CancellationToken,
}

pub struct Gateway {
    pub resolver: Arc<Resolver>,
    pub tools: Arc<Tools>,
    pub handover: Handover<Handed>,
    pub(crate) session: Arc<Session>,
    pub(crate) in_force: Arc<InForce>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) steering: Arc<dyn Steering>,
    pub(crate) outbound: Outbound,
    pub(crate) share: PathBuf,
    pub(crate) tasks: TaskTracker,
    pub(crate) ending: CancellationToken,
    pub(crate) connections: ConnectionLimit,
    pub(crate) intake: Intake,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) uploads: Uploads,
    pub(crate) issued: Arc<Issued>,
    pub(crate) git: git::Memory,
    pub(crate) model: model::Memory,
}

impl Gateway {
    pub fn new(
        Setup {
            shared,
            host,
            in_force,
            steering,
            share,
            issued,
            context,
            keys,
            pins,
            remotes,
            tasks,
            ending,
        }: Setup,
    ) -> Self {
        let session = in_force.session.clone();
        Self {
            outbound: host.outbound.clone(),
            resolver: Resolver::new(session.clone(), host).into(),
            tools: Tools::new(in_force.clone(), context).into(),
            connections: ConnectionLimit::new(),
            intake: Intake::new(session.clone(), ending.clone()),
            quotas: Quotas::new(&shared.pools).into(),
            uploads: Uploads::default(),
            issued: Issued::open(issued).into(),
            handover: Handover::default(),
            git: git::Memory::new(remotes),
            model: model::Memory::new(keys, pins),
            session,
            in_force,
            shared,
            steering,
            share,
            tasks,
            ending,
        }
    }

    /// Call it once its [`PinFile`] has changed. It would otherwise notice within a second.
    pub fn reread_pins(&self) {
        self.model.pins.forget();
    }

    /// Starts a task that both the sandbox's end and a hand-over wait for.
    pub(crate) fn spawn_held(&self, task: impl Future<Output: Send> + Send + 'static) {
        let (hold, task) = (self.handover.hold(), Box::pin(task));
        self.tasks.spawn(async move { drop((task.await, hold)) });
    }
}
