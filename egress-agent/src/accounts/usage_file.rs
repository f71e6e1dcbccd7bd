//! Saves one agent's ledger in `usage/`, and marks its stop in `stopped/`.

use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use egress_session::{Fault, Faults, Ledger, LedgerStore};
use egress_system::files::{make_folder, remove_file, replace_file_durably};
use egress_system::instance::Instance;
use parking_lot::Mutex;

pub(super) struct UsageFile {
    instance: Instance,
    agent: String,
    faults: Faults,
    /// What the file holds. `None` until this daemon has written it, unless it was found whole.
    saved: Mutex<Option<Ledger>>,
    fails: AtomicBool,
}

impl UsageFile {
    pub(super) fn new(instance: Instance, agent: &str, faults: Faults, saved: Option<Ledger>) -> Self {
        Self { instance, agent: agent.into(), faults, saved: saved.into(), fails: false.into() }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.fails.load(SeqCst)
    }

    /// Has the next save write the file again, if it has been removed or emptied.
    pub(super) fn notice_loss(&self) {
        let file = self.instance.usage_file(&self.agent);
        if self.saved.lock().take_if(|_| !file.metadata().is_ok_and(|file| file.len() > 0)).is_some() {
            let message = format!("{} was removed or emptied, and is written again", file.display());
            self.faults.report(Fault::of_agent(&self.agent, file, message));
        }
    }

    fn write(&self, ledger: &Ledger) -> Result<()> {
        // Each is tried whatever becomes of the other, since either is enough to keep an agent stopped.
        let marked = mark(&self.instance.stop_mark(&self.agent), ledger.stop.is_some());
        if !self.instance.usage().exists() {
            make_folder(&self.instance.usage(), 0o700)?;
        }
        replace_file_durably(&self.instance.usage_file(&self.agent), &serde_json::to_vec(ledger)?).and(marked)
    }
}

impl LedgerStore for UsageFile {
    /// Reports the first failure of a run of them. Each tick tries again.
    fn save(&self, current: &dyn Fn() -> Ledger) -> Result<()> {
        let mut saved = self.saved.lock();
        let ledger = current();
        let written = if saved.as_ref() == Some(&ledger) { Ok(()) } else { self.write(&ledger) };
        match (&written, self.fails.swap(written.is_err(), SeqCst)) {
            (Ok(()), _) => *saved = Some(ledger),
            (Err(error), false) => {
                let agent = &self.agent;
                let message = format!(
                    "the usage and state of {agent} hold but are not saved, and the daemon keeps trying: {error:#}"
                );
                self.faults.report(Fault::of_agent(agent, self.instance.usage_file(agent), message));
            }
            (Err(_), true) => {}
        }
        written
    }
}

/// Makes or removes an empty file, which needs no block on a full disk.
fn mark(path: &std::path::Path, stopped: bool) -> Result<()> {
    let change = || {
        let Some(folder) = path.parent().filter(|_| path.exists() != stopped) else { return Ok(()) };
        if stopped {
            make_folder(folder, 0o700)?;
            File::create(path)?;
        } else {
            remove_file(path)?;
        }
        File::open(folder)?.sync_all()
    };
    change().with_context(|| format!("writing {}", path.display()))
}
