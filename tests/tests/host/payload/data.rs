//! Data classes: values that an agent was shown stay with the hosts that may carry them.

use egress_tests::{Lab, Response, STATE_DIR, Site};

use super::{CURL, expect, gzip, outcome, policy_with_classes, raw_site, send_chunk};

const CLASSES: &str = r"{customer: {kind: email, shown_by: [crm.example]}, ticket: {regex: 'TCK-\d{6}'}}";
const RULES: &str = "allow: [tracker.example, {host: crm.example, may_carry: [customer, ticket]}]\nscan: {}";
const TELL_ANA: &str = "-d 'about Ana@Customer.example' https://tracker.example/";
const TELL_BO: &str = "https://tracker.example/by/bo%40customer.example";

fn crm(lab: &Lab) -> Site {
    lab.site_with("crm.example", |request| match request.target.as_str() {
        "/ana" => Response::new(200, gzip(br#"{"email": "ana\u0040customer.example"}"#))
            .header("Content-Encoding", "gzip"),
        "/bo" => Response::new(302, "").header("Location", "/people?email=bo%40customer.example"),
        "/odd" => Response::new(200, "cy@customer.example").header("Content-Encoding", "xz"),
        _ => Response::hello(request),
    })
}

#[test]
fn a_shown_value_is_refused_elsewhere_in_every_sandbox_and_after_a_reload_and_a_kill() {
    let lab = Lab::new();
    let (_crm, tracker) = (crm(&lab), lab.site("tracker.example"));
    policy_with_classes(&lab, CLASSES, RULES);
    let daemon = lab.daemon();
    expect(
        lab.sandbox(),
        &[
            (TELL_ANA, "200"),
            ("--compressed https://crm.example/ana", "200"),
            (TELL_ANA, "403 data_class"),
            ("https://crm.example/bo", "302"),
            (TELL_BO, "403 data_class"),
            ("https://crm.example/odd", "502"),
            ("-d 'from cy@customer.example' https://tracker.example/", "200"),
            ("-d 'see TCK-123456' https://tracker.example/", "403 data_class"),
            ("-d 'ana@customer.example TCK-123456' https://crm.example/reply", "200"),
        ],
    );
    let both = [(TELL_ANA, "403 data_class"), (TELL_BO, "403 data_class")];
    policy_with_classes(&lab, CLASSES, &format!("{RULES}\ndeny: [other.example]"));
    lab.egress("reload").output().assert_success();
    expect(lab.sandbox(), &both);
    daemon.kill();
    let _daemon = lab.daemon();
    expect(lab.sandbox(), &both);
    assert_eq!(tracker.server.requests().len(), 2);
    lab.sh(&format!("grep -rai customer.example {STATE_DIR}")).output().assert_code(1);
}

#[test]
fn a_value_is_noted_before_the_agent_can_read_it_even_if_the_response_goes_on() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    raw_site(&lab, "crm.example", |_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        [&b"data: ana@cust"[..], b"omer.example\n"].iter().try_for_each(|piece| send_chunk(stream, piece))?;
        stream.read(&mut [0]).map(drop)
    });
    let script = format!(
        "read -r line < <(curl -sN https://crm.example/); {CURL} -d \"$line\" https://tracker.example/"
    );
    let output = lab.sandbox().policy(policy_with_classes(&lab, CLASSES, RULES)).sh(&script).output();
    assert_eq!(outcome(&output.stdout), "403 data_class", "{output}");
    assert!(tracker.server.visits().is_empty());
}

#[test]
fn a_value_that_cannot_be_stored_is_not_shown() {
    let lab = Lab::new();
    let _crm = crm(&lab);
    policy_with_classes(&lab, CLASSES, RULES);
    let _daemon = lab.daemon();
    let folder = format!("{STATE_DIR}/shown");
    lab.sh(&format!("chmod u-w {folder}")).output().assert_success();
    let read = || lab.sandbox().sh("curl -sS --compressed https://crm.example/ana").output();
    // The second time, the value is known in memory and still not on disk.
    for _ in 0..2 {
        read().assert_never_says("customer");
    }
    lab.sh(&format!("chmod u+w {folder}")).output().assert_success();
    read().assert_stdout_has("customer");
}

#[test]
fn a_value_in_the_path_stays_out_of_the_log_whatever_the_request_is_refused_for() {
    let lab = Lab::new();
    let _tracker = lab.site("tracker.example");
    let rules = "allow: [tracker.example]\nscan: {max_payload: 100}";
    let cases = [
        ("-d \"$(seq 99)\" https://tracker.example/by/bo@customer.example", "403 payload_too_large"),
        ("-H 'Host: other.example' https://tracker.example/by/bo@customer.example", "403 host_mismatch"),
        ("https://tracker.example/$SECRET/bo@customer.example", "403 secret"),
    ];
    expect(lab.sandbox().policy(policy_with_classes(&lab, "{customer: {kind: email}}", rules)), &cases);
    assert!(!lab.audit().text().contains("customer.example"));
}

#[test]
fn a_rule_beside_a_preset_lets_the_model_alone_have_a_photo_and_a_customer() {
    let lab = Lab::new();
    let (_crm, model, _tracker) = (crm(&lab), lab.site("api.anthropic.com"), lab.site("tracker.example"));
    let ask = r#"--json @- https://api.anthropic.com/v1/messages <<<"{\"text\": \"ana@customer.example\",
        \"photo\": \"$(seq 300000 | base64 -w0)\"}""#;
    let policy = |rule: &str| {
        let rules = format!("allow: [crm.example, tracker.example, {{preset: anthropic}}, {rule}]");
        policy_with_classes(&lab, CLASSES, &(rules + "\nscan: {max_payload: 1MB, max_base64: 4KB}"))
    };
    expect(lab.sandbox().policy(policy("")), &[(ask, "403 payload_too_large")]);
    let own = "{host: api.anthropic.com, may_carry: [customer, base64], scan: {max_payload: 32MB}}";
    expect(
        lab.sandbox().policy(policy(own)),
        &[("--compressed https://crm.example/ana", "200"), (ask, "200"), (TELL_ANA, "403 data_class")],
    );
    assert_eq!(model.server.requests().len(), 1);
}
