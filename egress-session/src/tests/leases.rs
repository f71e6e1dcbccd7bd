//! An account in a fleet, with the test in the place of the store.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use egress_fleet::{Amounts, Terms};
use egress_policy::{Limit, Reason, Tokens};
use serde_json::json;

use super::world::{connect, start};
use crate::{Account, Session};

const AGENT: &str = "allow: [a.example], budget: {calls_per_day: 100, tokens_per_day: 10000}";

fn join(session: &Session) -> &Account {
    let terms = Terms { budget: session.rules().agent.budget().clone(), agents: 1 };
    session.budget.account.join_fleet("prod", terms, Arc::new(|| {}));
    &session.budget.account
}

/// Renews with a pool that grants all that is wanted.
fn renew(account: &Account, has_sandbox: bool) -> anyhow::Result<()> {
    renew_beside(account, has_sandbox, (0, 0))
}

/// The same beside other hosts that have spent and leased so many tokens. It grants none if they have leased all.
fn renew_beside(account: &Account, has_sandbox: bool, (spent, leased): (u64, u64)) -> anyhow::Result<()> {
    let renewal = account.plan_renewal(has_sandbox).unwrap();
    account.save_lease()?;
    let sent = json!(renewal);
    let (mut own, mut used): (Amounts, Amounts) =
        (serde_json::from_value(sent["want"].clone())?, serde_json::from_value(sent["used"].clone())?);
    if leased == 10_000 {
        own[Limit::Tokens] = 0;
    }
    let (mut total, none) = (own, [0; 4]);
    total[Limit::Tokens] += leased;
    used[Limit::Tokens] += spent;
    let pool = json!(["one", 1, 1, 1, 1, "", 1, total, used, total, none, 1, own, own, []]);
    account.take_answer(&renewal, serde_json::from_value(json!(["pool", pool]))?);
    account.save_lease()
}

#[test]
fn a_lease_is_spent_only_once_it_is_saved_and_running_out_of_it_stops_nobody() {
    let (world, kernel, session) = start(AGENT);
    let account = join(&session);
    *world.disk_is_full.lock() = true;
    assert!(renew(account, true).is_err());
    assert_eq!(kernel.slot.call_limit.load(SeqCst), 0);

    *world.disk_is_full.lock() = false;
    account.save_lease().unwrap();
    let outcomes = Vec::from_iter((0..6).map(|_| connect(&session, "a.example").err()));
    assert_eq!(outcomes, [None, None, None, None, None, Some(Reason::LeaseUnavailable)]);
    assert!(account.stopped().is_none());
}

#[test]
fn a_model_call_starts_only_if_the_lease_covers_its_estimate_and_that_is_not_given_back() {
    let (world, kernel, session) = start(AGENT);
    let account = join(&session);
    renew(account, true).unwrap();
    account.lose_touch();
    let hold =
        |tokens| pin!(session.budget.hold_tokens(tokens)).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(hold(501), Poll::Ready(Err(Reason::LeaseUnavailable))));
    let Poll::Ready(Ok(under_way)) = hold(400) else { panic!("the lease covers it") };
    assert!(hold(400).is_pending());

    for _ in 0..3 {
        *world.seconds_passed.lock() += 60;
        renew(account, false).unwrap();
    }
    let held = account.fleet_usage().unwrap().held;
    assert_eq!((held.tokens, kernel.slot.call_limit.load(SeqCst)), (400, 0));
    account.spend_tokens(Tokens { input: 300, output: 0 });
    drop(under_way);
    assert_eq!(account.fleet_usage().unwrap().held.tokens, 100);
}

#[test]
fn a_new_day_voids_the_lease_and_a_crash_forfeits_it() {
    let (world, kernel, session) = start(AGENT);
    let account = join(&session);
    renew(account, true).unwrap();
    let mut stored = world.saved.lock().clone().unwrap();
    stored.forfeit_lease();
    assert_eq!((stored.calls, stored.tokens), (5, 500));

    *world.seconds_passed.lock() += 86_400;
    account.turn_day();
    assert_eq!(kernel.slot.call_limit.load(SeqCst), 0);
}

#[test]
fn a_lone_call_may_hold_more_than_the_budget_and_only_a_spent_budget_stops_the_agent() {
    for (others, renewals, starts, is_stopped) in [
        ((0, 0), 1, true, false),
        ((3000, 3000), 1, true, false),
        ((3000, 4000), 1, true, false),
        ((0, 10_000), 6, false, false),
        ((10_000, 10_000), 1, false, true),
    ] {
        let (world, _, session) = start(AGENT);
        let account = join(&session);
        // Out of touch, so that the call asks for its lease and does not wait.
        let hold = || {
            account.lose_touch();
            pin!(session.budget.hold_tokens(128_000)).poll(&mut Context::from_waker(Waker::noop()))
        };
        assert!(matches!(hold(), Poll::Ready(Err(Reason::LeaseUnavailable))));
        let has_started = (0..2).any(|_| {
            for _ in 0..renewals {
                *world.seconds_passed.lock() += 3;
                renew_beside(account, true, others).unwrap();
            }
            matches!(hold(), Poll::Ready(Ok(_)))
        });
        assert_eq!(has_started, starts, "{others:?}");
        assert_eq!(account.stopped().is_some(), is_stopped, "{others:?}");
    }
}

#[test]
fn a_clock_that_steps_back_to_another_day_voids_the_lease() {
    for days in [1, 3] {
        let (world, kernel, session) = start(AGENT);
        let account = join(&session);
        *world.seconds_passed.lock() += days * 86_400;
        account.turn_day();
        renew(account, true).unwrap();
        assert_eq!(kernel.slot.call_limit.load(SeqCst), 5);
        *world.seconds_passed.lock() -= days * 86_400;
        account.turn_day();
        assert_eq!(kernel.slot.call_limit.load(SeqCst), 0);
    }
}

#[test]
fn a_lease_that_passes_the_limit_for_one_call_starts_no_more_calls_than_the_rest_of_the_budget_does() {
    let (world, _, session) = start(AGENT);
    let account = join(&session);
    renew_beside(account, true, (9000, 9000)).unwrap();
    let hold = |tokens| {
        account.lose_touch();
        pin!(session.budget.hold_tokens(tokens)).poll(&mut Context::from_waker(Waker::noop()))
    };
    assert!(matches!(hold(128_000), Poll::Ready(Err(Reason::LeaseUnavailable))));
    *world.seconds_passed.lock() += 1;
    renew_beside(account, true, (9000, 9000)).unwrap();
    assert!(matches!(hold(128_000), Poll::Ready(Ok(_))));

    let calls = [600, 600, 600].map(hold);
    assert!(matches!(calls, [Poll::Ready(Ok(_)), Poll::Ready(Ok(_)), Poll::Pending]));
}
