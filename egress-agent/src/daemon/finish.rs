//! The end of a sandbox: its last bytes leave, its books are closed, and nothing of it is left.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_audit::Event;
use egress_policy::Reason;
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::readiness::Readiness;
use crate::sandbox::Sandbox;
use crate::vital;

/// How long what a sandbox wrote before it ended may take to leave.
const DRAIN_WITHIN: Duration = Duration::from_secs(10);
/// How long a live wrapper may take to say how the command ended.
const STATUS_WITHIN: Duration = Duration::from_secs(2);

impl Daemon {
    /// Waits for the first process to end, if there is one, and then takes the sandbox down.
    pub(crate) fn supervise(&'static self, sandbox: Arc<Sandbox>, init: Option<OwnedFd>) {
        tokio::spawn(vital::task(async move {
            if let Some(Ok(init)) = init.map(Readiness::of) {
                let _ = init.changed().await;
            }
            self.drain(&sandbox).await;
            let ended = sandbox.ended.clone();
            let _ = tokio::task::spawn_blocking(move || vital::run(|| self.close_books(&sandbox))).await;
            ended.cancel();
        }));
    }

    async fn drain(&self, sandbox: &Sandbox) {
        // For a process that the wrapper put into the cgroup besides the first.
        let _ = sandbox.spec.cgroup.kill();
        sandbox.ending.cancel();
        sandbox.tasks.close();
        let flows = &sandbox.session.flows;
        let drained = async {
            sandbox.tasks.wait().await;
            while self.events.read() && sandbox.wall.has_unread_events() || flows.is_sending_directly() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        if timeout(DRAIN_WITHIN, drained).await.is_err() {
            flows.end_all(Reason::Revoked);
        }
        if sandbox.spec.wrapper_is_alive() {
            let _ = timeout(STATUS_WITHIN, sandbox.status.subscribe().wait_for(Option::is_some)).await;
        }
    }

    fn close_books(&self, sandbox: &Sandbox) {
        let (session, agent) = (&sandbox.session, sandbox.spec.agent.clone());
        // From here the wall drops whatever the sandbox's sockets still hold.
        sandbox.wall.slot.id.store(0, SeqCst);
        while self.events.read_for_an_end() && sandbox.wall.has_unread_events() {}
        session.flows.close_all();
        session.budget.review();
        session.verdicts.flush_denials(true);
        self.accounts.keep_denials(&agent, session.verdicts.recent_denials());
        self.collect_faults();
        let status = sandbox.status.borrow().flatten();
        self.outputs.recorder.write_or_keep(Event::Exit { agent, session: sandbox.id().into(), status });
        self.outputs.recorder.seal();
        // Before the folder goes, which is what tells the next daemon to trust the kernel's meter.
        let _ = session.budget.account.save();
        sandbox.remove();
        self.sandboxes.remove(sandbox);
    }
}
