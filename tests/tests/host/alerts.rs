//! Webhooks and metrics, from a denial in a sandbox to the receiver.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use egress_tests::{ALICE, Ca, Daemon, Lab, POLICY_FILE, Probe, Response, Site, wait_for, wait_until};

const WEBHOOK: &str =
    "alerts: [{webhook: 'https://hooks.example/egress', format: json, events: [deny, freeze]}]";

fn service(lab: &Lab, agent: &str, top_level: &str) -> (Daemon, Probe) {
    lab.write(POLICY_FILE, fs::read_to_string(lab.policy(agent)).unwrap() + top_level);
    (lab.daemon(), lab.sandbox_of(ALICE).agent("bot").probe())
}

/// With Debian's Alertmanager and promtool, from `scripts/install monitors`, in `/srv/monitors`.
fn lab_with_monitors() -> Lab {
    Lab::builder().share_cached("monitors").build()
}

#[track_caller]
fn alert_with(hooks: &Site, text: &str) -> String {
    let bodies = || hooks.server.requests().into_iter().map(|request| request.text());
    wait_for(&format!("an alert has {text}"), || bodies().find(|body| body.contains(text)))
}

#[test]
fn equal_denials_are_merged_and_a_denied_name_cannot_be_followed() {
    let lab = Lab::new();
    let hooks = lab.site("hooks.example");
    let (_daemon, mut probe) = service(&lab, "deny: [{host: '*.telemetry.example', alert: false}]", WEBHOOK);
    probe.refused("resolve('ping.telemetry.example')");
    probe.ok("for _ in range(1000): rcode([b'stolen', b'leak', b'example'])");

    let alert = alert_with(&hooks, "stolen");
    assert!(!alert.contains("stolen.leak.example") && alert.contains("bot"), "{alert}");
    let alerts = || {
        hooks
            .server
            .requests()
            .into_iter()
            .map(|r| serde_json::from_slice::<serde_json::Value>(&r.body).unwrap())
    };
    wait_until("the alerts count every denial", || {
        alerts().map(|a| a["count"].as_u64().unwrap_or(1)).sum::<u64>() == 1000
    });
    assert!(alerts().count() <= 2 && alerts().all(|alert| !alert.to_string().contains("telemetry")));
}

#[test]
fn a_freeze_pages_with_the_limit_the_top_hosts_and_the_way_to_thaw() {
    let lab = Lab::new();
    let (hooks, _docs) = (lab.site("hooks.example"), lab.site("docs.example"));
    let (_daemon, mut probe) =
        service(&lab, "allow: ['docs.example:7']\nbudget: {calls_per_day: 3}", WEBHOOK);
    probe.begin("for _ in range(4): tcp('docs.example')");
    let page = alert_with(&hooks, "egress thaw bot");
    assert!(page.contains("calls_per_day") && page.contains("docs"), "{page}");
}

#[test]
fn a_receiver_that_never_answers_holds_up_no_verdict() {
    let lab = Lab::new();
    let (hooks, _docs) = (lab.empty_site("hooks.example"), lab.site("docs.example"));
    let receivers = hooks.addresses().map(|address| lab.internet.sink((address, 443)));
    let (_daemon, mut probe) = service(&lab, "allow: [docs.example]", WEBHOOK);
    probe.refused("resolve('paste.example')");
    wait_until("a delivery hangs", || receivers.iter().any(|receiver| !receiver.is_idle()));
    probe.expect("{rcode([b'n%d' % n, b'example']) for n in range(300)}", "{'NXDOMAIN'}");
    probe.expect("https('docs.example')", "200");
}

#[test]
fn a_page_that_was_not_taken_outlives_a_killed_daemon() {
    let lab = Lab::new();
    let status = Arc::new(AtomicU16::new(503));
    let answer = status.clone();
    let hooks = lab.site_with("hooks.example", move |_| Response::new(answer.load(Ordering::SeqCst), ""));
    let (daemon, _probe) = service(&lab, "", WEBHOOK);
    lab.egress("freeze bot --reason drill").output().assert_success();
    let page = alert_with(&hooks, "drill");
    daemon.kill();
    wait_until("the last attempt has ended", || hooks.server.is_idle());

    let refused = hooks.server.requests().len();
    status.store(200, Ordering::SeqCst);
    let _daemon = lab.daemon();
    assert_eq!(wait_for("it is sent again", || hooks.server.requests().get(refused).map(|r| r.text())), page);
}

#[test]
fn a_receiver_outside_its_ca_is_sent_nothing_until_a_reload_puts_that_right() {
    let lab = Lab::new();
    let hooks = lab.site("hooks.example");
    lab.write("/etc/egress/ca.pem", Ca::new().pem());
    lab.write("/etc/egress/url", "https://hooks.example/T0/secret-path\n");
    let (daemon, mut probe) = service(&lab, "", "alerts: [{webhook_file: url, ca: ca.pem, format: slack}]");
    probe.expect("len(open('/etc/egress/url').read())", "0").refused("resolve('paste.example')");
    daemon.process().wait_for_stderr("certificate");
    assert!(hooks.server.requests().is_empty() && !daemon.process().stderr().contains("secret-path"));

    lab.write("/etc/egress/ca.pem", "not a certificate");
    lab.egress("reload --reason typo").output().assert_stdout_has("holds no PEM certificate");
    lab.write("/etc/egress/ca.pem", lab.ca.pem());
    lab.egress("reload --reason mended").output().assert_success();
    alert_with(&hooks, "paste[.]example");
}

#[test]
fn checkpoints_kept_by_a_receiver_show_that_the_log_was_cut() {
    let lab = Lab::new();
    let hooks = lab.site("hooks.example");
    let (daemon, probe) =
        service(&lab, "", "alerts: [{webhook: 'https://hooks.example', events: checkpoint}]");
    probe.finish().assert_success();
    daemon.stop().assert_success();
    lab.write("/tmp/kept", String::from_iter(hooks.server.requests().iter().map(|request| request.text())));
    lab.egress("audit verify --checkpoint /tmp/kept").output().assert_success();

    lab.sh("sed -i '/\"event\":\"seal\"/q' /var/lib/egress/audit/*.jsonl").output().assert_success();
    lab.egress("audit verify --checkpoint /tmp/kept").output().assert_code(1).assert_stdout_has("checkpoint");
}

#[test]
fn a_real_alertmanager_whose_clock_is_behind_fires_on_a_freeze_and_resolves_on_its_thaw() {
    let lab = Lab::builder().share_cached("monitors").share_stepped_clock().build();
    lab.write("/tmp/am.yaml", "route: {receiver: none}\nreceivers: [{name: none}]");
    let _alertmanager = lab
        .sh("exec bwrap --dev-bind / / --tmpfs /usr/share \
               --ro-bind /srv/monitors/templates /usr/share/prometheus/alertmanager \
             /srv/monitors/prometheus-alertmanager --config.file /tmp/am.yaml --storage.path /tmp/am \
               --web.listen-address 127.0.0.1:9093 --cluster.listen-address ''")
        .spawn();
    let alerts = "alerts: [{webhook: 'http://127.0.0.1:9093', format: alertmanager, events: [deny, freeze]}]";
    lab.write(POLICY_FILE, fs::read_to_string(lab.policy("")).unwrap() + alerts);
    let _daemon = lab.daemon_with_stepped_clock();
    lab.step_clock(2);
    let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
    let firing = || lab.sh("curl -s http://127.0.0.1:9093/api/v2/alerts").output().stdout;

    probe.refused("resolve('paste.example')");
    lab.egress("freeze bot --reason drill").output().assert_success();
    let parts = ["EgressFrozen", "egress thaw bot", "EgressDenied", "paste[.]example"];
    wait_until("both alerts fire", || parts.iter().all(|part| firing().contains(part)));
    lab.egress("thaw bot --reason over").output().assert_success();
    wait_until("the freeze alone is resolved", || {
        let firing = firing();
        firing.contains("EgressDenied") && !firing.contains("EgressFrozen")
    });
}

#[test]
fn metrics_count_denials_and_name_no_host_that_the_agent_chose() {
    let lab = lab_with_monitors();
    let (_daemon, mut probe) = service(&lab, "", "metrics: {listen: '127.0.0.1:9464'}");
    probe.ok("for _ in range(3): rcode([b'stolen', b'example'])").refused("dial('127.0.0.1', 9464)");
    let counts =
        |line: &str| line.starts_with("egress_denied_total{") && line.contains("bot") && line.ends_with(" 3");
    let page = wait_for("the denials are counted", || {
        Some(lab.sh("curl -s http://127.0.0.1:9464/metrics").output().stdout)
            .filter(|page| page.lines().any(counts))
    });
    assert!(!page.contains("stolen"), "{page}");

    let import = "/srv/monitors/promtool tsdb create-blocks-from openmetrics /tmp/page /tmp/blocks";
    let stamped =
        page.lines().map(|line| format!("{line}{}\n", if line.starts_with('#') { "" } else { " 1" }));
    lab.write("/tmp/page", String::from_iter(stamped));
    lab.sh(import).output().assert_success().assert_stdout_has("NUM SERIES");
}
