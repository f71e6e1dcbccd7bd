//! `egress learn`: its budget, the presets that it proposes, and adding to a policy.

use clap::CommandFactory;
use egress_policy::{Agent, OnExceed};

use super::*;

const PUBLIC: &str = "203.0.113.7";

impl Scene {
    fn observed(&mut self, host: &str, port: u16) {
        self.call(Action::Connect, Outcome::WouldDeny, host, &format!("{PUBLIC}:{port}"));
    }

    fn learnt(&self, options: &str) -> (Agent, String) {
        let (_, text) = self.egress(&format!("learn {options}")).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        (crate::policies::read(file.path()).unwrap().0.agent(Some("a")).unwrap().clone(), text)
    }
}

fn rules(agent: &Agent) -> Vec<String> {
    agent.allow_rules().map(ToString::to_string).collect()
}

#[test]
fn the_budget_of_a_trial_under_a_day_refuses_nothing() {
    let mut scene = Scene::new();
    scene.observed("a.example", 443);
    for (seconds, on_exceed, per_minute) in
        [(86_399, OnExceed::Alert, None), (86_400, OnExceed::Freeze, Some(10))]
    {
        let lookup = Decision { event: Action::Dns, agent: "a".into(), ..Decision::default() };
        scene.log.append(&Event::Decision(lookup), UNIX_EPOCH + Duration::from_secs(NOW + seconds)).unwrap();
        let budget = scene.learnt("--agent a").0.budget().clone();
        assert_eq!(
            (budget.on_exceed, budget.calls_per_minute, budget.calls_per_day),
            (on_exceed, per_minute, Some(10))
        );
    }
}

#[test]
fn a_client_gets_its_preset_and_an_sdk_gets_one_host() {
    let mut scene = Scene::new();
    scene.observed("api.anthropic.com", 443);
    scene.observed("ghcr.io", 443);
    assert_eq!(rules(&scene.learnt("--agent a").0), ["api.anthropic.com"]);

    scene.observed("http-intake.logs.us5.datadoghq.com", 443);
    let (agent, text) = scene.learnt("--agent a");
    assert!(rules(&agent).contains(&"platform.claude.com (preset claude-code)".into()), "{text}");
    assert!(rules(&agent).iter().all(|rule| rule.ends_with("(preset claude-code)")), "{text}");
    assert!(text.contains("# - ghcr.io"), "{text}");
}

#[test]
fn a_policy_is_added_to_and_keeps_its_keys_and_comments() {
    let mut scene = Scene::new();
    let old = "# Reviewed in March.
version: 1
agents:
  a:
    scan: {max_payload: 1MB}  # enough for an issue
    allow:
      - {host: api.example, requests: [GET /**], may_carry: [url-password]}
      - {host: pypi.org, exception: {reason: installs, risk: high, expires: 2028-01-01}}
      - {host: old.example, exception: {reason: trial, risk: low, expires: 2020-01-01}}
    deny: [paste.example]
    budget: {calls_per_day: 5}
  b: {allow: [b.example]}
";
    std::fs::write(scene.dir.path().join("p"), old).unwrap();
    for host in ["api.example", "pypi.org", "old.example", "paste.example", "new.example"] {
        scene.observed(host, 443);
    }
    scene.observed("git.example", 22);
    let (agent, rule) = ("a".into(), Some("unix:/run/a.sock".into()));
    scene.record(Event::Decision(Decision { agent, rule, decision: Outcome::Allow, ..Decision::default() }));

    let (_, text) = scene.learnt("--agent a --policy @p");
    let added: Vec<&str> = text.lines().filter(|line| !old.lines().any(|kept| kept == *line)).collect();
    let entries = added.iter().filter_map(|line| line.trim().strip_prefix("- ")?.split(' ').next());
    assert_eq!(Vec::from_iter(entries), ["ssh://git.example", "new.example", "unix:/run/a.sock"], "{text}");
    assert_eq!(
        Vec::from_iter(text.lines().filter(|line| !added.contains(line))),
        Vec::from_iter(old.lines())
    );
    assert!(text.contains("# - old.example") && text.contains("# - paste.example"), "{text}");

    std::fs::write(scene.dir.path().join("p"), &text).unwrap();
    assert_eq!(scene.learnt("--agent a --policy @p").1, text);
}

#[test]
fn rules_that_agents_share_by_an_anchor_are_not_widened_for_all() {
    let mut scene = Scene::new();
    scene.observed("new.example", 443);
    for agents in
        ["{a: &base {allow: [a.example]}, b: *base}", "{b: &base {allow: [a.example]}, a: {<<: *base}}"]
    {
        std::fs::write(scene.dir.path().join("p"), format!("version: 1\nagents: {agents}")).unwrap();
        let error = scene.egress("learn --agent a --policy @p").unwrap_err().to_string();
        assert!(error.contains("no anchor shares"), "{error}");
    }
}

#[test]
fn the_help_offers_no_json() {
    let mut command = Line::command();
    command.build();
    let mut help = |name: &str| command.find_subcommand_mut(name).unwrap().render_long_help().to_string();
    assert!(help("check").contains("Print JSON") && !help("learn").contains("--json"));
    assert!(
        Scene::new().egress("learn --agent a --json").unwrap_err().to_string().contains("no --json form")
    );
}
