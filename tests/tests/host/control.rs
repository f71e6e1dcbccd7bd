//! The control socket under a user who means it harm.

use std::fs;

use egress_tests::{ALICE, BOB, Lab, POLICY_FILE, Probe};

#[test]
fn a_users_connections_take_few_threads_and_hold_up_nobody_else() {
    let lab = Lab::new();
    lab.policy("");
    let daemon = lab.daemon();
    let mut bob = Probe::start(lab.command("python3").user(BOB));
    bob.ok(include_str!("linger.py")).ok("kept = [send_a_lingering_socket() for _ in range(100)]");

    lab.sandbox_of(ALICE).agent("bot").command("true").output().assert_success();
    lab.egress("freeze bot").output().assert_success();
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process().pid())).unwrap().flatten();
    let closing = threads.filter(|thread| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "control\n")
    });
    assert!((1..=17).contains(&closing.count()));
}

#[test]
fn a_user_who_is_listed_by_number_sees_the_agent() {
    let lab = Lab::new();
    lab.write(POLICY_FILE, format!("version: 1\nagents: {{bot: {{users: [{}]}}, admin: {{}}}}", ALICE.uid));
    let _daemon = lab.daemon();
    lab.egress("status").user(ALICE).output().assert_stdout_has("bot: active").assert_never_says("admin");
}
