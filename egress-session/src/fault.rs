//! Something that is wrong with the machine or with a stored file, on its way to the log and the alerts.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

const MAX_WAITING: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub agent: Option<String>,
    pub file: Option<PathBuf>,
    /// Names what is closed, the file and the cure.
    pub message: String,
}

/// Where code that cannot reach the log leaves its faults. The daemon collects them on each tick.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Vec<Fault>>>);

impl Fault {
    pub fn of_agent(agent: &str, file: impl Into<PathBuf>, message: String) -> Self {
        Self { agent: Some(agent.into()), file: Some(file.into()), message }
    }
}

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
