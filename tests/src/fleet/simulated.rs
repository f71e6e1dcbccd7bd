//! A host that spends calls under the product's own `Holder`, with a counter for a kernel and a copy for a disk. Times
//! are Unix milliseconds.

use egress_fleet::{Amounts, Answer, Demand, Holder, Lease, Renewal, Shortage, Store, Terms};
use egress_policy::{Budget, Limit};

/// The day of every simulation, whose clock starts at 1,800,000,000,000. The store refuses any other.
const DAY: u64 = 1_800_000_000 / 86_400;

pub struct SimulatedHost {
    pub id: String,
    pub is_running: bool,
    /// The calls that have really left.
    pub spent: u64,
    /// Whether it has been told that the fleet's budget is spent.
    pub is_stopped: bool,
    /// When a whole pool last answered it.
    pub heard: u64,
    limit: Limit,
    holder: Holder,
    counter: u64,
    /// The lease and the counter, as the disk has them.
    saved: (Lease, u64),
}

impl SimulatedHost {
    pub fn new(number: usize, calls_per_day: u64) -> Self {
        Self::under(number, Limit::Calls, Budget { calls_per_day: Some(calls_per_day), ..Budget::default() })
    }

    /// One that counts tokens in place of calls.
    pub fn of_tokens(number: usize, tokens_per_day: u64) -> Self {
        Self::under(
            number,
            Limit::Tokens,
            Budget { tokens_per_day: Some(tokens_per_day), ..Budget::default() },
        )
    }

    fn under(number: usize, limit: Limit, budget: Budget) -> Self {
        let terms = Terms { budget, agents: 1 };
        let lease = Lease::new("simulated", DAY, 0);
        Self {
            id: format!("{number:016x}"),
            is_running: true,
            spent: 0,
            is_stopped: false,
            heard: 0,
            limit,
            holder: Holder::new(lease.clone(), terms),
            counter: 0,
            saved: (lease, 0),
        }
    }

    /// What is left of its lease.
    pub fn holds(&self) -> u64 {
        self.holder.lease().held()[self.limit].saturating_sub(self.counter)
    }

    pub fn shortage(&self) -> Option<&Shortage> {
        self.holder.shortage()
    }

    /// Makes as many of the calls as its lease covers, and asks for the next.
    pub fn spend(&mut self, calls: u64, now: u64) {
        let covered = calls.min(self.holds());
        (self.counter, self.spent) = (self.counter + covered, self.spent + covered);
        if covered < calls && !self.is_stopped {
            self.holder.ask(self.limit, self.counter + 1, 0, now);
        }
    }

    /// Calls a model, which `uses` so much of what the call `may_use`, or else asks for the lease that this takes.
    pub fn call_model(&mut self, may_use: u64, uses: u64, now: u64) {
        let need = self.holder.need_of_a_call(self.counter, may_use);
        if need <= self.counter + self.holds() {
            self.spend(uses, now);
        } else if !self.is_stopped {
            self.holder.ask(self.limit, need, 0, now);
        }
    }

    /// Loses all that is not on its disk, as in a power cut.
    pub fn crash(&mut self) {
        let (lease, counter) = self.saved.clone();
        self.counter = counter.max(lease.held()[self.limit]);
        self.holder = Holder::new(lease, self.holder.terms.clone());
    }

    /// The renewal that is due, if one is.
    pub fn plan(&mut self, now: u64) -> Option<Renewal> {
        let is_running = self.is_running && !self.is_stopped;
        self.holder.is_due(Demand { used: self.used(), is_running }, now).then(|| self.renewal(now))
    }

    pub fn renewal(&mut self, now: u64) -> Renewal {
        let used = self.used();
        self.holder.give_back(self.holder.keep(used, now).max(used));
        let renewal = self.holder.renewal(used, std::iter::empty(), now);
        self.save();
        renewal
    }

    pub fn send(&self, renewal: &Renewal, store: &mut Store) -> Answer {
        store.renew(&self.id, &[("bot", renewal)]).expect("the store answers").remove(0)
    }

    /// With `None`, no answer has come.
    pub fn take(&mut self, renewal: &Renewal, answer: Option<Answer>, now: u64) {
        let Some(answer) = answer else { return self.holder.lose_touch() };
        let outcome = self.holder.take(renewal, answer, now);
        self.counter = self.counter.max(outcome.forgotten[self.limit]);
        if outcome.spent.is_some() {
            self.is_stopped = true;
            self.holder.drop_needs();
        }
        if self.holder.shortage().is_none() {
            self.heard = now;
        }
        self.save();
    }

    /// Renews for as long as that is due at this moment, and says how often.
    pub fn renew(&mut self, store: &mut Store, now: u64) -> usize {
        let renew = |_: &u8| {
            let Some(renewal) = self.plan(now) else { return false };
            let answer = self.send(&renewal, store);
            self.take(&renewal, Some(answer), now);
            true
        };
        let count = (0..16).take_while(renew).count();
        assert!(count < 16, "a host renews without end");
        count
    }

    fn used(&self) -> Amounts {
        Amounts::from_fn(|limit| if limit == self.limit { self.counter } else { 0 })
    }

    /// No more often than it must, which is the worst case for a crash.
    fn save(&mut self) {
        if self.holder.lease().must_be_saved_over(&self.saved.0) {
            self.saved = (self.holder.lease().clone(), self.counter);
        }
    }
}
