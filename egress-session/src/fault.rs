//! Faults on their way to the log and the alerts.

use std::sync::Arc;

use egress_proto::Fault;
use parking_lot::Mutex;

const MAX_WAITING: usize = 4096;

/// Where code that cannot reach the log leaves its faults. The daemon collects them on each tick.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Vec<Fault>>>);

impl Faults {
    pub fn report(&self, fault: Fault) {
        let mut waiting = self.0.lock();
        if waiting.len() < MAX_WAITING && !waiting.contains(&fault) {
            waiting.push(fault);
        }
    }

    pub fn take(&self) -> Vec<Fault> {
        std::mem::take(&mut self.0.lock())
    }
}
