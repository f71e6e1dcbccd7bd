//! The product's lease arithmetic and its script in a real store, on a simulated clock, through every kind of failure.

use std::cell::{Cell, RefCell};

use egress_fleet::{Renewal, Shortage, Store};
use egress_tests::Lab;
use egress_tests::fleet::{SimulatedHost, Valkey};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

const BUDGET: u64 = 1000;
const HOSTS: usize = 4;
const COPY_TO_DATABASE_1: &str =
    "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end return 0";

struct Simulation<'a> {
    valkey: &'a mut Valkey,
    store: Store,
    hosts: Vec<SimulatedHost>,
    is_cut_off: [bool; HOSTS],
    /// Renewals that their hosts have given up on, and that are still on their way.
    delayed: Vec<(usize, Renewal)>,
    now: u64,
    restarts: u32,
}

#[derive(Clone, Debug)]
enum Step {
    /// For this many quarters of a second, each host tries to make this many calls in each.
    Work(u64, [u64; HOSTS]),
    /// Nobody reaches the store for this many milliseconds.
    Stall(u64),
    CutOrMend(usize),
    StartOrEnd(usize),
    Crash(usize),
    LoseAnswer(usize),
    Delay(usize),
    DeliverDelayed,
    Snapshot,
    /// The store loses all, or restarts on its last snapshot. The number picks the one host that is sure to report.
    Lose {
        has_snapshot: bool,
        witness: usize,
    },
}

impl<'a> Simulation<'a> {
    fn new(valkey: &'a mut Valkey) -> Self {
        valkey.ask(&["FLUSHALL"]);
        let (store, hosts) =
            (valkey.store("simulated"), (0..HOSTS).map(|n| SimulatedHost::new(n, BUDGET)).collect());
        Self {
            valkey,
            store,
            hosts,
            is_cut_off: [false; HOSTS],
            delayed: Vec::new(),
            now: 1_800_000_000_000,
            restarts: 0,
        }
    }

    fn spent(&self) -> u64 {
        self.hosts.iter().map(|host| host.spent).sum()
    }

    /// What would have left if each host now spent all that it holds.
    fn exposure(&self) -> u64 {
        self.spent() + self.hosts.iter().map(SimulatedHost::holds).sum::<u64>()
    }

    fn wait(&mut self, milliseconds: u64) {
        self.now += milliseconds;
        self.store.simulate(self.now, &self.restarts.to_string());
    }

    fn work(&mut self, quarters: u64, calls: [u64; HOSTS]) {
        for _ in 0..quarters {
            self.wait(250);
            for (at, host) in self.hosts.iter_mut().enumerate() {
                host.spend(calls[at], self.now);
                if !self.is_cut_off[at] {
                    host.renew(&mut self.store, self.now);
                } else if let Some(renewal) = host.plan(self.now) {
                    host.take(&renewal, None, self.now);
                }
            }
            assert!(self.exposure() <= BUDGET, "the hosts can spend {}", self.exposure());
        }
    }

    fn take(&mut self, step: Step) {
        self.wait(1);
        match step {
            Step::Work(quarters, calls) => self.work(quarters, calls),
            Step::Stall(milliseconds) => self.wait(milliseconds),
            Step::CutOrMend(at) => self.is_cut_off[at] ^= true,
            Step::StartOrEnd(at) => self.hosts[at].is_running ^= true,
            Step::Crash(at) => self.hosts[at].crash(),
            Step::LoseAnswer(at) | Step::Delay(at) => {
                let renewal = self.hosts[at].renewal(self.now);
                self.hosts[at].take(&renewal, None, self.now);
                self.delayed.push((at, renewal));
                if matches!(step, Step::LoseAnswer(_)) {
                    self.take(Step::DeliverDelayed);
                }
            }
            Step::DeliverDelayed => {
                if let Some((at, renewal)) = self.delayed.pop() {
                    self.hosts[at].send(&renewal, &mut self.store);
                }
            }
            Step::Snapshot => {
                for words in
                    [&["SELECT", "1"][..], &["FLUSHDB"], &["SELECT", "0"], &["EVAL", COPY_TO_DATABASE_1, "0"]]
                {
                    self.valkey.ask(words);
                }
            }
            Step::Lose { has_snapshot, witness } => {
                self.valkey.ask(if has_snapshot { &["SWAPDB", "0", "1"] } else { &["FLUSHDB"] });
                self.restarts += u32::from(has_snapshot);
                self.wait(1);
                self.report(witness);
            }
        }
    }

    /// What no host knows of cannot be remembered. So one reports that was in touch within ten seconds of the last.
    fn report(&mut self, witness: usize) {
        let latest = (0..HOSTS).max_by_key(|at| self.hosts[*at].heard).unwrap();
        let was_in_touch = self.hosts[witness].heard + 9000 > self.hosts[latest].heard;
        let host = &mut self.hosts[if was_in_touch { witness } else { latest }];
        for _ in 0..2 {
            let renewal = host.renewal(self.now);
            let answer = host.send(&renewal, &mut self.store);
            host.take(&renewal, Some(answer), self.now);
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let calls = prop::array::uniform4(prop_oneof![Just(0), 0..4_u64, 0..60_u64]);
    prop_oneof![
        6 => (prop_oneof![3 => 1..4_u64, 2 => 12..16_u64, 1 => 40..44_u64], calls).prop_map(|(quarters, calls)| Step::Work(quarters, calls)),
        1 => (0..15_000_u64).prop_map(Step::Stall),
        2 => (0..HOSTS).prop_map(Step::CutOrMend),
        1 => (0..HOSTS).prop_map(Step::StartOrEnd),
        1 => (0..HOSTS).prop_map(Step::Crash),
        1 => (0..HOSTS).prop_map(Step::LoseAnswer),
        1 => (0..HOSTS).prop_map(Step::Delay),
        1 => Just(Step::DeliverDelayed),
        1 => Just(Step::Snapshot),
        2 => (any::<bool>(), 0..HOSTS).prop_map(|(has_snapshot, witness)| Step::Lose { has_snapshot, witness }),
    ]
}

fn store() -> (Lab, Valkey) {
    let lab = Lab::builder().share_cached("valkey").without_tap().build();
    let valkey = Valkey::start(&lab);
    (lab, valkey)
}

/// The cases are the same in every run. `FLEET_CASES` asks for more of them.
#[test]
fn a_fleet_never_overspends_whatever_dies_is_cut_off_or_is_lost() {
    let (_lab, valkey) = store();
    let cases = std::env::var("FLEET_CASES").map_or(16, |cases| cases.parse().unwrap());
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 64, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let (valkey, spent) = (RefCell::new(valkey), Cell::new(0));
    let outcome = runner.run(&prop::collection::vec(step(), 10..40), |steps| {
        let mut valkey = valkey.borrow_mut();
        let mut simulation = Simulation::new(&mut valkey);
        simulation.work(14, [0; HOSTS]);
        steps.into_iter().for_each(|step| simulation.take(step));
        simulation.work(16, [BUDGET; HOSTS]);
        spent.set(spent.get() + simulation.spent());
        Ok(())
    });
    outcome.unwrap();
    assert!(spent.get() > u64::from(cases) * BUDGET / 2, "the cases spent only {}", spent.get());
}

#[test]
fn one_busy_host_gets_what_idle_ones_hold_and_is_then_told_that_the_budget_is_spent() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    simulation.work(20, [0; HOSTS]);
    assert!(simulation.hosts.iter().all(|host| host.holds() == BUDGET / 20));
    simulation.work(100, [BUDGET, 0, 0, 0]);
    assert_eq!((simulation.spent(), simulation.hosts[0].is_stopped), (BUDGET, true));
}

#[test]
fn a_host_gives_its_lease_back_once_its_agent_has_ended() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    simulation.work(20, [1, 0, 0, 0]);
    simulation.hosts[0].is_running = false;
    simulation.work(24, [0; HOSTS]);
    simulation.is_cut_off[0] = true;
    assert_eq!(simulation.hosts[0].holds(), 0);
    simulation.work(140, [0, BUDGET, 0, 0]);
    assert_eq!(simulation.spent(), BUDGET);
}

#[test]
fn after_a_flush_an_absent_hosts_lease_counts_as_spent_and_the_rest_can_be_used() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    simulation.work(40, [5; HOSTS]);
    simulation.is_cut_off[3] = true;
    simulation.take(Step::Lose { has_snapshot: false, witness: 0 });
    simulation.work(140, [BUDGET, BUDGET, 0, 0]);
    let exposure = simulation.exposure();
    assert!(simulation.hosts[3].holds() > 0 && exposure >= BUDGET * 85 / 100, "{exposure} can be spent");
}

#[test]
fn hosts_that_were_cut_off_get_nothing_from_an_empty_store_until_the_one_that_went_on_is_back() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    simulation.work(20, [0; HOSTS]);
    simulation.is_cut_off = [true, true, true, false];
    simulation.work(60, [0, 0, 0, 10]);
    simulation.valkey.ask(&["FLUSHALL"]);
    simulation.is_cut_off = [false, false, false, true];
    simulation.work(48, [BUDGET, 0, 0, 0]);
    assert_eq!(
        simulation.hosts[0].shortage(),
        Some(&Shortage::Missing(vec![simulation.hosts[3].id.clone()]))
    );
    assert_eq!(simulation.hosts[0].spent, BUDGET / 20);

    simulation.is_cut_off[3] = false;
    simulation.work(80, [BUDGET, 0, 0, 0]);
    assert!(simulation.spent() >= BUDGET * 95 / 100, "{} were spent", simulation.spent());
}

#[test]
fn hosts_that_all_call_a_model_use_the_budget_up_and_together_pass_it_by_one_call_at_most() {
    let (_lab, mut valkey) = store();
    for (may_use, uses) in [(30, 30), (300, 300), (300, 40), (5 * BUDGET, 5 * BUDGET)] {
        let mut simulation = Simulation::new(&mut valkey);
        simulation.hosts = (0..HOSTS).map(|number| SimulatedHost::of_tokens(number, BUDGET)).collect();
        for _ in 0..400 {
            simulation.wait(250);
            for host in &mut simulation.hosts {
                host.call_model(may_use, uses, simulation.now);
                host.renew(&mut simulation.store, simulation.now);
            }
            assert!(simulation.exposure() < BUDGET + may_use, "{} of {may_use}", simulation.exposure());
        }
        assert!(
            (BUDGET..BUDGET + uses).contains(&simulation.spent()),
            "{} by calls of {may_use}",
            simulation.spent()
        );
        assert!(simulation.hosts.iter().all(|host| host.is_stopped), "{may_use}");
    }
}

#[test]
fn a_call_that_gave_up_waiting_for_tokens_does_not_keep_them_from_other_hosts() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    simulation.hosts = (0..HOSTS).map(|number| SimulatedHost::of_tokens(number, BUDGET)).collect();
    simulation.work(20, [0; HOSTS]);
    simulation.is_cut_off[0] = true;
    simulation.hosts[0].call_model(5 * BUDGET, 0, simulation.now);
    simulation.work(12, [0; HOSTS]);
    simulation.hosts[0].call_model(BUDGET / 10, 0, simulation.now);
    simulation.is_cut_off[0] = false;
    for _ in 0..40 {
        simulation.wait(250);
        for host in &mut simulation.hosts {
            host.renew(&mut simulation.store, simulation.now);
        }
    }
    simulation.hosts[1].call_model(BUDGET / 2, 0, simulation.now);
    simulation.work(8, [0; HOSTS]);
    assert!(simulation.hosts[1].holds() >= BUDGET / 2, "it holds {}", simulation.hosts[1].holds());
}

#[test]
fn the_store_refuses_a_day_that_is_over_five_minutes_from_its_own() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    let midnight = simulation.now / 86_400_000 * 86_400_000;
    let renewal = simulation.hosts[0].renewal(simulation.now);
    for (minutes, is_taken) in [(-6, false), (-4, true), (1444, true), (1446, false)] {
        let mut store = simulation.valkey.store("simulated");
        store.simulate(midnight.saturating_add_signed(minutes * 60_000), "0");
        assert_eq!(store.renew("host", &[("bot", &renewal)]).is_ok(), is_taken, "{minutes}");
    }
}

#[test]
fn a_newcomer_does_not_wait_for_a_host_that_has_left() {
    let (_lab, mut valkey) = store();
    let mut simulation = Simulation::new(&mut valkey);
    simulation.is_cut_off[3] = true;
    simulation.work(20, [0; HOSTS]);
    let last = simulation.hosts[0].renewal(simulation.now).for_leaving();
    simulation.hosts[0].send(&last, &mut simulation.store);
    simulation.is_cut_off = [true, false, false, false];
    simulation.work(8, [0; HOSTS]);
    assert!(simulation.hosts[3].holds() > 0);
}
