//! The end of a sandbox: its last bytes leave, its books are closed, and nothing of it is left.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_audit::Event;
use egress_helper::protocol::Need;
use egress_policy::Reason;
use egress_system::vital;
use tokio::net::unix::pipe::Receiver;
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::sandbox::Sandbox;

/// How long what a sandbox wrote before it ended may take to leave.
pub(super) const DRAIN_WITHIN: Duration = Duration::from_secs(10);
/// How long a live wrapper may take to search the working folder, and say how the command ended.
const STATUS_WITHIN: Duration = Duration::from_secs(20);

impl Daemon {
    /// Waits for the first process to end, if there is one, and then takes the sandbox down.
    pub(crate) fn supervise(&'static self, sandbox: Arc<Sandbox>, init: Option<OwnedFd>) {
        tokio::spawn(vital::task(async move {
            // The runtime's type for a pipe waits for any descriptor that can be polled, and takes no `unsafe` to make.
            if let Some(Ok(init)) = init.map(Receiver::from_owned_fd_unchecked) {
                let _ = init.readable().await;
            }
            sandbox.ending.cancel();
            if sandbox.handover.has_begun() {
                return;
            }
            self.drain(&sandbox).await;
            let close = move || self.while_serving(|| self.close_books(&sandbox));
            let _ = tokio::task::spawn_blocking(move || vital::run(close)).await;
        }));
    }

    async fn drain(&self, sandbox: &Arc<Sandbox>) {
        // This also kills a process that the wrapper put into the cgroup besides the first.
        let wall = sandbox.wall.clone();
        let wrapper_is_alive =
            tokio::task::spawn_blocking(move || wall.need(Need::End).unwrap_or(false)).await;
        sandbox.tasks.close();
        let flows = &sandbox.session.flows;
        let drained = async {
            sandbox.tasks.wait().await;
            while self.events.read() && sandbox.wall.has_unread_events() || flows.is_sending_directly() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        if timeout(DRAIN_WITHIN, drained).await.is_err() && !sandbox.handover.has_begun() {
            flows.end_all(Reason::Revoked);
        }
        if wrapper_is_alive.unwrap_or(false) {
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
        // A record holds only what an exit status can be.
        let status = sandbox.status.borrow().flatten().filter(|status| (0..=255).contains(status));
        self.outputs.recorder.write_or_keep(Event::Exit { agent, session: sandbox.id().into(), status });
        self.outputs.recorder.forget_rules(&sandbox.spec.agent, sandbox.id());
        session.budget.account.keep_labels_of(|id| id != sandbox.id() && self.sandboxes.named(id).is_some());
        let _ = session.budget.account.save();
        session.addresses.remove_grants();
        sandbox.close_notes();
        // From here the helper may give its slot to another.
        self.sandboxes.remove(sandbox);
        if sandbox.wall.need(Need::Remove).unwrap_or(false) {
            self.leaving.cancel();
        }
        sandbox.ended.cancel();
    }
}
