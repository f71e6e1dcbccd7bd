//! Spending an agent's allowance, and stopping and restarting the agent.

use std::sync::atomic::Ordering::SeqCst;

use egress_audit::{Actor, Event};
use egress_common::cause;
use egress_policy::{Limit, OnExceed, Reason, Usage};
use egress_proto::Reply;

use super::account::Account;
use super::ledger::Stop;
use super::{Daemon, Session};
use crate::alerts::{Alert, Spending};
use crate::fault::Fault;

const TOP_HOSTS: usize = 5;

impl Session {
    pub(crate) fn usage(&self) -> Usage {
        self.account.usage()
    }

    /// Seconds until the per-minute limit lets another call through.
    pub(crate) fn retry_after(&self) -> u64 {
        self.agent().budget().calls_per_minute.map_or(1, |limit| self.account.call_ceiling(limit).1)
    }

    /// Why nothing may leave, while the agent is stopped.
    pub(super) fn check_not_cut(&self) -> Result<(), Reason> {
        if self.account.meter.cut.load(SeqCst) == 0 {
            return Ok(());
        }
        Err(self.account.ledger.lock().stop.as_ref().map_or(Reason::Frozen, Stop::reason))
    }

    /// Counts as the kernel programs do: add, look, and take back what did not fit.
    pub(super) fn spend_call(&self) -> Result<(), Reason> {
        let meter = self.account.meter;
        let (today, ever) = (meter.calls.fetch_add(1, SeqCst), meter.calls_ever.fetch_add(1, SeqCst));
        let spent = today >= self.slot.call_limit.load(SeqCst);
        if !spent && ever < self.slot.call_ceiling.load(SeqCst) {
            return Ok(());
        }
        self.refund_call();
        Err(if spent { self.exceed(Limit::Calls) } else { Reason::RateLimited })
    }

    pub(super) fn refund_call(&self) {
        for count in [&self.account.meter.calls, &self.account.meter.calls_ever] {
            let _ = count.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1));
        }
    }

    pub(super) fn spend_bytes(&self, bytes: u64) -> Result<(), Reason> {
        let limit = self.slot.byte_limit.load(SeqCst);
        let fits = |sent: u64| sent.checked_add(bytes).filter(|sent| bytes == 0 || *sent <= limit);
        self.account
            .meter
            .bytes
            .fetch_update(SeqCst, SeqCst, fits)
            .map(drop)
            .map_err(|_| self.exceed(Limit::Bytes))
    }

    pub(super) fn spend_host(&self, host: &str, bytes: u64) -> Result<(), Reason> {
        if self.account.visit(host, bytes, self.hard_limit(Limit::Hosts)) {
            Ok(())
        } else {
            Err(self.exceed(Limit::Hosts))
        }
    }

    /// Gives the kernel the limits that hold for now.
    pub(super) fn write_limits(&self) {
        self.slot.call_limit.store(self.hard_limit(Limit::Calls), SeqCst);
        self.slot.byte_limit.store(self.hard_limit(Limit::Bytes), SeqCst);
        let per_minute = self.agent().budget().calls_per_minute;
        self.slot
            .call_ceiling
            .store(per_minute.map_or(u64::MAX, |limit| self.account.call_ceiling(limit).0), SeqCst);
    }

    /// Acts on a limit that the kernel has enforced, and alerts on those that are near.
    pub(super) fn review_budget(&self) {
        let limit = match self.slot.over_limit.swap(0, SeqCst) as u16 {
            cause::CALLS => Some(Limit::Calls),
            cause::BYTES => Some(Limit::Bytes),
            _ => None,
        };
        self.warn_of_budget();
        if let Some(limit) = limit.filter(|limit| self.hard_limit(*limit) != u64::MAX) {
            self.exceed(limit);
        }
    }

    fn warn_of_budget(&self) {
        let (agent, usage) = (self.agent(), self.usage());
        let budget = agent.budget();
        let passed = if budget.on_exceed == OnExceed::Alert { budget.exceeded(&usage) } else { Vec::new() };
        for limit in budget.warnings(&usage) {
            let exceeded = passed.contains(&limit);
            let mut ledger = self.account.ledger.lock();
            let is_news = ledger.warned.insert(limit) | (exceeded && ledger.exceeded.insert(limit));
            drop(ledger);
            if is_news {
                let spending = self.daemon.spending(
                    &self.account,
                    budget.limit(limit).map(|most| (limit, most)),
                    exceeded,
                );
                let (agent, used, allowed) = (spending.agent.clone(), spending.used, spending.allowed);
                self.daemon.recorder.write_or_keep(Event::Budget {
                    agent,
                    limit: limit.key().into(),
                    used,
                    allowed,
                    exceeded,
                });
                self.daemon.alerts.raise(Alert::Budget(spending));
            }
        }
    }

    fn hard_limit(&self, limit: Limit) -> u64 {
        let agent = self.agent();
        agent
            .budget()
            .limit(limit)
            .filter(|_| agent.budget().on_exceed != OnExceed::Alert)
            .unwrap_or(u64::MAX)
    }

    fn exceed(&self, limit: Limit) -> Reason {
        self.warn_of_budget();
        let (action, allowed) = (self.agent().budget().on_exceed, self.hard_limit(limit));
        self.daemon.stop(&self.account, action, Some((limit, allowed)), None, None);
        Reason::BudgetExceeded
    }

    /// Brings this sandbox, and its wrapper, in line with the agent's state.
    pub(super) fn follow_stop(&self) {
        // Held meanwhile, so that of a stop and a thaw that race, the later has the last word.
        let ledger = self.account.ledger.lock();
        let stop = ledger.stop.clone();
        self.pause(stop.as_ref().is_some_and(Stop::pauses));
        self.notices.push(Reply::Note(match &stop {
            Some(stop) => self.daemon.explain_stop(&self.account.name, stop),
            None => format!("{} may go on, with a fresh allowance", self.account.name),
        }));
        drop(ledger);
        if let Some(stop) = stop {
            self.end_flows(|_| Some(stop.reason()));
        }
    }

    /// Why its processes are not paused or running as they should be.
    pub(super) fn freezer_fault(&self) -> Option<String> {
        self.freezer_fault.lock().clone()
    }

    /// Tries again what the cgroup's freezer refused.
    pub(super) fn retry_pause(&self) {
        if self.freezer_fault().is_some() {
            let ledger = self.account.ledger.lock();
            self.pause(ledger.stop.as_ref().is_some_and(Stop::pauses));
        }
    }

    fn pause(&self, paused: bool) {
        let failure = self.spec.cgroup.freeze(paused).err().filter(|_| !self.ending.is_cancelled());
        let fault = failure.map(|error| {
            let state = if paused { "has no network, but is not paused" } else { "cannot be resumed" };
            format!(
                "sandbox {} of {} {state}, and the daemon keeps trying: {error:#}",
                self.id, self.account.name
            )
        });
        match (std::mem::replace(&mut *self.freezer_fault.lock(), fault.clone()), fault) {
            (_, None) => self.notices.push(Reply::Paused(paused)),
            (old, Some(message)) if old.as_ref() != Some(&message) => {
                self.daemon.faults.report(Fault {
                    agent: Some(self.account.name.clone()),
                    file: None,
                    message,
                });
            }
            _ => {}
        }
    }
}

impl Daemon {
    /// Cuts an agent's network, and with [`OnExceed::Freeze`] pauses its processes. Says whether that is a change.
    pub(super) fn stop(
        &self,
        account: &Account,
        action: OnExceed,
        limit: Option<(Limit, u64)>,
        by: Option<Actor>,
        why: Option<String>,
    ) -> bool {
        let stop = Stop::new(action, limit, by.as_ref().map(|by| &*by.user), why.as_deref());
        let mut ledger = account.ledger.lock();
        if ledger.stop.as_ref().is_some_and(|old| old.action == action || action != OnExceed::Freeze) {
            return false;
        }
        ledger.stop = Some(stop);
        // First, because pausing a process does not stop what it has queued.
        account.meter.cut.store(1, SeqCst);
        drop(ledger);
        self.announce_stop(account, action, limit, by, why);
        true
    }

    /// Records and saves a stop that the ledger and the meter already have, and tells everyone.
    pub(super) fn announce_stop(
        &self,
        account: &Account,
        action: OnExceed,
        limit: Option<(Limit, u64)>,
        by: Option<Actor>,
        why: Option<String>,
    ) {
        let spending = self.spending(account, limit, limit.is_some());
        self.recorder.with_reserve(|| {
            self.recorder.write_or_keep(Event::Freeze {
                agent: account.name.clone(),
                action: action.to_string(),
                limit: limit.map(|(limit, _)| limit.key().into()),
                used: limit.map(|_| spending.used),
                allowed: limit.map(|_| spending.allowed),
                by: by.clone(),
                why: why.clone(),
            });
            let _ = self.save_account(account);
        });
        self.sessions_of(&account.name).iter().for_each(|session| session.follow_stop());
        self.alerts.raise(Alert::Freeze { spending, action, by: by.map(|by| by.user), why });
    }

    /// Lets an agent go on with a fresh allowance.
    pub(super) fn restart(
        &self,
        account: &Account,
        by: Option<Actor>,
        why: Option<String>,
    ) -> std::io::Result<()> {
        let agent = account.name.clone();
        self.recorder.write(&Event::Thaw { agent: agent.clone(), by: by.clone(), why: why.clone() })?;
        let sessions = self.sessions_of(&agent);
        sessions.iter().for_each(|session| session.slot.over_limit.store(0, SeqCst));
        account.start_afresh();
        let mut ledger = account.ledger.lock();
        ledger.stop = None;
        account.meter.cut.store(0, SeqCst);
        drop(ledger);
        let _ = self.save_account(account);
        sessions.iter().for_each(|session| session.follow_stop());
        self.alerts.raise(Alert::Thaw { agent, by: by.map(|by| by.user), why });
        Ok(())
    }

    /// A new day ends a block. A freeze waits for a person.
    pub(super) fn turn_day(&self, account: &Account) {
        if account.turn_day()
            && account.ledger.lock().stop.as_ref().is_some_and(|stop| stop.action == OnExceed::Block)
        {
            let _ = self.restart(account, None, Some("a new day".into()));
        }
    }

    pub(super) fn explain_stop(&self, agent: &str, stop: &Stop) -> String {
        format!(
            "{agent} is {}: {}; to let it go on, run: {}",
            stop.state(),
            stop.why,
            self.thaw_command(agent)
        )
    }

    fn thaw_command(&self, agent: &str) -> String {
        self.instance.command(&format!("thaw {agent}"))
    }

    fn spending(&self, account: &Account, limit: Option<(Limit, u64)>, exceeded: bool) -> Spending {
        let mut hosts = account.ledger.lock().hosts.clone();
        for (host, bytes) in
            self.sessions_of(&account.name).iter().flat_map(|session| session.sent_on_open_flows())
        {
            *hosts.entry(host).or_default() += bytes;
        }
        let mut top_hosts: Vec<_> = hosts.into_iter().collect();
        top_hosts.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        top_hosts.truncate(TOP_HOSTS);
        let usage = account.usage();
        Spending {
            agent: account.name.clone(),
            limit: limit.map(|(limit, _)| limit),
            used: limit.map_or(0, |(limit, _)| usage.of(limit)),
            allowed: limit.map_or(0, |(_, most)| most),
            exceeded,
            usage,
            top_hosts,
            thaw_command: self.thaw_command(&account.name),
        }
    }
}
