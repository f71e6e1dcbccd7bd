//! The gateway's hold on a flow that it carries.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use egress_policy::{Action, Check, Decision, Permit, Reason, Refusal};

use super::{Live, Opened, Session};

/// Keeps the gateway's numbers apart from the kernel's.
const CARRIED: u64 = 1 << 63;

/// A flow that the gateway carries. Dropping it writes the `close` record.
pub(crate) struct Flow {
    session: Arc<Session>,
    live: Arc<Live>,
    /// Whether the sandbox's table of open flows has it.
    is_listed: bool,
}

impl Flow {
    /// Pays for outbound payload, before it leaves.
    pub(crate) fn spend(&self, bytes: u64) -> Result<(), Reason> {
        if let Some(reason) = self.live.ended.get() {
            return Err(*reason);
        }
        self.session.check_not_cut()?;
        self.session.spend_bytes(bytes).inspect_err(|reason| _ = self.live.ended.set(*reason))?;
        self.live.sent.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub(crate) fn received(&self, bytes: u64) {
        self.live.received.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn answered(&self, status: u16) {
        self.live.status.get_or_init(|| status);
    }

    /// Returns once the flow must end.
    pub(crate) async fn revoked(&self) -> Reason {
        *self.live.ended.wait().await
    }

    /// Notes what went wrong, for the `close` record.
    pub(crate) fn fail(&self, error: impl Display) {
        self.live.error.get_or_init(|| error.to_string());
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        let sent = Some(self.live.sent.load(Relaxed));
        if self.is_listed {
            self.session.close(self.live.opened.key, sent);
        } else {
            self.session.record_close(&self.live, self.live.opened.place(), sent);
        }
    }
}

impl Session {
    /// Like [`Session::allow`], for something that lasts.
    pub(crate) fn open(
        self: &Arc<Self>,
        attempt: Decision,
        permit: &Permit,
        observed: Option<&Refusal>,
    ) -> Result<Flow, Reason> {
        let opened = Opened::of(&attempt, permit.host().cloned(), permit.check());
        let rule = attempt.rule.clone().or_else(|| permit.rule().map(str::to_owned));
        let opens_flow = attempt.event != Action::Connect;
        let seq = self.allow(Decision { rule, check: permit.check(), opens_flow, ..attempt }, observed)?;
        Ok(self.carry(Opened { seq: Some(seq), ..opened }))
    }

    /// Like [`Session::open`], for one inspected request. Its connection is listed and can be revoked, so the
    /// request is spared the cost of the table and the journal.
    pub(crate) fn open_request(
        self: &Arc<Self>,
        attempt: Decision,
        permit: &Permit,
        observed: Option<&Refusal>,
    ) -> Result<Flow, Reason> {
        let opened = Opened::of(&attempt, permit.host().cloned(), permit.check());
        let seq = Some(self.allow(Decision { opens_flow: true, ..attempt }, observed)?);
        Ok(Flow { session: self.clone(), live: Live::new(Opened { seq, ..opened }), is_listed: false })
    }

    /// A connection from the host to a `listen` port.
    pub(crate) fn open_inbound(
        self: &Arc<Self>,
        attempt: Decision,
        user: Option<u32>,
    ) -> Result<Flow, Reason> {
        let opened = Opened { user, ..Opened::of(&attempt, None, Check::Address) };
        Ok(self.carry(Opened { seq: Some(self.allow(attempt, None)?), ..opened }))
    }

    /// A flow that spends no call and has no record, because each of its requests does.
    pub(crate) fn hold(self: &Arc<Self>, attempt: Decision, permit: &Permit) -> Result<Flow, Reason> {
        let opened = Opened::of(&attempt, permit.host().cloned(), permit.check());
        self.check_not_cut().inspect_err(|reason| drop(self.deny(attempt, (*reason).into())))?;
        Ok(self.carry(opened))
    }

    /// Those that the gateway carries end with the daemon.
    pub(in crate::daemon) fn close_carried_flows(&self) {
        self.close_where(|live| {
            live.opened.direct.is_none() && live.ended.set(Reason::DaemonUnavailable).is_ok()
        });
    }

    pub(super) fn carry(self: &Arc<Self>, opened: Opened) -> Flow {
        let mut flows = self.flows.lock();
        flows.carried += 1;
        let key = CARRIED | flows.carried;
        drop(flows);
        Flow { session: self.clone(), live: self.enter(Opened { key, ..opened }), is_listed: true }
    }
}
