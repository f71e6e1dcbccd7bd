//! What an agent was allowed, and when that changed, as the log tells it.

use egress_tests::{Lab, Record};

/// The lines of each `policy` record that concerns `agent`.
fn changes(lab: &Lab, agent: &str) -> Vec<String> {
    let records =
        lab.egress(&format!("audit query --agent {agent} --event policy --json")).output().json_lines();
    records.iter().map(|record| record["changes"].to_string()).collect()
}

fn allowed_at(lab: &Lab, record: &Record) -> String {
    let asked = lab.egress("audit policy --agent bot --at").arg(record["time"].as_str().unwrap()).output();
    asked.assert_success().stdout.clone()
}

#[test]
fn a_change_by_restart_or_reload_is_on_record_and_the_log_says_what_was_allowed_when() {
    let lab = Lab::new();
    let run = |program: &str| {
        lab.sandbox().agent("bot").command(program).output().assert_success();
        lab.audit().expect(&format!("event=start program={program}"))
    };
    lab.policy("allow: [docs.example]");
    let daemon = lab.daemon();
    let first = run("true");
    daemon.stop().assert_success();

    lab.policy("allow: [docs.example, wiki.example]");
    let _daemon = lab.daemon();
    let second = run("env");
    lab.policy("allow: [wiki.example]");
    lab.egress("reload").output().assert_success();

    let changes = changes(&lab, "bot");
    assert!(
        changes[1].contains("gains wiki.example") && changes[2].contains("loses docs.example"),
        "{changes:?}"
    );
    let (then, later) = (allowed_at(&lab, &first), allowed_at(&lab, &second));
    assert!(then.contains("docs.example") && !then.contains("wiki.example"), "{then}");
    assert!(later.contains("docs.example") && later.contains("wiki.example"), "{later}");
    lab.egress("audit policy --agent bot")
        .output()
        .assert_stdout_has("wiki.example")
        .assert_never_says("docs.example");
    lab.egress("audit policy --agent nobody").output().assert_code(1);
    lab.egress("audit report").output().assert_stdout_has("gains wiki.example");
    assert_eq!(self::changes(&lab, "nobody"), [""; 0]);
}

#[test]
fn flags_and_other_policy_files_are_changes_and_each_text_is_kept_once() {
    let lab = Lab::new();
    let other = lab.write("/etc/other.yaml", "version: 1\nagents: {bot: {allow: [api.example]}}");
    for _ in 0..2 {
        lab.sandbox().agent("bot").allow("docs.example").command("true").output().assert_success();
    }
    lab.sandbox().policy(other).command("env").output().assert_success();
    lab.sandbox().agent("bot").allow("docs.example").command("true").output().assert_success();

    let changes = changes(&lab, "bot");
    assert_eq!(changes.len(), 3, "{changes:?}");
    assert!(
        changes[1].contains("gains api.example") && changes[1].contains("loses docs.example"),
        "{changes:?}"
    );
    assert_eq!(lab.audit().matching("event=rules part=1").len(), 2);
    assert!(allowed_at(&lab, &lab.audit().expect("event=start program=env")).contains("api.example"));
    lab.assert_log_verifies();
}
