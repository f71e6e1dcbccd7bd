//! `egress audit query` over the records of real traffic.

use egress_tests::{ALICE, Lab, Record, Response};

fn query(lab: &Lab, flags: &str) -> Vec<Record> {
    lab.egress(&format!("audit query --json {flags}")).output().assert_success().json_lines()
}

#[test]
fn a_flow_that_began_before_the_range_is_listed_and_marked() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let mut probe = lab.sandbox().allow("docs.example:7").probe();
    probe.ok("tcp('docs.example')");
    lab.audit().expect("event=close");
    probe.ok("s = dial('docs.example', 7); ping(s)").refused("resolve('paste.example')");
    let since =
        format!("--decision allow --since {}", lab.audit().expect("decision=deny")["time"].as_str().unwrap());

    let [open] = &query(&lab, &since)[..] else { panic!("{}", lab.audit().text()) };
    assert!(open["began_earlier"] == true && open["open"] == true, "{open}");

    probe.finish().assert_success();
    let [closed] = &query(&lab, &since)[..] else { panic!("{}", lab.audit().text()) };
    assert!(
        closed["began_earlier"] == true && closed["bytes_sent"] == 4 && closed["open"].is_null(),
        "{closed}"
    );
    lab.egress(&format!("audit query {since}")).output().assert_stdout_has("began earlier");
}

#[test]
fn an_inspected_request_has_the_size_and_status_of_its_response() {
    let lab = Lab::new();
    let _docs = lab.site_with("docs.example", |_| Response::new(203, vec![b'x'; 5_000_000]));
    let sandbox = lab.sandbox().policy(lab.policy("allow: [{host: docs.example, check: payload}]"));
    sandbox.sh("curl -sSo /dev/null https://docs.example/big").output().assert_success();

    let [request] = &query(&lab, "--event request")[..] else { panic!("{}", lab.audit().text()) };
    assert!(request["bytes_received"] == 5_000_000 && request["close"]["status"] == 203, "{request}");
    lab.egress("audit query")
        .output()
        .assert_stdout_has("received: 5000000 bytes")
        .assert_stdout_has("status 203");
}

#[test]
fn records_are_picked_by_tool_user_and_reason() {
    let lab = Lab::new();
    lab.policy("tools: {read: {}}");
    let _daemon = lab.daemon();
    let calls = lab.sandbox_of(ALICE).agent("bot").command("egress").arg("gate");
    calls.input("{\"tool\": \"read\"}\n{\"tool\": \"erase\"}\n").output().assert_success();

    let tools = |flags| Vec::from_iter(query(&lab, flags).iter().map(|record| record["tool"].clone()));
    assert_eq!(tools("--tool read"), ["read"]);
    assert_eq!(tools("--reason secret,tool_not_allowed"), ["erase"]);
    assert_eq!(tools("--user alice"), ["read", "erase"]);
    assert_eq!(tools("--user bob"), [""; 0]);
    lab.egress("audit query --reason typo").output().assert_code(2).assert_stderr_has("tool_not_allowed");
}
