//! Spends an agent's allowance under one sandbox's limits, and stops the agent when it is used up.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use egress_audit::Event;
use egress_common::cause;
use egress_policy::{Action, Decision, Limit, OnExceed, Reason};

use crate::account::Account;
use crate::alert::Alert;
use crate::leasing::LEASE_WITHIN;
use crate::scope::Scope;

/// The most payload that the kernel counts at once.
const MAX_PACKET: u64 = 64 << 10;

#[derive(Clone)]
pub struct Budget {
    pub account: Arc<Account>,
    pub(crate) scope: Arc<Scope>,
}

impl Budget {
    /// Seconds until the per-minute limit lets another call through.
    pub fn retry_after(&self) -> u64 {
        self.scope
            .rules()
            .agent
            .budget()
            .calls_per_minute
            .map_or(1, |limit| self.account.call_ceiling(limit).1)
    }

    pub fn limits_bytes(&self) -> bool {
        self.scope.slot().byte_limit.load(SeqCst) != u64::MAX
    }

    /// Why nothing may leave, while the agent is stopped.
    pub fn check_not_stopped(&self) -> Result<(), Reason> {
        if self.account.meter.cut.load(SeqCst) == 0 {
            return Ok(());
        }
        Err(self.account.stopped().map_or(Reason::Frozen, |stop| stop.reason()))
    }

    /// Gives the kernel the limits that hold for now.
    pub fn write_limits(&self) {
        let (slot, per_minute) = (self.scope.slot(), self.scope.rules().agent.budget().calls_per_minute);
        let (calls, bytes) = (self.hard_limit(Limit::Calls), self.hard_limit(Limit::Bytes));
        self.account.with_leased_limits(|leased_calls, leased_bytes| {
            slot.call_limit.store(calls.min(leased_calls), SeqCst);
            slot.byte_limit.store(bytes.min(leased_bytes), SeqCst);
        });
        slot.call_ceiling
            .store(per_minute.map_or(u64::MAX, |limit| self.account.call_ceiling(limit).0), SeqCst);
    }

    /// Acts on a limit that the kernel has enforced, and alerts on those that are near.
    pub fn review(&self) {
        let limit = match self.scope.slot().over_limit.swap(0, SeqCst) as u16 {
            cause::CALLS => Some(Limit::Calls),
            cause::BYTES => Some(Limit::Bytes),
            _ => None,
        };
        self.warn();
        let Some(limit) = limit else { return };
        let (most, used) = (self.hard_limit(limit), self.account.usage().of(limit));
        match (limit, self.account.leased(limit).filter(|_| used < most)) {
            (Limit::Calls, Some(_)) => self.account.ask_for_lease(limit, used + 1, 0),
            // The kernel does not say how large the packet was.
            (_, Some(leased)) if leased < most => {
                self.account.ask_for_lease(limit, leased.max(used) + 1, used.saturating_add(MAX_PACKET))
            }
            // Under a fleet, calls are also held back while a direct flow's destination is unpaid.
            (Limit::Calls, None) if used < most && self.account.is_in_a_fleet() => {}
            _ if most != u64::MAX => _ = self.exceed(limit),
            _ => {}
        }
    }

    /// Why the kernel has refused something at a daily limit. Call it after [`Budget::review`].
    pub fn reason_at_limit(&self) -> Reason {
        let goes_on = self.account.is_in_a_fleet() && self.check_not_stopped().is_ok();
        if goes_on { Reason::LeaseUnavailable } else { Reason::BudgetExceeded }
    }

    /// Gives the kernel a lease that has changed, unless the slot is no longer this daemon's to write.
    pub(crate) fn follow_lease(&self) {
        if self.account.is_in_a_fleet() && self.scope.owns_slot() && !self.scope.is_handed_over() {
            self.write_limits();
        }
    }

    /// Spends the call, the host and the bytes of a verdict.
    pub(crate) fn pay(&self, decision: &Decision) -> Result<(), Reason> {
        if decision.event.is_call() {
            self.spend_call()?;
        }
        let paid = self.spend_host(decision).and_then(|()| self.spend_bytes(decision.bytes.unwrap_or(0)));
        paid.inspect_err(|_| self.refund(decision))
    }

    /// Takes back the call of a verdict that came to nothing.
    pub(crate) fn refund(&self, decision: &Decision) {
        if decision.event.is_call() {
            self.refund_call();
        }
    }

    pub(crate) fn spend_bytes(&self, bytes: u64) -> Result<(), Reason> {
        let (counted, limit) = (&self.account.meter.bytes, &self.scope.slot().byte_limit);
        let mut deadline = None;
        loop {
            let fits =
                |sent: u64| sent.checked_add(bytes).filter(|sent| bytes == 0 || *sent <= limit.load(SeqCst));
            let before = match counted.fetch_update(SeqCst, SeqCst, fits) {
                // A lease may have been given back between that look at the limit and the count.
                Ok(before) if fits(before).is_some() => return Ok(()),
                Ok(before) => {
                    let _ = counted.fetch_update(SeqCst, SeqCst, |sent| sent.checked_sub(bytes));
                    before
                }
                Err(before) => before,
            };
            self.make_room(Limit::Bytes, before.saturating_add(bytes), &mut deadline)?;
        }
    }

    /// Counts the destination of something that has left already. If that is one too many, the agent is stopped.
    pub(crate) fn count_host(&self, decision: &Decision) {
        if let Ok(Some(need)) = self.visit(decision, true) {
            self.follow_lease();
            self.account.ask_for_lease(Limit::Hosts, need, 0);
        }
    }

    /// For a count that has met its limit: stops the agent, or in a fleet returns once the lease may reach `need`.
    /// The first call sets `deadline`.
    pub(crate) fn make_room(
        &self,
        limit: Limit,
        need: u64,
        deadline: &mut Option<Instant>,
    ) -> Result<(), Reason> {
        if need > self.hard_limit(limit) {
            return Err(self.exceed(limit));
        }
        self.renew_lease(limit, need, deadline)
    }

    /// The same for a `need` that may lie past the limit.
    pub(crate) fn renew_lease(
        &self,
        limit: Limit,
        need: u64,
        deadline: &mut Option<Instant>,
    ) -> Result<(), Reason> {
        if !self.account.is_in_a_fleet() {
            return Err(self.exceed(limit));
        }
        if self.scope.is_handed_over() {
            // This has the next daemon renew the lease, and the client's retry goes there.
            self.exceed(limit);
            return Err(Reason::LeaseUnavailable);
        }
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + LEASE_WITHIN);
        self.account.await_lease(limit, need, deadline)?;
        self.follow_lease();
        if self.scope.owns_slot() { Ok(()) } else { Err(Reason::Revoked) }
    }

    fn spend_host(&self, decision: &Decision) -> Result<(), Reason> {
        let mut deadline = None;
        while let Some(need) = self.visit(decision, false)? {
            self.make_room(Limit::Hosts, need, &mut deadline)?;
        }
        Ok(())
    }

    /// Returns the lease that the destination takes, if this host lacks it. It is then counted only if it `has_left`.
    fn visit(&self, decision: &Decision, has_left: bool) -> Result<Option<u64>, Reason> {
        let host = match (decision.event, &decision.host, decision.ip) {
            (Action::Accept, ..) | (_, None, None) => return Ok(None),
            (_, Some(host), _) => Cow::from(host),
            (_, None, Some(ip)) => ip.to_string().into(),
        };
        let limit = self.hard_limit(Limit::Hosts);
        let mut ledger = self.account.ledger.lock();
        let lacking = self.account.lease_for_a_visit(&ledger, &host, has_left);
        let fits = lacking.is_some() && !has_left || ledger.visit(&host, decision.bytes.unwrap_or(0), limit);
        drop(ledger);
        if fits { Ok(lacking) } else { Err(self.exceed(Limit::Hosts)) }
    }

    /// Counts as the kernel programs do: add, look, and take back what did not fit.
    fn spend_call(&self) -> Result<(), Reason> {
        let (meter, slot) = (self.account.meter, self.scope.slot());
        let mut deadline = None;
        loop {
            let (today, ever) = (meter.calls.fetch_add(1, SeqCst), meter.calls_ever.fetch_add(1, SeqCst));
            let spent = today >= slot.call_limit.load(SeqCst);
            if !spent && ever < slot.call_ceiling.load(SeqCst) {
                return Ok(());
            }
            self.refund_call();
            if !spent {
                return Err(Reason::RateLimited);
            }
            self.make_room(Limit::Calls, today + 1, &mut deadline)?;
        }
    }

    fn refund_call(&self) {
        for count in [&self.account.meter.calls, &self.account.meter.calls_ever] {
            let _ = count.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1));
        }
    }

    fn warn(&self) {
        let (rules, usage, record) =
            (self.scope.rules(), self.account.usage_against_budget(), &self.scope.services.record);
        let budget = rules.agent.budget();
        let passed = if budget.on_exceed == OnExceed::Alert { budget.exceeded(&usage) } else { Vec::new() };
        for limit in budget.warnings(&usage) {
            let exceeded = passed.contains(&limit);
            let mut ledger = self.account.ledger.lock();
            let is_news = ledger.warned.insert(limit) | (exceeded && ledger.exceeded.insert(limit));
            drop(ledger);
            if is_news {
                let spending = self.account.spending(budget.limit(limit).map(|most| (limit, most)), exceeded);
                let (agent, used, allowed) = (spending.agent.clone(), spending.used, spending.allowed);
                record.write_or_keep(Event::Budget {
                    agent,
                    limit: limit.key().into(),
                    used,
                    allowed,
                    exceeded,
                });
                record.alert(Alert::Budget(spending));
            }
        }
    }

    pub(crate) fn hard_limit(&self, limit: Limit) -> u64 {
        let rules = self.scope.rules();
        let budget = rules.agent.budget();
        budget.limit(limit).filter(|_| budget.on_exceed != OnExceed::Alert).unwrap_or(u64::MAX)
    }

    pub(crate) fn exceed(&self, limit: Limit) -> Reason {
        if self.scope.is_handed_over() {
            // As the kernel does, so that the daemon which has the ledger stops the agent. That one counts hosts and
            // tokens itself.
            let cause = if limit == Limit::Calls { cause::CALLS } else { cause::BYTES };
            if matches!(limit, Limit::Calls | Limit::Bytes) && self.scope.owns_slot() {
                self.scope.slot().over_limit.store(cause.into(), SeqCst);
            }
            return Reason::BudgetExceeded;
        }
        self.warn();
        let action = self.scope.rules().agent.budget().on_exceed;
        self.account.stop(action, Some((limit, self.hard_limit(limit))), None, None);
        Reason::BudgetExceeded
    }
}
