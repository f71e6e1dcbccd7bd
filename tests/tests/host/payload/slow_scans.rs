//! Slow work on one stream of an HTTP/2 connection does not stall the connection's other streams.

use std::sync::{Arc, Barrier};

use egress_tests::{Lab, Response, Running, STATE_DIR, Sandbox, wait_until};

use super::{policy_with_classes, sandbox};

/// Allows everything but `/slow`, on which it runs until its time is up.
const REGO: &str = r#"package egress
import rego.v1
allow if input.path != "/slow"
allow if {
    input.path == "/slow"
    steps := numbers.range(1, 1000)
    every a in steps { every b in steps { every c in steps { a + b + c > 0 } } }
}
"#;

fn client(sandbox: Sandbox) -> Running {
    sandbox.command("node").args(["-e", include_str!("siblings.js")]).spawn()
}

#[test]
fn a_response_arrives_while_rego_judges_another_request_of_its_connection() {
    let lab = Lab::new();
    let release = Arc::new(Barrier::new(2));
    let released = release.clone();
    let api = lab.site_with("api.example", move |_| {
        released.wait();
        Response::new(200, "at last")
    });
    lab.write("/srv/rules.rego", REGO);
    let sandbox = sandbox(&lab, "allow: [{host: api.example, check: payload}]\nrego: /srv/rules.rego");
    let daemon = lab.daemon_with(|daemon| daemon.env("RUST_LOG", "debug"));
    let mut client = client(sandbox);

    client.send("/held\n");
    wait_until("the server has the first request", || api.server.requests().len() == 1);
    client.send("/slow\n");
    daemon.process().wait_for_stderr("request{number=1}: asking Rego");
    release.wait();

    assert_eq!(client.read_line(), "/held 200");
    lab.audit().assert_none("path=/slow");
    assert_eq!(client.read_line(), "/slow 403");
    lab.audit().expect("path=/slow reason=rego");
}

#[test]
fn a_request_is_answered_while_a_response_of_its_connection_waits_for_the_disk() {
    const CUSTOMER: &str = "ana@customer.example";
    for (path, outcome) in [("/header", "502"), ("/body", "reset")] {
        let lab = Lab::new();
        let api = lab.site_with("api.example", move |_| match path {
            "/header" => Response::new(200, "").header("X-Customer", CUSTOMER),
            _ => Response::new(200, CUSTOMER),
        });
        let classes = "{customer: {kind: email, shown_by: [api.example]}}";
        let policy = policy_with_classes(
            &lab,
            classes,
            "allow: [{host: api.example, requests: [GET /header, GET /body]}]",
        );
        // The store's first write opens this file, waits until the test opens it too, and then cannot sync it.
        let draft = format!("{STATE_DIR}/shown/bot.bin.new");
        let _daemon = lab.daemon();
        lab.command("mkfifo").args(["--mode=666", &draft]).output().assert_success();
        let mut client = client(lab.sandbox().policy(policy));

        client.send(format!("{path}\n"));
        wait_until("the server has the request", || api.server.requests().len() == 1);
        // Several, so that the response is sure to have reached the gateway before the last.
        for _ in 0..20 {
            client.send("/unlisted\n");
            assert_eq!(client.read_line(), "/unlisted 403");
        }

        let _reader = std::fs::File::open(&draft).unwrap();
        assert_eq!(client.read_line(), format!("{path} {outcome}"));
    }
}
