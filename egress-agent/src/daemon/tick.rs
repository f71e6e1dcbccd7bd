//! What the daemon does by the clock: budgets, expiries, saving, and noticing that the machine has changed.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use egress_gateway::UDP_IDLE;
use egress_proto::Reply;
use egress_session::Alert;
use egress_system::heap;
use egress_system::vital::{self, PER_SECOND, every_tick};
use tokio::runtime::Handle;

use super::Daemon;

/// About what a record takes on the disk, its index entry included.
const RECORD_BYTES: u64 = 512;
const BETWEEN_REQUEST_SAVES: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_millis(500);

/// Starts threads of its own. The first never waits for the disk, so a slow one delays no verdict and no expiry.
pub(super) fn start(daemon: &'static Daemon, save_is_due: Receiver<()>) -> std::io::Result<()> {
    let (runtime, mut faulty) = (Handle::current(), false);
    every_tick("tick", move |count| {
        let _context = runtime.enter();
        daemon.while_serving(|| {
            faulty = daemon.watch_log(faulty);
            daemon.tend_sandboxes(count);
            daemon.collect_faults();
            // Through the runtime, so that the watchdog covers both it and this thread.
            runtime.spawn(async { daemon.outputs.recorder.beat() });
            if count.is_multiple_of(2 * PER_SECOND) {
                let slot_of = |id| daemon.sandboxes.get(id).map(|sandbox| sandbox.wall.slot);
                daemon.surroundings.maps.origins.sweep(UDP_IDLE, slot_of);
            }
        });
    })?;
    let (runtime, mut key_failures) = (Handle::current(), 0);
    every_tick("files", move |count| {
        let _context = runtime.enter();
        daemon.while_serving(|| {
            daemon.retire_grants();
            if count.is_multiple_of(2) {
                daemon.inspection.credentials.refresh();
            }
            if count % PER_SECOND == 1 {
                daemon.record_all_rules();
                daemon.restore_ca_key(&mut key_failures);
            }
        });
        if count.is_multiple_of(10 * PER_SECOND) {
            heap::trim();
        }
    })?;
    vital::thread("requests", move || {
        let mut pause = BETWEEN_REQUEST_SAVES;
        loop {
            let idle_since = Instant::now();
            daemon.surroundings.approvals.wait_for_a_change();
            // Under a flood of denials it saves ever less often, and keeps the disk busy for a tenth of the time at most.
            let is_busy = idle_since.elapsed() < BETWEEN_REQUEST_SAVES;
            pause = if is_busy { (pause * 2).min(SAVE_EVERY * 2) } else { BETWEEN_REQUEST_SAVES };
            let began = Instant::now();
            let _ = daemon.save_requests();
            std::thread::sleep(pause.max(began.elapsed() * 9).min(SAVE_EVERY * 10));
        }
    })?;
    vital::thread("disk", move || {
        loop {
            let _ = save_is_due.recv_timeout(SAVE_EVERY);
            daemon.while_serving(|| {
                daemon.accounts.save();
                daemon.inspection.stores.sync();
            });
        }
    })
}

impl Daemon {
    fn tend_sandboxes(&self, count: u64) {
        self.events.read();
        self.accounts.all().iter().for_each(|account| account.turn_day());
        let hosts_changed = self.shared.host.refresh();
        for sandbox in self.sandboxes.all().iter().filter(|sandbox| sandbox.is_running()) {
            sandbox.session.budget.write_limits();
            sandbox.session.budget.review();
            sandbox.session.retry_pause();
            sandbox.session.addresses.compact();
            let is_changed =
                if sandbox.spec.container.is_some() { sandbox.machine.host.refresh() } else { hosts_changed };
            if is_changed || sandbox.session.addresses.grants_are_stale() {
                self.reapply_rules(sandbox);
            }
            sandbox.follow_listeners();
            if count.is_multiple_of(PER_SECOND) {
                sandbox.session.verdicts.flush_denials(false);
            }
        }
    }

    /// A grant ends by its date without this, which only records that, and guards against a step of the clock.
    fn retire_grants(&self) {
        for account in
            self.accounts.all().iter().filter(|account| account.retire_grants() | account.retire_passes())
        {
            let _changes = self.changes.lock();
            self.sandboxes.of(&account.name).iter().for_each(|sandbox| self.refresh(sandbox));
        }
    }

    /// Refuses new flows while the log cannot be written, and to an agent whose own records of today
    /// take more room than the disk has left. Returns whether the log is at fault.
    fn watch_log(&self, was_faulty: bool) -> bool {
        self.outputs.recorder.catch_up();
        let room = self.outputs.recorder.room();
        let fault = self.outputs.recorder.fault();
        match (&fault, was_faulty) {
            (Some(fault), false) => {
                let text = format!("the audit log cannot be written, so new flows are refused: {fault}");
                self.outputs.alerts.raise(Alert::Fault(text));
            }
            (None, true) => tracing::info!("the audit log can be written again"),
            _ => {}
        }
        let kept = self.audit_settings().keep_bytes.unwrap_or(u64::MAX);
        for sandbox in self.sandboxes.all() {
            let taken = sandbox.session.budget.account.records_today().saturating_mul(RECORD_BYTES).min(kept);
            let hogs = (taken > room)
                .then(|| "this agent's records take more room than the disk has left".to_owned());
            let cause = fault.clone().or(hogs);
            if sandbox.session.set_log_full(cause.is_some()) {
                sandbox.session.notices.push(Reply::Note(match cause {
                    Some(cause) => {
                        format!("new flows are refused, because the audit log cannot take them: {cause}")
                    }
                    None => "the audit log has room again".into(),
                }));
            }
        }
        fault.is_some()
    }
}
