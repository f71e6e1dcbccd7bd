//! Decides what to ask of the pool and what to give back, and follows its answers. Times are milliseconds of a clock
//! that never steps.

use std::collections::BTreeSet;

use egress_policy::Limit;

use super::messages::{Pool, Reminder, Reply};
use super::sizing::{self, Situation};
use super::{Amounts, Answer, Lease, Memory, Renewal, Terms};

/// A lease outlasts the agent's last sandbox by this long, so that a run of short ones shares it.
const IDLE_AFTER: u64 = 5000;
/// What was asked for is not given back for this long, so that a client which was refused can try again.
const KEEP_ASKED: u64 = 2000;
/// How long other hosts get to give their leases back, before those count as spent.
const GIVEN_BACK_WITHIN: u64 = 10_000;
const RECENT_HALF_LIFE: f64 = 30_000.0;
/// The pool waits three seconds for hosts to report, so none may renew less often than the second of these.
const RENEW_EVERY: (u64, u64) = (250, 2000);
const DESTINATIONS_AT_ONCE: usize = 256;
/// As many as the pool lists.
const MAX_DESTINATIONS: usize = 4096;

pub struct Holder {
    lease: Lease,
    pub terms: Terms,
    limits: [Pressure; 4],
    active_until: u64,
    /// `None` while the pool answers and is whole.
    shortage: Option<Shortage>,
    /// What all hosts have spent, and what this one had by then.
    fleet_used: (Amounts, Amounts),
    /// What the other hosts had left of the tokens at the last grant. A lease reaches further only for one call's sake.
    room_for_tokens: u64,
    live_hosts: u64,
    /// When the pool last answered whole, by the store's clock.
    heard: u64,
    has_seen_its_row: bool,
    must_remind: bool,
    /// The digests of the destinations that the pool lists as this host's, and how many entries have been read.
    listed: (BTreeSet<String>, usize),
    last_renewal: Option<u64>,
    pace: Pace,
}

/// What is known of one limit.
#[derive(Clone, Copy, Default)]
struct Pressure {
    need: u64,
    wish: u64,
    wish_until: u64,
    /// Since when the pool has had too little for `need`.
    short_since: Option<u64>,
    /// Whether some host is waiting for the others to give back.
    is_scarce: bool,
    recent: f64,
    last_used: u64,
}

/// How soon the next renewal may follow the last.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    AtOnce,
    WhenLow,
    /// The last one wanted more and did not get it.
    AfterAPause,
}

/// The agent on this host, at one moment.
#[derive(Clone, Copy)]
pub struct Demand {
    pub used: Amounts,
    /// Whether it has a sandbox, and is not stopped.
    pub is_running: bool,
}

/// Why a host cannot get a lease, though the budget may not be spent.
#[derive(Clone, Debug, PartialEq)]
pub enum Shortage {
    Unreachable,
    /// The store has yet to answer, or is waiting a few seconds for the hosts' reports.
    Rebuilding,
    /// The store has lost its data, and these hosts may have taken leases that no other has seen.
    Missing(Vec<String>),
}

/// What the host must do about an answer.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Begin this round, with a fresh allowance.
    pub round: Option<u64>,
    /// Raise its counters to these: the pool knows of a lease that the host has forgotten, and may have spent.
    pub forgotten: Amounts,
    /// The fleet has spent this limit.
    pub spent: Option<Limit>,
}

impl Holder {
    pub fn new(lease: Lease, terms: Terms) -> Self {
        Self {
            lease,
            terms,
            limits: Default::default(),
            active_until: 0,
            shortage: Some(Shortage::Rebuilding),
            fleet_used: Default::default(),
            room_for_tokens: u64::MAX,
            live_hosts: 1,
            heard: 0,
            has_seen_its_row: false,
            must_remind: false,
            listed: Default::default(),
            last_renewal: None,
            pace: Pace::AtOnce,
        }
    }

    /// Begins a new day or round, in which it holds nothing.
    pub fn start_afresh(&mut self, day: u64, round: u64) {
        let fresh = Self::new(Lease::new(&self.lease.fleet, day, round), self.terms.clone());
        let shortage =
            self.shortage.take_if(|shortage| *shortage == Shortage::Unreachable).or(fresh.shortage.clone());
        *self = Self { active_until: self.active_until, shortage, ..fresh };
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn shortage(&self) -> Option<&Shortage> {
        self.shortage.as_ref()
    }

    /// What the fleet has spent, given what this host has by now.
    pub fn fleet_used(&self, used: Amounts) -> Amounts {
        let (all, own) = self.fleet_used;
        Amounts::from_fn(|limit| all[limit].saturating_sub(own[limit]).saturating_add(used[limit]))
    }

    /// The lease under which a call that `may_use` so many tokens can start, once so many are `taken`.
    pub fn need_of_a_call(&self, taken: u64, may_use: u64) -> u64 {
        let need = taken.saturating_add(may_use);
        // Past its room, only a new grant shows that any tokens are left.
        if taken < self.room_for_tokens {
            need
        } else {
            need.max(self.lease.held[Limit::Tokens].saturating_add(1))
        }
    }

    /// Something waits for the lease to reach `need`, and would be better served by `wish`.
    pub fn ask(&mut self, limit: Limit, need: u64, wish: u64, now: u64) {
        let pressure = &mut self.limits[limit as usize];
        if need > self.lease.held[limit] {
            pressure.need = pressure.need.max(need);
        }
        let earlier = if now < pressure.wish_until { pressure.wish } else { 0 };
        (pressure.wish, pressure.wish_until) =
            (earlier.max(wish).max(need).max(pressure.need), now + KEEP_ASKED);
    }

    /// The lease that something still waits for, or zero.
    pub fn need(&self, limit: Limit) -> u64 {
        self.limits[limit as usize].need
    }

    /// For an agent that is stopped: nothing waits any longer.
    pub fn drop_needs(&mut self) {
        for pressure in &mut self.limits {
            (pressure.need, pressure.wish_until, pressure.short_since) = (0, 0, None);
        }
    }

    /// The agent is about to run, and should have a lease by then.
    pub fn expect_work(&mut self, now: u64) {
        self.active_until = now + IDLE_AFTER;
    }

    /// Whether a lease on this limit is worth waiting for.
    pub fn is_coming(&self, limit: Limit, used: Amounts) -> bool {
        self.terms.leased(limit).is_some() && self.headroom(limit, used) > 0
    }

    /// Whether it is time for a renewal. Call it several times a second.
    pub fn is_due(&mut self, demand: Demand, now: u64) -> bool {
        if demand.is_running {
            self.expect_work(now);
        }
        let Some(waited) = self.last_renewal.map(|last| now.saturating_sub(last)) else { return true };
        // About a thousand renewals a second from the whole fleet.
        let usual = self.live_hosts.saturating_mul(self.terms.agents).clamp(RENEW_EVERY.0, RENEW_EVERY.1);
        let is_low = || self.want(demand.used, now) != self.lease.held;
        match self.pace {
            Pace::AtOnce => true,
            Pace::WhenLow => waited >= usual || is_low(),
            Pace::AfterAPause => waited >= usual || waited >= usual / 4 && is_low(),
        }
    }

    /// What it need not hold beyond. Lower the limits to this, and then [`give_back`](Self::give_back) what they allow.
    pub fn keep(&self, used: Amounts, now: u64) -> Amounts {
        Amounts::from_fn(|limit| {
            let (held, (target, headroom)) = (self.lease.held[limit], self.target(limit, used, now));
            let pressure = &self.limits[limit as usize];
            // Hosts that each kept too little for their calls would wait for one another.
            let is_too_little = limit == Limit::Tokens && pressure.is_scarce && pressure.need > held;
            let (target, headroom) = if is_too_little { (used[limit], 0) } else { (target, headroom) };
            // Nobody else could use it before the pool answers again.
            let is_of_use_to_others = self.shortage.is_none() && held > target.saturating_add(headroom);
            if is_of_use_to_others { target } else { held }
        })
    }

    /// From now on nothing on this host can take its counters past `levels`.
    pub fn give_back(&mut self, levels: Amounts) {
        self.lease.held = self.lease.held.min(levels);
    }

    /// `destinations` are those that the agent has used here, if `hosts_per_day` is set.
    pub fn renewal<'a>(
        &mut self,
        used: Amounts,
        destinations: impl Iterator<Item = &'a str>,
        now: u64,
    ) -> Renewal {
        let used = used.capped();
        let elapsed = now.saturating_sub(self.last_renewal.unwrap_or(now));
        for (limit, pressure) in Limit::ALL.into_iter().zip(&mut self.limits) {
            let spent = self.last_renewal.map_or(0, |_| used[limit].saturating_sub(pressure.last_used));
            pressure.recent =
                pressure.recent * 0.5_f64.powf(elapsed as f64 / RECENT_HALF_LIFE) + spent as f64;
            pressure.last_used = used[limit];
        }
        (self.last_renewal, self.pace) = (Some(now), Pace::AfterAPause);
        self.lease.claim = self.lease.claim.min(self.lease.held.max(used));

        let Lease { day, round, held, version, claim, ref memory, ref paid_by_peers, .. } = self.lease;
        let is_unlisted =
            |digest: &String| !paid_by_peers.contains(digest) && !self.listed.0.contains(digest);
        Renewal {
            day,
            round,
            generation: memory.generation.clone(),
            version,
            notice: memory.notice,
            roster: memory.roster,
            limit: Amounts::from_fn(|limit| self.terms.leased(limit).unwrap_or(0)),
            held,
            used,
            need: Amounts::from_fn(|limit| self.terms.leased(limit).map_or(0, |_| self.need(limit))).capped(),
            want: self.want(used, now).capped(),
            destinations: destinations
                .map(crate::digest)
                .filter(is_unlisted)
                .take(DESTINATIONS_AT_ONCE)
                .collect(),
            listed: self.listed.1,
            leaving: false,
            reminder: self.must_remind.then(|| Reminder { memory: memory.clone(), claim, heard: self.heard }),
        }
    }

    /// The last renewal got no answer.
    pub fn lose_touch(&mut self) {
        self.pause_for(Shortage::Unreachable);
    }

    /// `sent` must be the latest renewal.
    pub fn take(&mut self, sent: &Renewal, Answer(reply): Answer, now: u64) -> Outcome {
        if (sent.day, sent.round) != (self.lease.day, self.lease.round) {
            return Outcome::default();
        }
        self.must_remind = false;
        match reply {
            Reply::Round(round) => return Outcome { round: Some(round), ..Outcome::default() },
            Reply::Remind(_) => {
                self.pause_for(Shortage::Rebuilding);
                self.must_remind = true;
                if sent.reminder.is_none() {
                    self.pace = Pace::AtOnce;
                }
            }
            Reply::Rebuilding(charge) => {
                self.pause_for(Shortage::Rebuilding);
                return Outcome { forgotten: self.forgotten(sent, charge), ..Outcome::default() };
            }
            Reply::Missing(hosts) => self.pause_for(Shortage::Missing(hosts)),
            Reply::Pool(pool) => return self.follow(sent, *pool, now),
        }
        Outcome::default()
    }

    fn follow(&mut self, sent: &Renewal, mut pool: Pool, now: u64) -> Outcome {
        let not_granted =
            Amounts::from_fn(|limit| if pool.granted[limit] == 0 { pool.charge[limit] } else { 0 });
        let mut outcome = Outcome { forgotten: self.forgotten(sent, not_granted), ..Outcome::default() };
        let has_news_of_destinations = self.list(sent, &mut pool);
        let is_another = pool.generation != sent.generation;
        // The pool waits for this host to confirm an announcement, and grants nothing to an outdated renewal.
        let was_outdated =
            pool.version != sent.version && pool.granted == Amounts::default() && sent.want != sent.held;
        if is_another || pool.notice != sent.notice || was_outdated {
            // A store that never agrees is not asked in a tight loop.
            self.pace = if self.shortage.is_some() || !is_another { Pace::AtOnce } else { Pace::AfterAPause };
        } else if sent.want.min(sent.held.max(pool.granted)) == sent.want {
            self.pace = Pace::WhenLow;
        }

        let lease = &mut self.lease;
        lease.held = lease.held.max(pool.granted.min(sent.want));
        (lease.version, lease.claim) = (pool.version, pool.charge);
        lease.memory = Memory {
            members: pool.members.unwrap_or_else(|| std::mem::take(&mut lease.memory.members)),
            generation: pool.generation,
            stamp: pool.stamp,
            total: pool.total,
            horizon: pool.horizon,
            notice: pool.notice,
            roster: pool.roster,
        };
        (self.shortage, self.heard) = (None, pool.now);
        (self.fleet_used, self.live_hosts) = ((pool.used, sent.used), pool.live);
        let leased_to_others = Amounts::from_fn(|limit| pool.total[limit].saturating_sub(pool.charge[limit]));
        if pool.granted[Limit::Tokens] > 0 {
            self.room_for_tokens = sent.limit[Limit::Tokens].saturating_sub(leased_to_others[Limit::Tokens]);
        }

        for (limit, pressure) in Limit::ALL.into_iter().zip(&mut self.limits) {
            pressure.is_scarce = pool.scarce[limit] != 0;
            if pressure.need != 0 && pressure.need <= lease.held[limit] {
                (pressure.need, pressure.wish_until) = (0, now + KEEP_ASKED);
            }
            // What waits may be for one of the new destinations, and asks again if it is not.
            if limit == Limit::Hosts && has_news_of_destinations {
                pressure.need = 0;
            }
            let (need, most) = (sent.need[limit].min(pressure.need), sent.limit[limit]);
            let fits_beside = |others: u64| need == 0 || others.saturating_add(need) <= most;
            if fits_beside(leased_to_others[limit]) {
                pressure.short_since = None;
                continue;
            }
            let waited = now.saturating_sub(*pressure.short_since.get_or_insert(now));
            let is_spent = if limit == Limit::Tokens {
                // Needs and leases of tokens are estimates, of which most comes back, so neither stops the agent.
                pool.used[limit] >= most
            } else {
                waited >= GIVEN_BACK_WITHIN || !fits_beside(pool.used[limit].saturating_sub(sent.used[limit]))
            };
            if is_spent {
                outcome.spent.get_or_insert(limit);
            }
        }
        outcome
    }

    /// Takes in the pool's list of destinations, and says whether it has grown.
    fn list(&mut self, sent: &Renewal, pool: &mut Pool) -> bool {
        if pool.generation != sent.generation {
            self.listed = Default::default();
        }
        let room = MAX_DESTINATIONS.saturating_sub(self.listed.1);
        pool.destinations.truncate(room);
        self.listed.1 += pool.destinations.len();
        for entry in pool.destinations.iter().filter(|entry| entry.len() <= 64) {
            match entry.strip_prefix('+') {
                Some(own) => _ = self.listed.0.insert(own.into()),
                None if self.lease.paid_by_peers.len() < MAX_DESTINATIONS => {
                    self.lease.paid_by_peers.insert(entry.clone());
                }
                None => {}
            }
        }
        !pool.destinations.is_empty()
    }

    /// A usage file can be lost or put back from a copy. Later on, the same difference is an answer that was lost.
    fn forgotten(&mut self, sent: &Renewal, charge: Amounts) -> Amounts {
        let is_the_first = !std::mem::replace(&mut self.has_seen_its_row, true);
        let known = sent.held.max(sent.used);
        Amounts::from_fn(|limit| if is_the_first && charge[limit] > known[limit] { charge[limit] } else { 0 })
    }

    fn pause_for(&mut self, shortage: Shortage) {
        self.shortage = Some(shortage);
        self.limits.iter_mut().for_each(|pressure| pressure.short_since = None);
    }

    /// More than it holds only once half of the headroom is spent, so that most renewals change nothing.
    fn want(&self, used: Amounts, now: u64) -> Amounts {
        Amounts::from_fn(|limit| {
            let (held, (target, headroom)) = (self.lease.held[limit], self.target(limit, used, now));
            let is_low = held < self.asked(limit, now)
                || headroom > 0 && held <= used[limit].saturating_add(headroom / 2);
            if is_low { target.max(held) } else { held }
        })
    }

    /// The lease that would suit the host now, and the headroom in that.
    fn target(&self, limit: Limit, used: Amounts, now: u64) -> (u64, u64) {
        let Some(most) = self.terms.leased(limit) else { return (0, 0) };
        let headroom = if now < self.active_until { self.headroom(limit, used) } else { 0 };
        let asked = self.asked(limit, now);
        // The pool lets one call's hold on tokens pass the limit.
        let most = if limit == Limit::Tokens { most.max(asked) } else { most };
        (used[limit].max(asked).saturating_add(headroom).min(most), headroom)
    }

    fn asked(&self, limit: Limit, now: u64) -> u64 {
        let pressure = &self.limits[limit as usize];
        if pressure.need != 0 || now < pressure.wish_until { pressure.wish } else { 0 }
    }

    fn headroom(&self, limit: Limit, used: Amounts) -> u64 {
        let pressure = &self.limits[limit as usize];
        if pressure.is_scarce {
            return 0;
        }
        sizing::headroom(Situation {
            limit: self.terms.leased(limit).unwrap_or(0),
            fleet_used: self.fleet_used(used)[limit],
            hosts: self.live_hosts,
            recent: pressure.recent as u64,
        })
    }
}
