//! Files of the state folder that go missing beside others that stay.

use std::fs;

use egress_tests::{Lab, POLICY_FILE, STATE_DIR};

fn in_state_folder(lab: &Lab, script: &str) {
    lab.sh(&format!("set -e; cd {STATE_DIR}; {script}")).output().assert_success();
}

#[test]
fn a_running_sandbox_stays_frozen_when_its_usage_folder_is_removed() {
    let lab = Lab::new();
    let docs = lab.site("docs.example");
    lab.policy("network: host\nallow: ['docs.example:7']");
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.ok("tcp('docs.example')");
    lab.egress("freeze bot --reason drill").output().assert_success();
    daemon.stop().assert_success();
    in_state_folder(&lab, "rm -r usage stopped");
    probe.begin("tcp('docs.example', data=b'after the freeze')");

    let _daemon = lab.daemon();
    lab.egress("status").output().assert_stdout_has("bot: frozen").assert_stdout_has("drill");
    assert!(!docs.server.saw("after the freeze"));
    lab.egress("thaw bot").output().assert_success();
    assert_eq!(probe.answer(), "ok");
}

#[test]
fn losing_only_the_newest_of_several_log_files_is_a_gap() {
    for loss in ["rm", "truncate -s 0"] {
        let lab = Lab::new();
        lab.write(POLICY_FILE, fs::read_to_string(lab.policy("")).unwrap() + "audit: {rotate: 4KiB}\n");
        let daemon = lab.daemon();
        lab.sandbox().agent("bot").probe().ok("for n in range(20): rcode([b'name%d' % n, b'example'])");
        daemon.stop().assert_success();
        let files = lab.audit().files();
        assert!(files.len() > 1);
        in_state_folder(&lab, &format!("{loss} {}", files.last().unwrap().display()));

        let _daemon = lab.daemon();
        let fault = lab.audit().expect("event=fault");
        assert!(fault["message"].as_str().unwrap().contains("has lost records"), "{loss}: {fault}");
        lab.egress("audit verify").output().assert_code(1);
    }
}

#[test]
fn a_removed_log_file_is_written_again_while_nothing_is_being_recorded() {
    let lab = Lab::new();
    lab.policy("");
    let _daemon = lab.daemon();
    lab.audit().expect("event=seal");
    let before = lab.audit().text();
    in_state_folder(&lab, "rm audit/*.jsonl");

    lab.audit().expect("event=fault");
    assert!(lab.audit().text().starts_with(&before));
    lab.assert_log_verifies();
}
