//! Rego files, and the examples that are shipped.

use egress_tests::{ALICE, Lab, POLICY_FILE, Rr, Sandbox};
use serde_json::json;

use super::{PYTHON, Talk, egress};

const REGO: &str = "/etc/egress/bot.rego";

fn example() -> (Lab, Sandbox) {
    let lab =
        Lab::builder().share(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"), "/srv/examples").build();
    let sandbox = lab.sandbox().policy("/srv/examples/support.yaml").options("--context team=billing");
    (lab, sandbox)
}

#[test]
fn the_python_example_binds_sanitises_and_meets_the_rego_example() {
    let (lab, sandbox) = example();
    lab.egress("check --strict /srv/examples/support.yaml").output().assert_success();
    sandbox.command("python3").arg("/srv/examples/gate.py").output().assert_success().assert_stdout(
        "billing answered T-1 to customer@mail.example: Fixed.
Refused by egress: there is no value for a bound argument \
(`to` needs the `email` of an earlier get_ticket with the same `ticket_id`).
Refused by egress: the Rego policy did not allow it (`allow` is false).
",
    );
}

#[test]
fn the_rego_example_lets_requests_only_read() {
    let (lab, sandbox) = example();
    let help = lab.site("help.acme.example");
    let run =
        sandbox.sh("curl -s https://help.acme.example/a; curl -s -d x https://help.acme.example/b").output();
    run.assert_stdout_has("hello from help.acme.example").assert_stdout_has("Rego");
    assert_eq!(help.server.requests().iter().map(|request| &*request.target).collect::<Vec<_>>(), ["/a"]);
    lab.audit().expect("event=request decision=deny reason=rego method=POST path=/b");
}

#[test]
fn a_request_cannot_show_rego_one_method_or_path_and_the_server_another() {
    let lab = Lab::new();
    let api = lab.site("api.example");
    lab.write(
        REGO,
        "package egress\nallow if { input.method == \"GET\"; startswith(input.path, \"/open/\") }",
    );
    lab.policy("rego: bot.rego\nallow: [api.example]");
    let script = r#"get() { curl -so /dev/null -w '%{http_code} ' --path-as-is "$@"; }
        get https://api.example/open/{../shut,%2e%2e/shut,a%2Fb..c} -o /dev/null -o /dev/null
        get -H 'X-HTTP-Method-Override: DELETE' https://api.example/open/a
        get -H 'X-Original-URL: /shut' https://api.example/open/a"#;
    lab.sandbox().policy(POLICY_FILE).sh(script).output().assert_stdout("403 403 200 403 403 ");
    assert_eq!(api.server.requests().len(), 1);
}

#[test]
fn rego_sees_a_requests_decoded_body_and_cannot_allow_what_the_rules_refuse() {
    let lab = Lab::new();
    let (api, other) = (lab.site("api.example"), lab.site("other.example"));
    lab.write(
        REGO,
        r#"package egress
        allow { input.port == 443; input.path == "/chat"; json.unmarshal(input.body).model == "small" }
        allow { input.host == "other.example" }"#,
    );
    lab.policy("rego: bot.rego\nallow: [api.example]");
    let script = r#"post() { curl -so /dev/null -w '%{http_code} ' --data-binary @- "$@"; }
        for model in small large; do
            echo "{\"model\": \"$model\"}" | post 'https://api.example/chat?a=1'
            echo "{\"model\": \"$model\"}" | gzip | post -H 'Content-Encoding: gzip' https://api.example/chat
        done
        echo private words | post https://api.example/chat
        echo | post https://other.example"#;
    lab.sandbox().policy(POLICY_FILE).sh(script).output().assert_stdout("200 200 403 403 403 000 ");
    assert_eq!(api.server.requests().len(), 2);
    lab.assert_unreached(&other);
    assert!(
        lab.audit().text().contains("it failed at line 2") && !lab.audit().text().contains("private words")
    );
}

#[test]
fn rego_is_asked_about_each_websocket_message() {
    let lab = Lab::builder().share_cached("clients").build();
    let live = lab.empty_site("live.example");
    lab.dns.set("live.example", [Rr::address(live.v4)]);
    let program = lab.write("/srv/websocket.py", include_str!("websocket.py"));
    let mut server = lab.internet.command(PYTHON).args([program, "serve"]).spawn();
    assert_eq!(server.read_line(), "up");
    lab.write(REGO, "package egress\nallow if not contains(input.body, \"refund\")");
    lab.policy("rego: bot.rego\nallow: ['live.example:80']");
    let say = |texts: &[&str]| {
        lab.sandbox().policy(POLICY_FILE).command(PYTHON).args([program, "say"]).args(texts).output()
    };
    say(&["hello", "a refund"]).assert_failure();
    say(&["goodbye"]).assert_success();
    assert_eq!([server.read_line(), server.read_line()], ["hello", "goodbye"]);
    lab.audit().expect("decision=deny reason=rego host=live.example");
}

#[test]
fn a_bad_rego_file_fails_check_its_agent_and_a_reload_and_a_sandbox_cannot_change_a_good_one() {
    let lab = Lab::new();
    let (good, bad) = ("package egress\nallow if input.tool == \"a\"\n", "package egress\n\nallow if {)\n");
    lab.policy("rego: bot.rego\ntools: [a, b]");
    lab.egress("check").output().assert_code(1).assert_stderr_has("cannot read this Rego file");
    lab.write(REGO, bad);
    lab.egress("check").output().assert_code(1).assert_stderr_has("bot.rego:3: ");
    let daemon = lab.daemon();
    daemon.process().wait_for_stderr("bot.rego:3: ");
    lab.sandbox().sh("echo ran").output().assert_code(125).assert_stderr_has("bot.rego:3: ");
    daemon.stop().assert_success();
    lab.sandbox()
        .policy(POLICY_FILE)
        .sh("echo ran")
        .output()
        .assert_code(125)
        .assert_stdout("")
        .assert_stderr_has("bot.rego:3: ");

    lab.write(REGO, good);
    std::os::unix::fs::chown(REGO, Some(ALICE.uid), None).unwrap();
    let _daemon = lab.daemon();
    lab.sandbox_of(ALICE)
        .sh(&format!("echo 'allow := true' >>{REGO}"))
        .output()
        .assert_stderr_has("Read-only");
    let mut gate = Talk(egress(lab.sandbox_of(ALICE), "gate").spawn());
    let mut verdicts = || ["a", "b"].map(|tool| gate.ask(json!({"tool": tool}))["decision"].clone());
    assert_eq!(verdicts(), ["allow", "deny"]);
    lab.write(REGO, bad);
    lab.egress("reload").output().assert_failure().assert_stderr_has("bot.rego:3: ");
    lab.egress("grant bot docs.example --for 1m").output().assert_success();
    lab.sandbox_of(ALICE).sh("true").output().assert_success();
    assert_eq!(verdicts(), ["allow", "deny"]);
    lab.write(REGO, good.replace("\"a\"", "\"b\""));
    lab.egress("reload").output().assert_success().assert_stdout_has("rego");
    assert_eq!(verdicts(), ["deny", "allow"]);
}
