//! With no service: a brought policy's own settings, and the operator's commands between runs.

use std::fs;

use egress_tests::{ALICE, Lab, Output, wait_until};

const BROUGHT: &str = "/srv/brought.yaml";
const ALERTS: &str = "alerts: [{webhook: 'https://hooks.example/'}]";

fn bring(lab: &Lab, bot: &str, settings: &str) -> &'static str {
    lab.write(BROUGHT, format!("version: 1\nagents: {{bot: {{{bot}}}}}\n{settings}\n"))
}

fn start(lab: &Lab, policy: &str) -> Output {
    lab.sandbox().policy(policy).command("true").output()
}

#[test]
fn the_alerts_metrics_and_audit_settings_of_a_brought_policy_work() {
    let lab = Lab::new();
    let hooks = lab.site("hooks.example");
    let was_told = |text| hooks.server.requests().iter().any(|request| request.text().contains(text));
    let settings = format!("{ALERTS}\nmetrics: {{listen: '127.0.0.1:9464'}}\naudit: {{rotate: 4KiB}}");
    let mut probe = lab.sandbox().policy(bring(&lab, "", &settings)).probe();
    probe.ok("for n in range(20): rcode([b'stolen%d' % n, b'example'])");
    wait_until("the denial is sent", || was_told("stolen0"));
    lab.sh("curl -s 127.0.0.1:9464/metrics").output().assert_stdout_has("bot");
    wait_until("the log has been rotated", || lab.audit().files().len() > 1);

    lab.kill_daemon();
    probe.eventually("rcode([b'later', b'example'])", "NXDOMAIN");
    wait_until("the next daemon sends too", || was_told("later"));
    probe.finish().assert_success();
    lab.egress("freeze bot --reason between-runs").output().assert_success();
    wait_until("a freeze between runs is sent", || was_told("between-runs"));
}

#[test]
fn settings_that_cannot_take_effect_are_an_error() {
    let lab = Lab::new();
    let _hooks = lab.site("hooks.example");
    let other = lab.write(
        "/srv/other.yaml",
        "version: 1\nagents: {bot: {}}\nalerts: [{webhook: 'https://hooks.example/2'}]",
    );
    let running = lab.sandbox().policy(bring(&lab, "", ALERTS)).probe();
    start(&lab, BROUGHT).assert_success();
    start(&lab, other).assert_code(125).assert_stderr_has("`alerts`").assert_stderr_has(BROUGHT);
    running.finish();
    start(&lab, other).assert_success();

    std::os::unix::fs::chown(
        lab.write("/srv/own.yaml", "version: 1\nagents: {bot: {}}\naudit: {keep_days: 1}"),
        Some(ALICE.uid),
        None,
    )
    .unwrap();
    start(&lab, "/srv/own.yaml").assert_code(125).assert_stderr_has("may not remove records");

    lab.policy("");
    let _daemon = lab.daemon();
    start(&lab, BROUGHT).assert_code(125).assert_stderr_has("/etc/egress/policy.yaml");
}

#[test]
fn status_grant_and_explain_use_the_live_state_between_runs() {
    let lab = Lab::new();
    let _sites = [lab.site("docs.example"), lab.site("wiki.example")];
    let policy = bring(&lab, "allow: ['docs.example:7'], budget: {calls_per_day: 1, on_exceed: block}", "");
    let mut probe = lab.sandbox().policy(policy).probe();
    probe.ok("tcp('docs.example')").refused("tcp('docs.example')");
    probe.finish();
    lab.assert_nothing_is_left();

    let status = lab.egress("status").output();
    status.assert_success().assert_stdout_has("bot: blocked").assert_stdout_has("1 of 1 calls");
    lab.egress("status").user(ALICE).output().assert_code(2).assert_stderr_has("try sudo");
    lab.egress("explain wiki.example:7").output().assert_code(1);
    lab.egress("grant bot wiki.example:7 --for 1h").output().assert_success();
    lab.egress("explain wiki.example:7").output().assert_success().assert_stdout_has("until:");
    lab.egress("thaw bot").output().assert_success();
    lab.sandbox().policy(policy).probe().ok("tcp('wiki.example')");
    lab.assert_nothing_is_left();
    lab.assert_log_verifies();
}

#[test]
fn explain_asks_a_daemon_that_runs_on_another_file_and_shows_a_user_only_what_they_can_read() {
    let lab = Lab::new();
    lab.policy("allow: [wiki.example]");
    let mut daemon =
        lab.command("egress-agent").args(["--policy", bring(&lab, "allow: [docs.example]", "")]).spawn();
    wait_until("the daemon listens", || daemon.is_running() && lab.egress("status").output().code() == 0);
    lab.egress("explain docs.example").user(ALICE).output().assert_success();
    lab.egress("explain wiki.example").output().assert_code(1);
    fs::set_permissions(BROUGHT, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    lab.egress("explain docs.example").user(ALICE).output().assert_code(2).assert_stderr_has("try sudo");
}
