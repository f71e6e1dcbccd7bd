//! The sandboxes that have begun, and whose books are not yet closed.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::handle::Sandbox;

/// By the id that the kernel knows them by.
#[derive(Default)]
pub(crate) struct Sandboxes(RwLock<HashMap<u32, Arc<Sandbox>>>);

impl Sandboxes {
    pub(crate) fn insert(&self, sandbox: Arc<Sandbox>) {
        self.0.write().insert(sandbox.spec.kernel_id, sandbox);
    }

    pub(crate) fn remove(&self, sandbox: &Sandbox) {
        self.0.write().remove(&sandbox.spec.kernel_id);
    }

    pub(crate) fn get(&self, kernel_id: u32) -> Option<Arc<Sandbox>> {
        self.0.read().get(&kernel_id).cloned()
    }

    pub(crate) fn named(&self, id: &str) -> Option<Arc<Sandbox>> {
        self.0.read().values().find(|sandbox| sandbox.id() == id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Sandbox>> {
        self.0.read().values().cloned().collect()
    }

    pub(crate) fn of(&self, agent: &str) -> Vec<Arc<Sandbox>> {
        self.0.read().values().filter(|sandbox| sandbox.spec.agent == agent).cloned().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }
}
