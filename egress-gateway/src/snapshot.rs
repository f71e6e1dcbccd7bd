//! A sandbox's rules in force, together with what inspecting and dialling by them takes.

use std::sync::Arc;

use egress_session::{Rules, Session};
use parking_lot::RwLock;

use crate::inspect::Inspector;
use crate::proxy::Proxy;

/// All three parts come from one version of the policy.
#[derive(Clone)]
pub struct Snapshot {
    pub rules: Arc<Rules>,
    pub inspector: Arc<Inspector>,
    pub proxy: Option<Arc<Proxy>>,
}

pub struct InForce {
    pub(crate) session: Arc<Session>,
    snapshot: RwLock<Snapshot>,
}

impl InForce {
    /// `session` must have the snapshot's rules.
    pub fn new(session: Arc<Session>, snapshot: Snapshot) -> Self {
        Self { session, snapshot: snapshot.into() }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.read().clone()
    }

    /// Requests under way stand still until the new rules have judged them.
    pub fn replace(&self, snapshot: Snapshot) {
        let mut current = self.snapshot.write();
        self.session.replace_rules(snapshot.rules.clone());
        *current = snapshot;
    }
}
