//! A freeze, usage and grants, when the disk is full or their files are lost.

use std::fs;

use egress_tests::{STATE_DIR, wait_until};

use super::Scene;

const DIRECT: &str = "network: host, allow: ['docs.example:7']";

impl Scene {
    #[track_caller]
    fn assert_bot_is_frozen(&self, why: &str) {
        self.lab.sandbox().agent("bot").command("true").output().assert_code(125).assert_stderr_has(why);
        assert_eq!(self.status()["state"], "frozen");
    }
}

#[test]
fn a_freeze_on_a_full_disk_is_recorded_and_outlasts_the_daemon() {
    let scene = Scene::new(DIRECT);
    let lab = &scene.lab;
    let mount = format!("mkdir {STATE_DIR} && mount -t tmpfs -o size=8m,mode=755 lab {STATE_DIR}");
    lab.sh(&mount).output().assert_success();
    let daemon = lab.daemon();
    let filler = format!("{STATE_DIR}/filler");
    fs::write(&filler, vec![0; 8 << 20]).unwrap_err();

    lab.egress("freeze bot --reason drill").output().assert_success().assert_stdout("bot is frozen\n");
    daemon.kill();
    lab.audit().expect("event=freeze agent=bot why=drill");
    fs::remove_file(filler).unwrap();
    let _daemon = lab.daemon();
    scene.assert_bot_is_frozen("drill");
    lab.assert_log_verifies();
}

#[test]
fn a_change_that_cannot_be_saved_holds_says_so_and_is_saved_later() {
    let scene = Scene::new("");
    let lab = &scene.lab;
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    scene.sh("chmod u-w usage");
    let grant = lab.egress("grant bot docs.example:7 --for 1h").output();
    grant.assert_success().assert_stdout_has("bot may reach").assert_stdout_has("not saved yet");
    probe.ok("tcp('docs.example')");
    scene.expect_fault(&["usage/bot.json", "keeps trying"]);

    scene.sh("chmod u+w usage");
    let saved = || fs::read_to_string(format!("{STATE_DIR}/usage/bot.json")).unwrap_or_default();
    wait_until("the grant is saved", || saved().contains("docs.example:7"));
    daemon.kill();
}

#[test]
fn the_kernel_keeps_a_running_sandbox_frozen_when_no_file_does() {
    let scene = Scene::new(DIRECT);
    let lab = &scene.lab;
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.ok("tcp('docs.example')");
    wait_until("the usage is saved", || fs::exists(format!("{STATE_DIR}/usage/bot.json")).unwrap());
    scene.sh("chmod u-w usage stopped");
    lab.egress("freeze bot --reason drill").output().assert_stdout_has("not saved yet");
    daemon.kill();
    scene.sh("chmod u+w usage stopped");

    probe.begin("tcp('docs.example', data=b'after the freeze')");
    let _daemon = lab.daemon();
    scene.assert_bot_is_frozen("drill");
    scene.expect_fault(&["usage/bot.json", "egress thaw bot"]);
    assert!(!scene.docs.server.saw("after the freeze"));
    lab.egress("thaw bot").output().assert_success();
    assert_eq!(probe.answer(), "ok");
}

#[test]
fn the_log_rebuilds_a_lost_usage_file_with_its_freeze_usage_and_grants() {
    for loss in ["rm usage/bot.json", "rm -r usage stopped"] {
        let scene = Scene::new("allow: ['docs.example:7']");
        let lab = &scene.lab;
        let daemon = lab.daemon();
        lab.sandbox().agent("bot").probe().ok("for _ in range(3): tcp('docs.example')");
        lab.audit().expect("event=exit");
        lab.egress("grant bot wiki.example --for 1h").output().assert_success();
        lab.egress("freeze bot --reason drill").output().assert_success();
        let before = scene.status();
        daemon.stop().assert_success();
        scene.sh(loss);

        let _daemon = lab.daemon();
        scene.assert_bot_is_frozen("root froze it (drill)");
        let after = scene.status();
        assert_eq!((&after["usage"], &after["grants"]), (&before["usage"], &before["grants"]));
        assert_eq!(after["usage"]["calls"], 3);
        scene.expect_fault(&["usage/bot.json was missing"]);
        scene.assert_the_other_agent_works();
    }
}

#[test]
fn a_freeze_outlasts_both_its_usage_file_and_its_record() {
    let scene = Scene::new(DIRECT);
    let daemon = scene.lab.daemon();
    scene.lab.egress("freeze bot").output().assert_success();
    daemon.stop().assert_success();
    scene.sh("rm -r usage audit/*.jsonl");
    let _daemon = scene.lab.daemon();
    scene.assert_bot_is_frozen("usage/bot.json was missing");
}

#[test]
fn a_damaged_usage_file_closes_its_agent_alone_until_a_thaw() {
    let scene = Scene::new(DIRECT);
    let lab = &scene.lab;
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.ok("tcp('docs.example')");
    daemon.stop().assert_success();
    scene.sh(": > usage/bot.json");

    let _daemon = lab.daemon();
    scene.expect_fault(&["usage/bot.json was damaged", "sudo egress thaw bot"]);
    scene.assert_bot_is_frozen("usage/bot.json");
    lab.audit().expect("event=freeze agent=bot");
    scene.assert_the_other_agent_works();
    lab.egress("thaw bot").output().assert_success();
    probe.ok("tcp('docs.example')");
}

#[test]
fn a_usage_file_that_is_removed_under_a_running_daemon_is_written_again() {
    let scene = Scene::new(DIRECT);
    let _daemon = scene.lab.daemon();
    scene.lab.egress("freeze bot --reason drill").output().assert_success();
    scene.sh("rm -r usage");
    scene.expect_fault(&["usage/bot.json was removed"]);
    let saved = || fs::read_to_string(format!("{STATE_DIR}/usage/bot.json")).unwrap_or_default();
    wait_until("the freeze is on file again", || saved().contains("drill"));
}

#[test]
fn a_sandbox_that_cannot_be_paused_is_a_fault_has_no_network_and_is_tried_again() {
    let scene = Scene::new(DIRECT);
    let lab = &scene.lab;
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.ok("tcp('docs.example')");
    let session = lab.audit().expect("event=start")["session"].as_str().unwrap().to_owned();
    let freezer = format!("/sys/fs/cgroup/session/egress-{session}/cgroup.freeze");
    scene.sh(&format!("mount --bind -o ro {freezer} {freezer}"));

    lab.egress("freeze bot").output().assert_stdout_has("is not paused");
    scene.expect_fault(&[&session, "is not paused", "cgroup.freeze"]);
    probe.refused(&format!("tcp('{}')", scene.docs.v4));
    scene.sh(&format!("umount {freezer}"));
    wait_until("it is paused", || fs::read_to_string(&freezer).unwrap() == "1\n");
}

#[test]
fn a_freeze_that_a_stuck_daemon_never_took_holds_under_the_next() {
    let scene = Scene::new("");
    let lab = &scene.lab;
    let daemon = lab.daemon();
    let _probe = lab.sandbox().agent("bot").probe();
    daemon.signal_child(nix::sys::signal::Signal::SIGSTOP);
    lab.egress("freeze bot").output().assert_success().assert_stdout_has("the daemon does not answer");
    daemon.kill();

    let _daemon = lab.daemon();
    lab.audit().expect("event=freeze agent=bot");
    lab.sandbox().agent("bot").command("true").output().assert_code(125).assert_stderr_has("frozen");
}
