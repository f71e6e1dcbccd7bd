//! One connection of a client: what all of its requests share.

use std::pin::Pin;
use std::sync::Arc;

use egress_policy::{Decision, HostName};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::half_close::HalfClose;
use super::issued::Issued;
use super::origin::Origin;
use super::room::Room;
use super::tasks::Tasks;
use crate::daemon::Session;
use crate::gateway::dial::Upstream;
use crate::inspect::Objection;

pub(super) struct Link {
    pub(super) session: Arc<Session>,
    /// The connection, as records describe it.
    pub(super) attempt: Decision,
    /// The name that the client presented.
    pub(super) host: HostName,
    pub(super) tls: bool,
    pub(super) upstream: Upstream,
    pub(super) origin: Origin,
    pub(super) half_close: HalfClose,
    pub(super) room: Arc<Room>,
    pub(super) issued: Arc<Issued>,
    /// Fires when the sandbox's rules have been replaced.
    pub(super) rules_changed: watch::Sender<()>,
    /// Whatever can reach the server runs here.
    pub(super) tasks: Tasks,
    /// What takes over the connection once it has stopped speaking HTTP.
    pub(super) sequel: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
}

impl Link {
    /// Records a refusal of the connection itself.
    pub(super) fn deny(&self, objection: Objection) {
        self.session.deny(Decision { detail: objection.detail, ..self.attempt.clone() }, objection.refusal);
    }
}
