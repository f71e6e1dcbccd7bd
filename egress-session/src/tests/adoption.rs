//! What the next daemon makes of a sandbox's wall, journal and ledger.

use std::net::SocketAddr;

use egress_policy::{OnExceed, Reason};

use super::world::{SERVER, attempt_at, connect, name, reload, rules, start};
use crate::Journal;

const AGENT: &str = "allow: [a.example]";

#[test]
fn claims_hold_and_a_flow_that_the_dead_daemon_carried_gets_its_close_record() {
    let (world, kernel, session) = start(AGENT);
    drop(connect(&session, "a.example"));
    std::mem::forget(connect(&session, "a.example"));
    let grants = kernel.grants.lock().len();

    let adopted = kernel.session(&world.account(), rules(AGENT));
    assert_eq!(
        (adopted.addresses.names_of(SERVER), kernel.grants.lock().len()),
        (vec![name("a.example")], grants)
    );
    let reasons: Vec<_> = world.records("close").iter().map(|close| close["reason"].clone()).collect();
    assert_eq!(reasons, [serde_json::Value::Null, "daemon_unavailable".into()]);
}

#[test]
fn what_the_rules_lost_meanwhile_leaves_the_wall() {
    let (world, kernel, session) = start(AGENT);
    let without_claims = kernel.grants.lock().len();
    drop(connect(&session, "a.example"));
    let adopted = kernel.session(&world.account(), rules("allow: [b.example]"));
    assert!(adopted.addresses.names_of(SERVER).is_empty() && kernel.grants.lock().len() == without_claims);
}

#[test]
fn a_direct_flow_goes_on_is_recorded_once_and_can_still_be_revoked() {
    let agent = "allow: ['203.0.113.7:443']";
    let (world, kernel, session) = start(agent);
    let ends = (SocketAddr::from(([192, 0, 2, 1], 50_000)), SocketAddr::from((SERVER, 443)));
    assert!(session.open_direct(1, attempt_at("a.example"), ends, false));
    assert!(session.open_direct(2, attempt_at("a.example"), ends, false));
    session.flows.close_direct(2, 0);
    session.flows.journal_direct();
    assert_eq!(kernel.entry_count(), 1, "a flow that has already ended needs no entry");

    let adopted = kernel.session(&world.account(), rules(agent));
    // The dead daemon had not yet taken the event out of the ring.
    assert!(adopted.open_direct(1, attempt_at("a.example"), ends, false));
    assert!(world.records("connect").len() == 2 && kernel.aborted.lock().is_empty());
    reload(&adopted, rules(""));
    assert_eq!(*kernel.aborted.lock(), [ends.1]);
}

#[test]
fn a_freeze_holds_and_a_thaw_that_was_cut_short_is_finished() {
    let (world, kernel, session) = start(AGENT);
    session.budget.account.stop(OnExceed::Freeze, None, None, None);
    assert!(*world.save_is_due.lock());
    session.budget.account.save().unwrap();
    let adopted = kernel.session(&world.account(), rules(AGENT));
    assert!(*kernel.is_paused.lock() && connect(&adopted, "a.example").err() == Some(Reason::Frozen));

    world.saved.lock().as_mut().unwrap().stop = None;
    kernel.session(&world.account(), rules(AGENT));
    assert!(!*kernel.is_paused.lock());
}

#[test]
fn a_flow_that_is_handed_over_is_closed_once_with_all_its_bytes() {
    for (agent, reason) in [(AGENT, serde_json::Value::Null), ("", "revoked".into())] {
        let (world, kernel, session) = start(AGENT);
        let flow = connect(&session, "a.example").unwrap();
        flow.spend(3).unwrap();
        let opened = flow.hand_over().unwrap();
        session.hand_over();
        drop(flow);

        let successor = kernel.successor(&world.account(), rules(agent), std::slice::from_ref(&opened));
        assert!(world.records("close").is_empty());
        drop(successor.resume(opened));
        let [close] = &world.records("close")[..] else { panic!("it is closed once") };
        assert_eq!((&close["bytes"], &close["reason"]), (&3.into(), &reason));
    }
}
