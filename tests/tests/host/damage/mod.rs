//! A damaged or missing file closes only what depends on it, says so, and never reads as "nothing happened".

mod credentials;
mod freezes;
mod log;
mod policy;
mod sandboxes;
mod shown;

use egress_tests::{Lab, POLICY_FILE, Site, wait_for};

/// Two agents, `bot` and `other`, whose faults go to a webhook.
struct Scene {
    docs: Site,
    hooks: Site,
    lab: Lab,
}

impl Scene {
    /// `bot` is that agent's settings, in YAML's flow style.
    fn new(bot: &str) -> Self {
        let lab = Lab::new();
        let scene = Self { docs: lab.site("docs.example"), hooks: lab.site("hooks.example"), lab };
        scene.write_policy(bot);
        scene
    }

    fn write_policy(&self, bot: &str) {
        let policy = format!(
            "version: 1
alerts: [{{webhook: 'https://hooks.example/', events: [fault]}}]
data_classes: {{customer: {{kind: email, shown_by: [crm.example]}}}}
agents:
  bot: {{{bot}}}
  other: {{allow: ['docs.example:7']}}
"
        );
        self.lab.write(POLICY_FILE, policy);
    }

    /// Waits for a `fault` record and an alert that both have all of `parts`.
    #[track_caller]
    fn expect_fault(&self, parts: &[&str]) {
        let has_all = |text: &String| parts.iter().all(|part| text.contains(part));
        let records =
            || self.lab.audit().matching("event=fault").into_iter().map(|record| record.to_string());
        wait_for(&format!("a fault record has {parts:?}"), || records().find(has_all));
        let alerts = || self.hooks.server.requests().into_iter().map(|request| request.text());
        wait_for(&format!("an alert has {parts:?}"), || alerts().find(has_all));
    }

    #[track_caller]
    fn assert_the_other_agent_works(&self) {
        self.lab.sandbox().agent("other").probe().ok("tcp('docs.example')");
    }

    #[track_caller]
    fn sh(&self, script: &str) {
        self.lab.sh(&format!("set -e; cd /var/lib/egress; {script}")).output().assert_success();
    }

    fn status(&self) -> egress_tests::Record {
        self.lab.egress("status --agent bot --json").output().assert_success().json_lines().remove(0)
    }
}
