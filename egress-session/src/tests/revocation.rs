//! What a change of rules does to verdicts under way and to open flows.

use std::path::Path;
use std::sync::Arc;

use egress_policy::Reason;

use super::world::{attempt_at, connect, reload, rules, start};
use crate::{Clock, NotAdmitted, Rules};

#[test]
fn a_verdict_of_replaced_rules_is_neither_paid_for_nor_recorded() {
    let (world, _, session) = start("allow: [a.example]");
    let old = session.rules();
    reload(&session, rules("allow: [b.example]"));
    assert_eq!(session.verdicts.admit(&old, attempt_at("a.example"), None).err(), Some(NotAdmitted::Stale));
    assert!(world.records("connect").is_empty() && session.budget.account.usage().calls == 0);

    let denial = session.verdicts.deny(&old, attempt_at("c.example"), Reason::NameNotAllowed.into());
    assert_eq!(denial.policy, old.agent.hash());
}

#[test]
fn a_reload_ends_the_flows_that_it_denies_or_checks_more_deeply_and_no_other() {
    let (world, _, session) = start("allow: [a.example, b.example, c.example]");
    let flows = ["a.example", "b.example", "c.example"].map(|host| connect(&session, host).unwrap());
    reload(&session, rules("allow: [a.example, {host: b.example, check: payload}]"));
    assert_eq!(flows.map(|flow| flow.spend(1)), [Ok(()), Err(Reason::Revoked), Err(Reason::Revoked)]);
    assert_eq!(world.records("close").iter().filter(|close| close["reason"] == "revoked").count(), 2);
}

#[test]
fn the_end_of_a_grant_closes_its_address_and_its_flow() {
    let (world, kernel, session) = start("");
    let granted = session.rules().agent.with_grant("a.example", world.now() + 60).unwrap();
    reload(&session, Arc::new(Rules::new(granted, None, None)));
    let without_claims = kernel.grants.lock().len();
    let flow = connect(&session, "a.example").unwrap();
    assert!(!session.addresses.grants_are_stale() && kernel.grants.lock().len() > without_claims);

    *world.seconds_passed.lock() = 61;
    assert!(session.addresses.grants_are_stale());
    session.apply_rules().unwrap();
    assert!(flow.spend(1).is_err() && kernel.grants.lock().len() == without_claims);
}

#[test]
fn a_unix_socket_closes_with_its_rule() {
    let (_, _, session) = start("allow: [{unix: /run/db.sock}]");
    let open = || session.open_unix(Path::new("/run/db.sock"), None, None);
    let flow = open().unwrap();
    reload(&session, rules(""));
    assert_eq!((flow.spend(1), open().err()), (Err(Reason::Revoked), Some(Reason::UnixSocket)));
}

#[test]
fn only_observe_mode_goes_on_after_an_objection() {
    assert_eq!(rules("mode: observe").enforce(Err("secret")), Ok(Some("secret")));
    assert_eq!(rules("").enforce(Err("secret")), Err("secret"));
}
