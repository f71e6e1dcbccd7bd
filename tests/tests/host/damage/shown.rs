//! What an agent was shown, when the file that holds it is lost.

use egress_tests::{Output, Response, Site};

use super::Scene;

const BOT: &str = "scan: {}, allow: [docs.example, {host: crm.example, may_carry: [customer]}]";

impl Scene {
    fn show_a_customer(&self) -> Site {
        let crm = self.lab.site_with("crm.example", |_| Response::new(200, "ana@customer.example\n"));
        self.lab
            .sandbox()
            .agent("bot")
            .sh("curl -sS https://crm.example/")
            .output()
            .assert_stdout_has("ana@");
        crm
    }

    fn tell(&self, text: &str) -> Output {
        self.lab.sandbox().agent("bot").sh(&format!("curl -sS -d {text} https://docs.example/")).output()
    }
}

#[test]
fn after_any_loss_the_class_is_refused_whole_until_root_forgets() {
    for loss in ["rm shown/bot.bin", "rm -r shown usage", "truncate -s 32 shown/bot.bin", ": > shown/bot.bin"]
    {
        let scene = Scene::new(BOT);
        let lab = &scene.lab;
        let daemon = lab.daemon();
        let _crm = scene.show_a_customer();
        daemon.kill();
        scene.sh(loss);

        lab.daemon().stop().assert_success();
        let daemon = lab.daemon();
        scene.expect_fault(&["shown/bot.bin", "sudo egress forget bot"]);
        for value in ["ana@customer.example", "bo@stranger.example"] {
            scene.tell(value).assert_stdout_has("data_class").assert_stdout_has("egress forget bot");
        }
        assert!(scene.docs.server.visits().is_empty(), "{loss}");
        lab.egress("status").output().assert_stdout_has("shown/bot.bin");
        scene.tell("nobody").assert_stdout_has("hello");
        scene.assert_the_other_agent_works();

        lab.egress("forget bot --reason restored").output().assert_success();
        lab.audit().expect("event=forget agent=bot why=restored");
        scene.tell("bo@stranger.example").assert_stdout_has("hello");
        daemon.stop().assert_success();
        let _daemon = lab.daemon();
        scene.tell("ana@customer.example").assert_stdout_has("hello").assert_never_says("forget");
    }
}

#[test]
fn a_file_that_is_removed_under_a_running_daemon_is_written_again() {
    let scene = Scene::new(BOT);
    let daemon = scene.lab.daemon();
    let _crm = scene.show_a_customer();
    scene.sh("rm -r shown");
    scene.expect_fault(&["shown/bot.bin was removed"]);
    daemon.stop().assert_success();
    let _daemon = scene.lab.daemon();
    scene.tell("ana@customer.example").assert_stdout_has("data_class");
    scene.tell("bo@stranger.example").assert_stdout_has("hello");
}
