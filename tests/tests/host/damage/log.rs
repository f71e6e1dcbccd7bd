//! The audit log and its keys.

use super::Scene;

const BOT: &str = "allow: ['docs.example:7']";

#[test]
fn a_log_that_was_lost_while_no_daemon_ran_goes_on_after_a_gap_that_fails_to_verify() {
    for damage in
        ["truncate -s 0 audit/*.jsonl", "rm audit/*.jsonl", "rm -r audit", "sed -i '4,$d' audit/*.jsonl"]
    {
        let scene = Scene::new(BOT);
        let daemon = scene.lab.daemon();
        scene.assert_the_other_agent_works();
        daemon.stop().assert_success();
        let last = scene.lab.audit().matching("").pop().unwrap()["seq"].as_u64().unwrap();

        scene.sh(damage);
        let _daemon = scene.lab.daemon();
        scene.expect_fault(&["audit", "has lost"]);
        let first = scene.lab.audit().expect(&format!("event=file seq={}", last + 1));
        assert_eq!(first["gap"]["through"], last, "{damage}");
        scene.assert_the_other_agent_works();
        scene.lab.egress("audit verify").output().assert_code(1);
    }
}

#[test]
fn a_log_file_that_loses_its_name_is_written_again_whole() {
    for damage in [
        "rm audit/*.jsonl",
        "for file in audit/*.jsonl; do mv $file $file.1; touch $file; done",
        "rm -r audit",
    ] {
        let scene = Scene::new(BOT);
        let _daemon = scene.lab.daemon();
        let mut probe = scene.lab.sandbox().agent("bot").probe();
        probe.ok("tcp('docs.example')");
        scene.sh(damage);
        probe.ok("tcp('docs.example')");

        scene.expect_fault(&[".jsonl", "written again"]);
        assert_eq!(scene.lab.audit().attempts("event=connect decision=allow"), 2, "{damage}");
        scene.lab.assert_log_verifies();
    }
}

#[test]
fn a_log_file_that_is_emptied_in_use_leaves_a_gap_on_record() {
    let scene = Scene::new(BOT);
    let _daemon = scene.lab.daemon();
    scene.assert_the_other_agent_works();
    scene.sh("truncate -s 0 audit/*.jsonl");
    scene.expect_fault(&[".jsonl", "has lost"]);
    scene.assert_the_other_agent_works();
    scene.lab.egress("audit verify").output().assert_code(1);
}

#[test]
fn a_lost_signing_key_stops_no_agent_and_shows_in_the_log() {
    let scene = Scene::new(BOT);
    scene.lab.daemon().stop().assert_success();
    scene.sh("truncate -s 0 keys/audit.key");
    let daemon = scene.lab.daemon();
    scene.expect_fault(&["audit.key", "signed with a new key"]);
    scene.assert_the_other_agent_works();
    scene.lab.egress("audit verify --json").output().assert_code(1).assert_stdout_has("key_lost");

    daemon.stop().assert_success();
    scene.sh("mv audit keys/audit.key /tmp");
    let _daemon = scene.lab.daemon();
    scene.assert_the_other_agent_works();
    scene.lab.assert_log_verifies();
}

#[test]
fn a_damaged_public_key_or_index_is_put_right() {
    let scene = Scene::new(BOT);
    scene.lab.daemon().stop().assert_success();
    scene.lab.egress("audit index").output().assert_success();
    scene.sh("truncate -s 0 audit/key.pub; truncate -s -1 audit/*.idx");
    let _daemon = scene.lab.daemon();
    scene.expect_fault(&["key.pub", "written again"]);
    scene.expect_fault(&[".idx", "no record is lost"]);
    scene.lab.assert_log_verifies();
}
