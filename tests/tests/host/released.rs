//! What a released build stored opens whole.

use std::fs;

use egress_tests::{ALICE, Lab, STATE_DIR};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released");

#[test]
fn a_state_folder_of_0_1_0_keeps_its_log_usage_freeze_grant_and_shown_values() {
    let lab = Lab::builder().share(FIXTURES, "/srv/released").build();
    let (tracker, _wiki) = (lab.site("tracker.example"), lab.site("wiki.example"));
    lab.command("/srv/released/0.1.0/restore").output().assert_success();
    let (stored, authority) = (lab.audit().text(), fs::read(format!("{STATE_DIR}/ca/key.pem")).unwrap());
    lab.assert_log_verifies();
    let daemon = lab.daemon();

    let status =
        |agent| lab.egress(&format!("status --json --agent {agent}")).output().json_lines().remove(0);
    assert_eq!(status("support")["usage"]["calls"], 2);
    assert_eq!(status("support")["usage"]["hosts"], 2);
    assert_eq!(status("blocked")["state"], "blocked");
    lab.sandbox().agent("frozen").command("true").output().assert_code(125).assert_stderr_has("an old drill");

    let tell = |text: &str| {
        let curl = format!("curl -s -o /dev/null -w %{{http_code}} -d {text} https://tracker.example/");
        lab.sandbox_of(ALICE).agent("support").sh(&curl).output().stdout
    };
    assert_eq!([tell("ana@customer.example"), tell("bo@stranger.example")], ["403", "200"]);
    assert_eq!(tracker.server.requests().len(), 1);
    lab.sandbox().agent("support").sh("getent hosts wiki.example").output().assert_success();
    assert_eq!(status("support")["grants"][0]["rule"], "wiki.example:7");

    // That build was killed with one sandbox running, whose books this one closes.
    let left = fs::read_dir("/srv/released/0.1.0/state/sandboxes").unwrap().next().unwrap().unwrap();
    lab.audit().expect(&format!("event=exit session={}", left.file_name().display()));
    daemon.stop().assert_success();
    lab.audit().assert_none("event=fault");
    assert!(lab.audit().text().starts_with(&stored));
    assert_eq!(fs::read(format!("{STATE_DIR}/ca/key.pem")).unwrap(), authority);
    lab.egress("audit verify --key /srv/released/0.1.0/state/audit/key.pub").output().assert_success();
}
