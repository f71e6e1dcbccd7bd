//! What the daemon does by the clock: seals, budgets, expiries, and noticing that the machine has changed.

use std::time::Duration;

use egress_gateway::UDP_IDLE;
use egress_proto::Reply;
use egress_session::Alert;
use egress_system::heap;
use sd_notify::NotifyState;
use tokio::runtime::Handle;

use super::Daemon;
use super::trust::TrustFiles;

const TICK: Duration = Duration::from_millis(250);
const PER_SECOND: u64 = 4;
/// About what a record takes on the disk, its index entry included.
const RECORD_BYTES: u64 = 512;
/// With less room than this, the next few records would fail again.
const ROOM_TO_RECOVER: u64 = 64 << 10;

/// Starts threads of its own, so that a slow disk delays no verdict and no expiry.
pub(crate) fn start(daemon: &'static Daemon) -> std::io::Result<()> {
    let runtime = Handle::current();
    let mut faulty = false;
    every_tick("tick", move |count| {
        let _context = runtime.enter();
        faulty = daemon.watch_log(faulty);
        daemon.tend_sandboxes(count);
        daemon.collect_faults();
        if count.is_multiple_of(PER_SECOND) {
            daemon.record_all_rules();
            // Through the runtime, so that the watchdog covers both it and this thread.
            runtime.spawn(async { sd_notify::notify(&[NotifyState::Watchdog]) });
        }
        if count.is_multiple_of(2 * PER_SECOND) {
            daemon
                .kernel
                .origins
                .sweep(UDP_IDLE, |id| daemon.sandboxes.get(id).map(|sandbox| sandbox.wall.slot));
        }
        if count > 3 * PER_SECOND {
            daemon.leave_if_idle();
        }
    })?;
    let mut trust_files = TrustFiles::default();
    every_tick("files", move |count| {
        if count % PER_SECOND == 1 {
            daemon.end_readers_of_secrets();
            daemon.follow_trust_files(&mut trust_files);
        }
    })?;
    let mut published = None;
    every_tick("disk", move |count| {
        if count.is_multiple_of(2) {
            daemon.write_to_disk();
        }
        if count.is_multiple_of(10 * PER_SECOND) {
            heap::trim();
        }
        if count.is_multiple_of(60 * PER_SECOND) {
            if let Err(error) = daemon.outputs.recorder.maintain() {
                daemon
                    .outputs
                    .alerts
                    .raise(Alert::Fault(format!("old audit files cannot be removed: {error}")));
            }
            let checkpoint = daemon.outputs.recorder.checkpoint();
            // Whichever thread wrote that seal, it is durable after this.
            daemon.write_to_disk();
            if std::mem::replace(&mut published, checkpoint.clone()) != checkpoint {
                checkpoint
                    .into_iter()
                    .for_each(|checkpoint| daemon.outputs.alerts.raise(Alert::Checkpoint(checkpoint)));
            }
        }
    })
}

fn every_tick(name: &str, mut work: impl FnMut(u64) + Send + 'static) -> std::io::Result<()> {
    let repeat = move || {
        for count in 1.. {
            std::thread::sleep(TICK);
            work(count);
        }
    };
    crate::vital::thread(name, repeat)
}

impl Daemon {
    fn tend_sandboxes(&self, count: u64) {
        self.events.read();
        for account in self.accounts.all() {
            account.turn_day();
            if account.retire_grants() {
                let _changes = self.changes.lock();
                self.sandboxes.of(&account.name).iter().for_each(|sandbox| self.refresh(sandbox));
            }
        }
        let hosts_changed = self.shared.host.refresh();
        for sandbox in self.sandboxes.all().iter().filter(|sandbox| sandbox.is_running()) {
            sandbox.session.budget.write_limits();
            sandbox.session.budget.review();
            sandbox.session.retry_pause();
            sandbox.session.addresses.compact();
            if hosts_changed || sandbox.session.addresses.grants_are_stale() {
                self.reapply_rules(sandbox);
            }
            sandbox.follow_listeners();
            if count.is_multiple_of(PER_SECOND) {
                sandbox.session.verdicts.flush_denials(false);
            }
        }
    }

    fn write_to_disk(&self) {
        self.outputs.recorder.seal();
        if let Err(error) = self.outputs.recorder.sync() {
            self.outputs
                .alerts
                .raise(Alert::Fault(format!("the audit log cannot be synced to disk: {error}")));
        }
        self.accounts.save();
        self.inspection.stores.sync();
        self.inspection.credentials.refresh();
    }

    /// Refuses new flows while the log cannot be written, and to an agent whose own records of today
    /// take more room than the disk has left. Returns whether the log is at fault.
    fn watch_log(&self, was_faulty: bool) -> bool {
        let disk = nix::sys::statvfs::statvfs(&self.instance.state_dir);
        let room = disk.map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
        if room > ROOM_TO_RECOVER {
            self.outputs.recorder.recover();
        }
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
