//! Puts a daemon together from what the last one left, and leaves things in order for the next.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};
use egress_audit::Event;
use egress_gateway::{Inspection, Shared};
use egress_session::{Alert, Clock, Faults, Services};
use egress_system::clock::boot_time;
use egress_system::files::make_folder;
use egress_system::instance::Instance;
use egress_system::policy_file::LoadedPolicy;
use egress_system::wall::Kernel;

use super::{Daemon, adopt};
use crate::accounts::Accounts;
use crate::alerts::Alerts;
use crate::events::Events;
use crate::outputs::Outputs;
use crate::recorder::Recorder;
use crate::sandbox::Sandboxes;

struct SystemClock;

impl Clock for SystemClock {
    fn time(&self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }

    fn boot_time(&self) -> u64 {
        boot_time()
    }
}

impl Daemon {
    pub(crate) fn open(
        instance: Instance,
        policy: Option<LoadedPolicy>,
        faults: Faults,
    ) -> Result<&'static Daemon> {
        for (folder, mode) in [(instance.sandboxes(), 0o711), (instance.usage(), 0o700)] {
            make_folder(&folder, mode).with_context(|| format!("making {}", folder.display()))?;
        }
        let mut left = adopt::left_behind(&instance)?;
        let (recorder, alerts) =
            (Recorder::open(&instance.state_dir)?, Alerts::start(&instance.state_dir, &faults)?);
        let (kernel, ring) = Kernel::open(&instance.tag(), !left.is_empty())?;
        let outputs =
            Arc::new(Outputs { recorder, alerts, metrics: Default::default(), faults: faults.clone() });
        let (shared, sandboxes) = (Arc::new(Shared::new(&instance.state_dir)), Arc::<Sandboxes>::default());
        let services =
            Services { record: outputs.clone(), clock: Arc::new(SystemClock), machine: shared.host.clone() };
        let (leaving, settings, changes) = Default::default();
        let daemon: &'static Daemon = Box::leak(Box::new(Daemon {
            inspection: Inspection::new(&instance, &faults),
            accounts: Accounts::new(instance.clone(), kernel.meters, services, faults),
            events: Events::new(ring, sandboxes.clone(), shared.host.clone()).into(),
            kernel: kernel.into(),
            policy_file: policy.as_ref().map(|policy| policy.source.file.clone()),
            policy: Default::default(),
            instance,
            outputs,
            shared,
            sandboxes,
            leaving,
            settings,
            changes,
        }));
        left.extend(daemon.lost_sandboxes(&left));
        daemon.note_state("start", left.len());
        daemon.adopt_meters(&left)?;
        if let Some(policy) = policy {
            let _ = fs::remove_dir_all(daemon.instance.last_runs());
            daemon.start_on(policy.into());
        }
        daemon.adopt(left)?;
        daemon.check_ca_key();
        daemon.collect_faults();
        Ok(daemon)
    }

    /// Leaves running sandboxes as a crash would, but with every total on record.
    pub(crate) fn shut_down(&self) {
        let _changes = self.changes.lock();
        self.events.read();
        let sandboxes = self.sandboxes.all();
        for sandbox in &sandboxes {
            sandbox.session.flows.close_carried();
            sandbox.session.verdicts.flush_denials(true);
        }
        self.accounts.save();
        self.inspection.stores.sync();
        self.collect_faults();
        self.note_state("stop", 0);
        if let Some(checkpoint) = self.outputs.recorder.close() {
            self.outputs.alerts.raise(Alert::Checkpoint(checkpoint));
        }
        if sandboxes.is_empty() {
            self.kernel.release();
        }
    }

    fn note_state(&self, state: &str, adopted: usize) {
        let version = env!("CARGO_PKG_VERSION").into();
        self.outputs.recorder.write_or_keep(Event::Daemon {
            state: state.into(),
            version,
            adopted: adopted as u32,
        });
    }
}
