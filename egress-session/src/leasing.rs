//! An account's part in a fleet: its limits are no higher than the lease that this host holds.
//!
//! The daemon renews leases on a thread of its own, with the steps here. What finds the lease used up asks that thread
//! for more. It waits only while the store answers, so a store that is down delays nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use egress_fleet::{Amounts, Answer, Demand, Holder, Lease, Renewal, Shortage, Terms};
use egress_policy::{Limit, Reason};
use egress_proto::FleetUsage;
use parking_lot::{Condvar, Mutex};

use crate::account::Account;
use crate::ledger::Ledger;

/// Longer than the store waits for the hosts' reports after it has lost its data.
pub const LEASE_WITHIN: Duration = Duration::from_secs(5);
/// Each takes a thread. Further ones are refused at once.
const MAX_WAITING: usize = 128;

/// Its lock comes after the ledger's.
#[derive(Default)]
pub(crate) struct Leasing {
    /// `None` unless a fleet shares the agent's budget.
    share: Mutex<Option<Share>>,
    changed: Condvar,
}

struct Share {
    holder: Holder,
    /// The part of the lease that is on the disk, and so may be spent.
    usable: Amounts,
    saved: Lease,
    /// Set when a direct flow has reached a new destination that the lease did not cover.
    is_overdrawn: bool,
    waiting: usize,
    renew_now: Arc<dyn Fn() + Send + Sync>,
}

impl Account {
    /// Shares the budget under these terms from now on. `renew_now` wakes the thread that renews leases.
    pub fn join_fleet(&self, fleet: &str, terms: Terms, renew_now: Arc<dyn Fn() + Send + Sync>) {
        let (transition, mut ledger, mut share) =
            (self.transition.lock(), self.ledger.lock(), self.leasing.share.lock());
        match &mut *share {
            Some(share) if share.holder.lease().fleet() == fleet => share.holder.terms = terms,
            _ => {
                let stored =
                    ledger.lease.take().filter(|lease| lease.fleet() == fleet && lease.day() == ledger.day);
                let saved = stored.unwrap_or_else(|| Lease::new(fleet, ledger.day, 0));
                let (holder, usable) = (Holder::new(saved.clone(), terms), saved.held());
                *share = Some(Share { holder, usable, saved, is_overdrawn: false, waiting: 0, renew_now });
            }
        }
        drop((share, ledger, transition));
        self.write_limits();
    }

    pub fn leave_fleet(&self) {
        self.leasing.share.lock().take();
        self.ledger.lock().lease = None;
        self.leasing.changed.notify_all();
    }

    pub fn is_in_a_fleet(&self) -> bool {
        self.leasing.share.lock().is_some()
    }

    /// What the whole fleet has spent, and what this host may still spend.
    pub fn fleet_usage(&self) -> Option<FleetUsage> {
        let used = self.used();
        self.with_share(|share| FleetUsage {
            used: share.holder.fleet_used(used).into(),
            held: Amounts::from_fn(|limit| share.usable[limit].saturating_sub(used[limit])).into(),
            shortage: share.holder.shortage().map(describe),
        })
    }

    /// Gives the whole fleet a fresh allowance, unless it has begun this round or a later one.
    pub fn begin_round(&self, round: u64) {
        let _transition = self.transition.lock();
        if self.round().is_some_and(|current| current < round) {
            self.start_afresh(round);
        }
    }

    pub fn round(&self) -> Option<u64> {
        self.with_share(|share| share.holder.lease().round())
    }

    /// Waits until the agent has something to spend, so that its first direct flow is not refused.
    pub fn prepare_to_run(&self, within: Duration) {
        let used = self.used();
        self.with_share(|share| share.holder.expect_work(self.lease_time()));
        self.wait_for_lease(Instant::now() + within, |share| {
            Limit::ALL
                .into_iter()
                .all(|limit| share.usable[limit] > used[limit] || !share.holder.is_coming(limit, used))
        });
    }

    /// The first step of a renewal, if one is due. Follow it with [`Account::save_lease`], and then send it.
    pub fn plan_renewal(&self, has_sandbox: bool) -> Option<Renewal> {
        let (_transition, now, used) = (self.transition.lock(), self.lease_time(), self.used());
        let demand = Demand { used, is_running: has_sandbox && self.stopped().is_none() };
        let keep = self.with_share(|share| {
            if share.is_overdrawn {
                share.holder.ask(Limit::Hosts, used[Limit::Hosts], 0, now);
            }
            share.holder.is_due(demand, now).then(|| share.holder.keep(used, now))
        });
        self.give_back(keep??);
        let (used, ledger) = (self.used(), self.ledger.lock());
        self.with_share(|share| {
            let counts_hosts = share.holder.terms.budget.hosts_per_day.is_some();
            share.holder.renewal(used, ledger.hosts.keys().filter(|_| counts_hosts).map(String::as_str), now)
        })
    }

    /// Follow it with [`Account::save_lease`].
    pub fn take_answer(&self, sent: &Renewal, answer: Answer) {
        let (transition, now) = (self.transition.lock(), self.lease_time());
        let Some((outcome, terms)) =
            self.with_share(|share| (share.holder.take(sent, answer, now), share.holder.terms.clone()))
        else {
            return;
        };
        let forgotten = |limit| terms.leased(limit).map_or(0, |most| outcome.forgotten[limit].min(most));
        self.meter.calls.fetch_max(forgotten(Limit::Calls), SeqCst);
        self.meter.bytes.fetch_max(forgotten(Limit::Bytes), SeqCst);
        let mut ledger = self.ledger.lock();
        ledger.tokens = ledger.tokens.max(forgotten(Limit::Tokens));
        drop((ledger, transition));
        if let Some(round) = outcome.round {
            self.begin_round(round);
        }
        if let Some((limit, most)) = outcome.spent.and_then(|limit| Some((limit, terms.leased(limit)?))) {
            self.stop(terms.budget.on_exceed, Some((limit, most)), None, None);
            // It may have been stopped already.
            self.drop_needs();
        }
    }

    /// The store has not answered.
    pub fn lose_touch(&self) {
        self.with_share(|share| share.holder.lose_touch());
        self.leasing.changed.notify_all();
    }

    /// Saves the lease if it has changed in a way that a crash must not undo, and then lets it be spent.
    pub fn save_lease(&self) -> Result<()> {
        let current = |share: &mut Share| {
            (share.holder.lease().clone(), share.holder.lease().must_be_saved_over(&share.saved))
        };
        let Some((lease, must_be_saved)) = self.with_share(current) else { return Ok(()) };
        if must_be_saved {
            self.save().inspect_err(|_| self.lose_touch())?;
        }
        let (_transition, used) = (self.transition.lock(), self.used());
        let has_grown = self.with_share(|share| {
            let (before, now) = ((share.usable, share.is_overdrawn), share.holder.lease());
            if (now.day(), now.round()) == (lease.day(), lease.round()) {
                share.usable = lease.held().min(now.held());
                share.is_overdrawn &= used[Limit::Hosts] > share.usable[Limit::Hosts];
            }
            if must_be_saved {
                share.saved = lease;
            }
            before != (share.usable, share.is_overdrawn)
        });
        if has_grown == Some(true) {
            self.write_limits();
            // The kernel's word that a limit was reached is about the old one.
            self.members().iter().for_each(|member| member.forget_excess());
            self.holds.wake();
        }
        self.leasing.changed.notify_all();
        Ok(())
    }

    /// For a daemon that is leaving. A running sandbox keeps what the kernel counts, as that goes on without a daemon.
    pub fn release_lease(&self, has_sandbox: bool) {
        let _transition = self.transition.lock();
        let is_kept = |limit| has_sandbox && limit != Limit::Tokens;
        self.give_back(Amounts::from_fn(|limit| if is_kept(limit) { u64::MAX } else { 0 }));
    }

    /// Tells the store what [`Account::release_lease`] has left, and asks for nothing.
    pub fn last_renewal(&self) -> Option<Renewal> {
        let (used, now) = (self.used(), self.lease_time());
        self.with_share(|share| share.holder.renewal(used, std::iter::empty(), now).for_leaving())
    }

    /// Runs `write` with the highest values that the calls and the bytes may reach, while they cannot change.
    pub(crate) fn with_leased_limits(&self, write: impl FnOnce(u64, u64)) {
        match &*self.leasing.share.lock() {
            Some(share) if share.is_overdrawn => write(0, share.limit(Limit::Bytes)),
            Some(share) => write(share.limit(Limit::Calls), share.limit(Limit::Bytes)),
            None => write(u64::MAX, u64::MAX),
        }
    }

    /// The highest value that this count may reach for now. `None` unless it is leased.
    pub(crate) fn leased(&self, limit: Limit) -> Option<u64> {
        self.with_share(|share| share.holder.terms.leased(limit).map(|_| share.usable[limit]))?
    }

    /// The lease that a call to a model takes, if tokens are leased.
    pub(crate) fn lease_for_a_call(&self, taken: u64, may_use: u64) -> u64 {
        self.with_share(|share| share.holder.need_of_a_call(taken, may_use)).unwrap_or(0)
    }

    /// The lease that a new destination takes, if this host lacks it. One that `has_left` is owed for.
    pub(crate) fn lease_for_a_visit(&self, ledger: &Ledger, host: &str, has_left: bool) -> Option<u64> {
        if ledger.hosts.contains_key(host) {
            return None;
        }
        self.with_share(|share| {
            let need = share.own_destinations(ledger) + 1;
            let is_lacking =
                need > share.limit(Limit::Hosts) && !share.holder.lease().is_paid_by_a_peer(host);
            share.is_overdrawn |= is_lacking && has_left;
            is_lacking.then_some(need)
        })?
    }

    /// Has the lease raised to `need`, or better to `wish`.
    pub(crate) fn ask_for_lease(&self, limit: Limit, need: u64, wish: u64) {
        self.with_share(|share| {
            if share.holder.terms.leased(limit).is_some() {
                share.holder.ask(limit, need, wish, self.lease_time());
            }
            (share.renew_now)();
        });
    }

    /// Returns once it is worth trying again to take this count to `need`.
    pub(crate) fn await_lease(&self, limit: Limit, need: u64, deadline: Instant) -> Result<(), Reason> {
        self.ask_for_lease(limit, need, need);
        let is_decided = |share: &Share| {
            let is_still_asked =
                share.holder.need(limit) >= need || share.holder.lease().held()[limit] >= need;
            let is_held_back = limit == Limit::Calls && share.is_overdrawn;
            !is_held_back && (!is_still_asked || share.usable[limit] >= need)
                || self.meter.cut.load(SeqCst) != 0
        };
        let is_decided = Instant::now() < deadline && self.wait_for_lease(deadline, is_decided);
        match self.stopped() {
            Some(stop) => Err(stop.reason()),
            None if is_decided => Ok(()),
            None => Err(Reason::LeaseUnavailable),
        }
    }

    /// Why a lease that was asked for has not come.
    pub(crate) fn lease_shortage(&self) -> String {
        let shortage = self.with_share(|share| share.holder.shortage().map(describe));
        shortage.flatten().unwrap_or_else(|| "more has been asked of the fleet; try again".into())
    }

    /// For an agent that is stopped: what was waiting has had its answer.
    pub(crate) fn drop_needs(&self) {
        self.with_share(|share| share.holder.drop_needs());
        self.leasing.changed.notify_all();
    }

    /// Comes before the counts start afresh, which would otherwise make room under the old lease.
    pub(crate) fn void_lease(&self, day: u64, round: u64) {
        let is_leased = self.with_share(|share| {
            share.holder.start_afresh(day, round);
            (share.usable, share.is_overdrawn) = Default::default();
            (share.renew_now)();
        });
        if is_leased.is_some() {
            self.write_limits();
            self.leasing.changed.notify_all();
        }
    }

    pub(crate) fn lease_to_save(&self) -> Option<Lease> {
        self.with_share(|share| share.holder.lease().clone())
    }

    /// Lowers the limits first and reads the counts then, so that whatever is spent meanwhile is in one or under the other.
    fn give_back(&self, keep: Amounts) {
        let lower = |share: &mut Share| {
            let before = share.usable;
            share.usable = before.min(keep);
            (share.holder.lease().held().min(keep) != share.holder.lease().held()).then_some(before)
        };
        let Some(before) = self.with_share(lower).flatten() else { return };
        self.write_limits();
        let set_aside = self.holds.set_aside();
        let mut spent = self.used();
        spent[Limit::Tokens] = spent[Limit::Tokens].saturating_add(set_aside);
        self.with_share(|share| {
            share.holder.give_back(keep.max(spent));
            share.usable = before.min(keep.max(spent));
        });
        self.write_limits();
    }

    /// The counts that the lease bounds.
    fn used(&self) -> Amounts {
        let (mut used, ledger) = (Amounts::from(self.usage()), self.ledger.lock());
        used[Limit::Hosts] = self.with_share(|share| share.own_destinations(&ledger)).unwrap_or(0);
        used
    }

    /// Says whether `is_over` came true, or the agent has left the fleet.
    fn wait_for_lease(&self, deadline: Instant, is_over: impl Fn(&Share) -> bool) -> bool {
        let is_hopeless = |share: &Share| {
            matches!(share.holder.shortage(), Some(Shortage::Unreachable | Shortage::Missing(_)))
        };
        let may_wait =
            |share: &mut Share| !is_over(share) && !is_hopeless(share) && share.waiting < MAX_WAITING;
        if self.with_share(may_wait) == Some(true) {
            self.services.sandboxes.may_wait(&mut || {
                let mut guard = self.leasing.share.lock();
                if let Some(share) = &mut *guard {
                    share.waiting += 1;
                    (share.renew_now)();
                }
                let goes_on = |share: &mut Option<Share>| {
                    share.as_ref().is_some_and(|share| !is_over(share) && !is_hopeless(share))
                };
                self.leasing.changed.wait_while_until(&mut guard, goes_on, deadline);
                if let Some(share) = &mut *guard {
                    share.waiting = share.waiting.saturating_sub(1);
                }
            });
        }
        self.with_share(|share| is_over(share)).unwrap_or(true)
    }

    fn write_limits(&self) {
        self.members().iter().for_each(|member| member.write_limits());
    }

    fn with_share<T>(&self, work: impl FnOnce(&mut Share) -> T) -> Option<T> {
        self.leasing.share.lock().as_mut().map(work)
    }

    fn lease_time(&self) -> u64 {
        self.services.clock.boot_time() / 1_000_000
    }
}

impl Share {
    fn limit(&self, limit: Limit) -> u64 {
        self.holder.terms.leased(limit).map_or(u64::MAX, |most| self.usable[limit].min(most))
    }

    /// Those that no other host has paid for.
    fn own_destinations(&self, ledger: &Ledger) -> u64 {
        let paid = ledger.hosts.keys().filter(|host| self.holder.lease().is_paid_by_a_peer(host));
        ledger.host_count() - paid.count() as u64
    }
}

/// The agent reads this too, so it does not say where the store is.
fn describe(shortage: &Shortage) -> String {
    match shortage {
        Shortage::Unreachable => "the fleet's store cannot be reached".into(),
        Shortage::Rebuilding => "the fleet's store is waiting for its hosts to report".into(),
        Shortage::Missing(hosts) => {
            let ids = hosts
                .iter()
                .take(8)
                .map(|id| String::from_iter(id.chars().filter(char::is_ascii_hexdigit).take(16)));
            format!(
                "the fleet's store has lost its data, and what these hosts hold is unknown until they return: {}; a thaw begins a fresh allowance",
                Vec::from_iter(ids).join(", ")
            )
        }
    }
}
