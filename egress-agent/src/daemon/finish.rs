//! The end of a sandbox: its last bytes leave, its books are closed, and nothing of it is left.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_audit::Event;
use egress_policy::Reason;
use tokio::time::{sleep, timeout};

use super::Session;
use crate::readiness::Readiness;
use crate::vital;

/// How long what a sandbox wrote before it ended may take to leave.
const LAST_BYTES: Duration = Duration::from_secs(10);
/// How long a live wrapper may take to say how the command ended.
const LAST_WORD: Duration = Duration::from_secs(2);

impl Session {
    /// Waits for the first process to end, if there is one, and then takes the sandbox down.
    pub(crate) fn supervise(self: &Arc<Self>, init: Option<OwnedFd>) {
        tokio::spawn(vital::task(supervise(self.clone(), init)));
    }

    fn close_books(&self) {
        // From here the wall drops whatever the sandbox's sockets still hold.
        self.slot.id.store(0, SeqCst);
        while self.daemon.read_events_of(Some(self)) && self.has_unread_events() {}
        self.close_all_flows();
        self.review_budget();
        self.flush_denials(true);
        if let denials @ [_, ..] = &self.recent_denials()[..] {
            *self.account.past_denials.lock() = denials.to_vec();
        }
        self.daemon.collect_faults();
        let status = self.status.borrow().flatten();
        self.daemon.recorder.write_or_keep(Event::Exit {
            agent: self.account.name.clone(),
            session: self.id.clone(),
            status,
        });
        self.daemon.recorder.seal();
        // Before the folder goes, which is what tells the next daemon to trust the kernel's meter.
        let _ = self.daemon.save_account(&self.account);
        self.remove();
        self.daemon.sessions.write().remove(&self.spec.kernel_id);
    }

    fn has_unread_events(&self) -> bool {
        let slot = self.slot;
        slot.flows_read.load(SeqCst) < slot.flows_queued.load(SeqCst)
            || slot.denials_read.load(SeqCst) < slot.denials_queued.load(SeqCst)
    }
}

async fn supervise(session: Arc<Session>, init: Option<OwnedFd>) {
    if let Some(Ok(init)) = init.map(Readiness::of) {
        let _ = init.changed().await;
    }
    // For a process that the wrapper put into the cgroup besides the first.
    let _ = session.spec.cgroup.kill();
    session.ending.cancel();
    session.tasks.close();
    let drained = async {
        session.tasks.wait().await;
        while session.daemon.read_events() && session.has_unread_events() || session.is_sending_directly() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    if timeout(LAST_BYTES, drained).await.is_err() {
        session.end_flows(|_| Some(Reason::Revoked));
    }
    if session.spec.wrapper_is_alive() {
        let _ = timeout(LAST_WORD, session.status.subscribe().wait_for(Option::is_some)).await;
    }
    let closing = session.clone();
    let _ = tokio::task::spawn_blocking(move || vital::run(|| closing.close_books())).await;
    session.ended.cancel();
}
