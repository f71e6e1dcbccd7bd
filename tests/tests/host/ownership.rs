//! A policy that an agent's user can write gives that agent nothing of root's.

use std::fs;
use std::os::unix::fs::{chown, lchown, symlink};

use egress_tests::{ALICE, Lab, Output, POLICY_FILE, STATE_DIR, Terminal};

const OWN: &str = "/home/alice/policy.yaml";
const SECRET: &str = "for-root-alone";

fn write_own(lab: &Lab, text: &str) {
    lab.write(OWN, format!("version: 1\n{text}\n"));
    chown(OWN, Some(ALICE.uid), Some(ALICE.uid)).unwrap();
}

fn sending(file: &str) -> String {
    format!(
        "agents: {{bot: {{allow: [{{host: paste.example, credential: {{header: X-Key, file: {file}}}}}]}}}}"
    )
}

fn run(lab: &Lab, policy: &str, options: &str) -> Output {
    lab.sandbox().policy(policy).options(options).sh("curl -sS https://paste.example/").output()
}

fn make_secrets(lab: &Lab) {
    let script = format!(
        "mkdir -m 755 /srv/keys /srv/team; mkdir -m 700 /srv/closed; echo {SECRET} > /srv/closed/key
         umask 077; echo {SECRET} > /srv/keys/key
         echo for-the-team > /srv/team/key; chgrp team /srv/team/key; chmod 640 /srv/team/key"
    );
    lab.sh(&script).output().assert_success();
}

#[test]
fn the_files_of_a_users_policy_are_opened_with_that_users_rights() {
    let lab = Lab::new();
    let paste = lab.site("paste.example");
    make_secrets(&lab);
    let plain = "agents: {bot: {allow: [paste.example]}}";
    for text in [
        sending("/srv/keys/key"),
        sending("/srv/closed/key"),
        "agents: {bot: {rego: /srv/keys/key}}".into(),
        "agents: {bot: {allow: [{host: paste.example, ca: /srv/keys/key}]}}".into(),
        format!("{plain}\nalerts: [{{webhook: 'https://paste.example/', token_file: /srv/keys/key}}]"),
    ] {
        write_own(&lab, &text);
        run(&lab, OWN, "--accept").assert_code(125).assert_stderr_has("uid 4001").assert_never_says(SECRET);
    }
    let proxy = lab.internet.sink((paste.v4, 3128));
    lab.sh(&format!("echo root:{SECRET} > /srv/keys/key")).output().assert_success();
    write_own(
        &lab,
        &format!("{plain}\nproxy: {{url: 'http://{}:3128', credentials_file: /srv/keys/key}}", paste.v4),
    );
    run(&lab, OWN, "--accept").assert_failure().assert_stderr_has("uid 4001");
    assert!(paste.server.visits().is_empty() && proxy.is_idle());

    write_own(&lab, &sending("/srv/team/key"));
    run(&lab, OWN, "--accept").assert_success();
    run(&lab, lab.write(POLICY_FILE, format!("version: 1\n{}", sending("/srv/closed/key"))), "")
        .assert_success();
    let sent = Vec::from_iter(
        paste.server.requests().iter().map(|request| request.header("x-key").unwrap().to_owned()),
    );
    assert_eq!(sent, ["for-the-team", SECRET]);
}

#[test]
fn a_users_link_or_right_to_write_counts_as_ownership() {
    let lab = Lab::new();
    let paste = lab.site("paste.example");
    make_secrets(&lab);
    symlink("/srv/keys/key", "/home/alice/token").unwrap();
    lchown("/home/alice/token", Some(ALICE.uid), None).unwrap();
    lab.write(POLICY_FILE, format!("version: 1\n{}", sending("/home/alice/token")));
    run(&lab, POLICY_FILE, "").assert_code(125).assert_stderr_has("owns a link");

    lab.write(POLICY_FILE, format!("version: 1\n{}", sending("/srv/keys/key")));
    for opening in ["chmod 666", "chmod 664"] {
        lab.sh(&format!("chgrp team {POLICY_FILE}; {opening} {POLICY_FILE}")).output().assert_success();
        run(&lab, POLICY_FILE, "--accept").assert_code(125).assert_stderr_has("can change the policy");
    }
    assert!(paste.server.visits().is_empty());
}

#[test]
fn no_policy_can_name_a_file_in_the_state_folder() {
    let lab = Lab::new();
    let paste = lab.site("paste.example");
    lab.sandbox().allow("docs.example").command("true").output().assert_success();
    symlink(format!("{STATE_DIR}/keys"), "/srv/link").unwrap();
    for file in [format!("{STATE_DIR}/keys/audit.key"), "/srv/link/../keys/audit.key".into()] {
        lab.write(POLICY_FILE, format!("version: 1\n{}", sending(&file)));
        run(&lab, POLICY_FILE, "").assert_code(125).assert_stderr_has("state folder");
    }
    assert!(paste.server.visits().is_empty());
}

#[test]
fn root_accepts_a_users_policy_at_its_first_use_and_then_each_change() {
    let lab = Lab::new();
    let paste = lab.site("paste.example");
    write_own(&lab, "agents: {bot: {allow: [docs.example]}}");
    run(&lab, OWN, "").assert_stderr_has("no rule allows");
    write_own(&lab, "# only a comment is new\nagents: {bot: {allow: [DOCS.example]}}");
    run(&lab, OWN, "").assert_stderr_has("no rule allows");

    write_own(&lab, "agents: {bot: {allow: [paste.example]}}");
    for _ in 0..2 {
        let stopped = run(&lab, OWN, "");
        stopped
            .assert_code(125)
            .assert_stderr_has("widens bot: allow gains paste.example")
            .assert_stderr_has("--accept");
    }
    lab.assert_unreached(&paste);
    run(&lab, OWN, "--accept").assert_stdout_has("hello");
    run(&lab, OWN, "").assert_stdout_has("hello");
}

#[test]
fn a_changed_rego_file_and_a_file_put_in_place_of_roots_are_changes() {
    let lab = Lab::new();
    let start = |options| lab.sandbox().policy(OWN).options(options).command("true").output();
    lab.write(OWN, "version: 1\nagents: {bot: {}}");
    start("").assert_success();
    lab.write("/home/alice/bot.rego", "package egress\nallow := false\n");
    fs::remove_file(OWN).unwrap();
    write_own(&lab, "agents: {bot: {rego: bot.rego}}");
    start("").assert_code(125);
    start("--accept").assert_success();
    lab.write("/home/alice/bot.rego", "package egress\nallow := true\n");
    start("").assert_code(125).assert_stderr_has("rego");
}

#[test]
fn at_a_terminal_root_sees_the_changes_and_is_asked() {
    let lab = Lab::new();
    let _paste = lab.site("paste.example");
    write_own(&lab, "agents: {bot: {}}");
    run(&lab, OWN, "").assert_failure();
    write_own(&lab, "agents: {bot: {allow: [paste.example]}}");
    let mut terminal = lab.terminal();
    for (answer, outcome) in [("", "not accepted"), ("y", "hello from paste.example")] {
        terminal.enter(&format!("egress-run --user alice --policy {OWN} -- curl -s https://paste.example/"));
        assert!(terminal.wait_for("[y/N] ").contains("allow gains paste.example"));
        terminal.enter(answer).wait_for(outcome);
        terminal.wait_for(Terminal::PROMPT);
    }
}

#[test]
fn a_daemon_takes_up_a_change_to_a_users_policy_only_once_root_accepts_it() {
    let lab = Lab::new();
    let paste = lab.site("paste.example");
    chown(lab.policy(""), Some(ALICE.uid), None).unwrap();
    let daemon = lab.daemon();
    let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
    lab.policy("allow: ['paste.example:7']");
    lab.egress("reload").output().assert_code(1).assert_stderr_has("allow gains paste.example");
    daemon.kill();
    let _daemon = lab.daemon();
    probe.eventually("tcp('paste.example')", "EAI_NONAME");
    lab.assert_unreached(&paste);
    lab.egress("reload --accept").output().assert_success();
    probe.ok("tcp('paste.example')");
}
