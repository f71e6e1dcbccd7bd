//! Spending, stopping and thawing.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use egress_common::cause;
use egress_policy::{OnExceed, Reason};

use super::world::{Kernel, connect, rules, start};
use crate::Alert;

#[test]
fn the_call_past_the_limit_freezes_every_sandbox_of_the_agent_until_a_thaw() {
    let agent = "allow: [a.example], budget: {calls_per_day: 2, on_exceed: freeze}";
    let (world, kernel, first) = start(agent);
    let (account, other_kernel) = (&first.budget.account, Arc::<Kernel>::default());
    let second = other_kernel.session(account, rules(agent));
    let (open, _other) = (connect(&first, "a.example").unwrap(), connect(&second, "a.example").unwrap());

    assert_eq!(connect(&second, "a.example").err(), Some(Reason::BudgetExceeded));
    assert_eq!((open.spend(1), account.usage().calls), (Err(Reason::BudgetExceeded), 2));
    assert!(*kernel.is_paused.lock() && *other_kernel.is_paused.lock());
    assert!(*world.save_is_due.lock() && world.records("freeze").len() == 1);

    account.thaw(None, None).unwrap();
    assert!(!*kernel.is_paused.lock() && connect(&first, "a.example").is_ok());
}

#[test]
fn no_byte_past_the_limit_is_paid_for() {
    let (_, _, session) = start("allow: [a.example], budget: {bytes_per_day: 100, on_exceed: block}");
    let flow = connect(&session, "a.example").unwrap();
    assert_eq!(
        [flow.spend(60), flow.spend(40), flow.spend(1)],
        [Ok(()), Ok(()), Err(Reason::BudgetExceeded)]
    );
    assert_eq!(session.budget.account.usage().bytes, 100);
}

#[test]
fn a_new_day_ends_a_block_and_not_a_freeze() {
    for (action, goes_on) in [("block", true), ("freeze", false)] {
        let budget = format!("budget: {{hosts_per_day: 1, on_exceed: {action}}}");
        let (world, _, session) = start(&format!("allow: [a.example, b.example], {budget}"));
        assert!(connect(&session, "a.example").is_ok() && connect(&session, "b.example").is_err());
        *world.seconds_passed.lock() = 86_400;
        session.budget.account.turn_day();
        assert_eq!(connect(&session, "b.example").is_ok(), goes_on, "{action}");
    }
}

#[test]
fn the_rate_limit_refuses_for_a_while_and_stops_nothing() {
    let (world, _, session) = start("allow: [a.example], budget: {calls_per_minute: 1}");
    assert!(connect(&session, "a.example").is_ok());
    assert_eq!(connect(&session, "a.example").err(), Some(Reason::RateLimited));
    *world.seconds_passed.lock() = 61;
    session.budget.write_limits();
    *world.seconds_passed.lock() = 122;
    session.budget.write_limits();
    assert!(connect(&session, "a.example").is_ok() && world.records("freeze").is_empty());
}

#[test]
fn a_budget_that_only_alerts_does_so_once() {
    let (world, _, session) = start("allow: [a.example], budget: {calls_per_day: 1, on_exceed: alert}");
    (0..3).for_each(|_| drop(connect(&session, "a.example").unwrap()));
    (0..3).for_each(|_| session.budget.review());
    assert!(
        matches!(&world.alerts.lock()[..], [Alert::Budget(spending)] if spending.exceeded && spending.used == 3)
    );
}

#[test]
fn a_limit_that_the_kernel_has_met_stops_the_agent() {
    let (_, kernel, session) = start("budget: {bytes_per_day: 100, on_exceed: freeze}");
    kernel.slot.over_limit.store(cause::BYTES.into(), SeqCst);
    session.budget.review();
    assert!(*kernel.is_paused.lock());
}

#[test]
fn a_full_disk_admits_nothing_costs_no_call_and_lets_a_freeze_but_no_thaw_take_hold() {
    let (world, kernel, session) = start("allow: [a.example]");
    let account = &session.budget.account;
    *world.disk_is_full.lock() = true;
    assert_eq!(
        (connect(&session, "a.example").err(), account.usage().calls),
        (Some(Reason::LogUnavailable), 0)
    );
    assert!(account.stop(OnExceed::Freeze, None, None, None) && account.thaw(None, None).is_err());
    assert!(*kernel.is_paused.lock());
}

#[test]
fn a_pause_that_fails_is_a_fault_leaves_no_network_and_is_tried_again() {
    let (world, kernel, session) = start("allow: [a.example]");
    *kernel.freezer_fails.lock() = true;
    session.budget.account.stop(OnExceed::Freeze, None, None, None);
    assert_eq!((connect(&session, "a.example").err(), world.faults.take().len()), (Some(Reason::Frozen), 1));
    *kernel.freezer_fails.lock() = false;
    session.retry_pause();
    assert!(*kernel.is_paused.lock() && session.pause_fault().is_none());
}

#[test]
fn of_a_freeze_and_a_thaw_that_race_the_last_in_the_log_holds() {
    let (world, kernel, session) = start("");
    let account = &session.budget.account;
    for _ in 0..200 {
        std::thread::scope(|threads| {
            threads.spawn(|| account.stop(OnExceed::Freeze, None, None, None));
            account.thaw(None, None).unwrap();
        });
        let is_frozen = world.last_event() == "freeze";
        assert_eq!((account.stopped().is_some(), *kernel.is_paused.lock()), (is_frozen, is_frozen));
    }
}
