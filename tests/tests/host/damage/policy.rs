//! A daemon that starts while its policy, or something that the policy names, is bad.

use std::fs;

use egress_tests::POLICY_FILE;

use super::Scene;

#[test]
fn a_daemon_starts_on_its_last_good_policy() {
    for damage in ["truncate -s 60", "truncate -s 0", "rm"] {
        let scene = Scene::new("allow: ['docs.example:7']");
        let lab = &scene.lab;
        let daemon = lab.daemon();
        let mut probe = lab.sandbox().agent("bot").probe();
        daemon.kill();
        scene.sh(&format!("{damage} {POLICY_FILE}"));

        let _daemon = lab.daemon();
        probe.eventually("tcp('docs.example')", "ok");
        scene.expect_fault(&["last good policy", POLICY_FILE, "sudo egress reload"]);
        scene.write_policy("");
        lab.egress("reload").output().assert_success().assert_stdout_has("narrows bot");
        probe.refused("tcp('docs.example')");
    }
}

#[test]
fn with_no_good_policy_ever_the_daemon_says_why_it_cannot_start() {
    let scene = Scene::new("alow: []");
    scene.lab.command("egress-agent").output().assert_failure().assert_stderr_has("alow");
}

#[test]
fn a_lost_rego_file_cuts_off_its_own_agent_alone() {
    let scene = Scene::new("rego: bot.rego, allow: ['docs.example:80']");
    let lab = &scene.lab;
    let rego = || lab.write("/etc/egress/bot.rego", "package egress\nallow := true\n");
    rego();
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    daemon.kill();
    scene.sh("rm /etc/egress/bot.rego");

    let _daemon = lab.daemon();
    scene.expect_fault(&["of bot is cut off", "bot.rego"]);
    probe.refused("http('docs.example')");
    lab.audit().expect("reason=cut_off host=docs.example suggestion=");
    scene.assert_the_other_agent_works();
    rego();
    lab.egress("reload").output().assert_success();
    probe.expect("http('docs.example')", "200");
}

#[test]
fn a_missing_webhook_file_and_a_taken_metrics_port_stop_nothing_else() {
    let scene = Scene::new("");
    let policy =
        fs::read_to_string(POLICY_FILE).unwrap().replace("alerts: [", "alerts: [{webhook_file: hook}, ");
    scene.lab.write(POLICY_FILE, policy + "metrics: {listen: '127.0.0.1:9464'}\n");
    let _taken = std::net::TcpListener::bind("127.0.0.1:9464").unwrap();
    let _daemon = scene.lab.daemon();
    scene.expect_fault(&["/etc/egress/hook"]);
    scene.expect_fault(&["no metrics at"]);
    scene.assert_the_other_agent_works();
}
