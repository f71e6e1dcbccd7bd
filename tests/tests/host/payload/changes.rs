//! Reloads, observe mode and budgets, as they bear on inspected requests.

use egress_tests::Lab;

use super::{expect, sandbox, secret};

#[test]
fn each_request_on_an_open_connection_is_judged_by_the_policy_of_that_moment() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    lab.policy("allow: [{host: tracker.example, requests: [GET /]}]");
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    probe.ok(
        "import http.client as web; c = web.HTTPSConnection('tracker.example'); c.connect(); c.auto_open = 0",
    );
    let get = "(c.request('GET', '/'), r := c.getresponse(), r.read(), r.status)[3]";
    probe.expect(get, "200");
    for (requests, status) in [("POST /", "403"), ("GET /**", "200")] {
        lab.policy(&format!("allow: [{{host: tracker.example, requests: ['{requests}']}}]"));
        lab.egress("reload").output().assert_success();
        probe.expect(get, status);
    }
    assert_eq!((tracker.server.visits().len(), tracker.server.requests().len()), (1, 2));
}

#[test]
fn a_running_sandbox_still_trusts_the_gateway_after_a_restart() {
    let lab = Lab::new();
    let _tracker = lab.site("tracker.example");
    lab.policy("allow: [{host: tracker.example, check: payload}]");
    let daemon = lab.daemon();
    let mut agent = lab
        .sandbox()
        .sh("echo up; read -r; curl -sS --retry 9 --retry-all-errors https://tracker.example/")
        .spawn();
    agent.read_line();
    daemon.kill();
    let _daemon = lab.daemon();
    agent.finish().assert_stdout_has("hello from tracker.example");
}

#[test]
fn in_observe_mode_what_would_be_refused_passes_and_is_recorded() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    let rule =
        "mode: observe\nallow: [{host: tracker.example, requests: [POST /issues], scan: {max_payload: 100}}]";
    let requests = [
        "-d \"$SECRET\" https://tracker.example/issues",
        "-d \"$(seq 100)\" https://tracker.example/issues",
        "https://tracker.example/other",
        "-d fine https://tracker.example/issues",
    ];
    expect(sandbox(&lab, rule), &requests.map(|request| (request, "200")));
    assert_eq!(tracker.server.requests()[0].text(), secret());
    let records = lab.audit().matching("event=request");
    let verdicts: Vec<_> = records
        .iter()
        .map(|record| (record["decision"].as_str().unwrap(), record["reason"].as_str()))
        .collect();
    let would_deny =
        ["secret", "payload_too_large", "request_not_allowed"].map(|reason| ("would_deny", Some(reason)));
    assert_eq!(verdicts, [&would_deny[..], &[("allow", None)]].concat());
}

#[test]
fn each_request_is_one_call_and_only_the_rate_limit_is_a_429() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    let script =
        format!("curl -s -d {} https://tracker.example/; curl -si https://tracker.example/[1-4]", secret());
    let run = |budget: &str| {
        sandbox(&lab, &format!("allow: [tracker.example]\nscan: {{}}\nbudget: {budget}")).sh(&script).output()
    };
    run("{calls_per_minute: 3}").assert_stdout_has("HTTP/2 429").assert_stdout_has("retry-after: ");
    assert_eq!(tracker.server.requests().len(), 3);
    run("{calls_per_day: 5, on_exceed: block}")
        .assert_stdout_has("HTTP/2 403")
        .assert_stdout_has("budget_exceeded");
    assert_eq!((tracker.server.requests().len(), tracker.server.visits().len()), (5, 2));
}

#[test]
fn a_request_that_straddles_a_reload_is_judged_by_the_new_policy() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    lab.policy("allow: [{host: tracker.example, ports: [80], may_carry: [secrets]}]");
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    let head =
        r"b'POST / HTTP/1.1\r\nHost: tracker.example\r\nExpect: 100-continue\r\nContent-Length: 20\r\n\r\n'";
    probe.ok(&format!("s = dial('tracker.example', 80); s.sendall({head})"));
    probe.expect("int(s.recv(999)[9:12])", "100");
    lab.policy("allow: [{host: tracker.example, ports: [80], check: payload}]");
    lab.egress("reload").output().assert_success();
    probe.ok(&format!("s.sendall(b'{}')", secret())).expect("int(s.recv(999)[9:12])", "403");
    assert!(tracker.server.visits().is_empty());
}
