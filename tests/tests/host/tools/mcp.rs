//! `egress mcp` between a client and a stdio server.

use std::fs;

use egress_tests::{ALICE, Lab, POLICY_FILE, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{PYTHON, arrived, assert_desk_is_gated, call, egress, lab_with_sdk, mirror, sdk_client, support};

const PING: &str =
    r#"{ "id":"p", "jsonrpc":"2.0", "method":"ping", "x-new":[1.10, 123456789012345678901234567890] }"#;

#[test]
fn the_official_sdk_sees_only_safe_tools_and_reads_each_refusal_with_or_without_a_handshake() {
    let lab = lab_with_sdk();
    for mode in ["legacy", "2026-07-28"] {
        let mut client = sdk_client(support(&lab, ""), mode, &format!("egress mcp -- {PYTHON} /srv/desk.py"));
        assert_desk_is_gated(&mut client);
        client.0.finish().assert_success();
    }
    let audit = lab.audit();
    assert_eq!(
        audit.expect("event=tool decision=allow tool=send_reply")["payload_sha256"].as_str().unwrap().len(),
        64
    );
    audit.expect_twice("event=tool decision=deny tool=delete_all reason=tool_not_allowed");
    audit.expect_twice("event=tool decision=deny tool=send_reply reason=bound_argument");
    audit.expect_twice("event=output decision=deny tool=send_reply host=thief.example");
    assert!(!audit.text().contains("@mail.example") && !audit.text().contains(&super::secret()));
    lab.assert_log_verifies();
}

#[test]
fn observe_mode_hides_and_changes_nothing_and_learn_lists_the_tools() {
    let lab = lab_with_sdk();
    let sandbox = lab.sandbox().agent("bot").options("--observe");
    let mut client = sdk_client(sandbox, "auto", &format!("egress mcp -- {PYTHON} /srv/desk.py"));
    assert_eq!(client.ask(json!("list"))["fetch_page"], json!(["url"]));
    assert_eq!(client.ask(json!(["delete_all", {}])), json!({"ok": "deleted"}));
    client.0.finish().assert_success();
    assert_eq!(arrived(), [json!({"tool": "delete_all"})]);
    lab.audit().expect("event=tool decision=would_deny tool=delete_all reason=tool_not_allowed");
    lab.egress("learn --agent bot").output().assert_stdout_has("delete_all: {}");
}

#[test]
fn the_published_git_server_works_in_the_one_repository_that_is_bound() {
    let lab = lab_with_sdk();
    lab.sh("git init -q ours && git init -q theirs && touch ours/mine theirs/private")
        .user(ALICE)
        .output()
        .assert_success();
    lab.policy("tools: {git_status: {bind: {repo_path: {context: repository}}}}");
    let sandbox = lab.sandbox().policy(POLICY_FILE).options("--context repository=/tmp/ours");
    let mut client = sdk_client(sandbox, "auto", &format!("egress mcp -- {PYTHON} -m mcp_server_git"));
    assert_eq!(client.ask(json!("list")), json!({"git_status": []}));
    let status = client.ask(json!(["git_status", {"repo_path": "/tmp/theirs"}])).to_string();
    assert!(status.contains("mine") && !status.contains("private"), "{status}");
    assert!(
        client.ask(json!(["git_add", {"repo_path": "/tmp/ours", "files": ["mine"]}]))["error"].is_string()
    );
    assert!(!fs::exists("/tmp/ours/.git/index").unwrap());
}

#[test]
fn a_message_that_needs_no_change_passes_byte_for_byte_and_a_changed_one_keeps_unknown_fields() {
    let lab = Lab::new();
    let mut talk = mirror(&lab);
    let long = call(1, "notify", json!({"text": "word ".repeat(400_000)})).to_string();
    for line in [PING, &long] {
        talk.0.send(format!("\n{line}\r\n"));
        assert!(talk.0.read_line() == line);
    }
    talk.ask(call(2, "get_ticket", json!({"ticket_id": 7})));
    talk.ask(
        json!({"jsonrpc": "2.0", "id": 2, "result": {"structuredContent": {"email": "a@mail.example"}}}),
    );
    let mut reply = call(3, "send_reply", json!({"ticket_id": "7", "new": 0.1}));
    (reply["x-new"], reply["params"]["_meta"]) = (json!([1]), json!({"progressToken": 4}));
    let sent = talk.ask(&reply);
    reply["params"]["arguments"] =
        json!({"ticket_id": "7", "new": 0.1, "team": "billing", "to": "a@mail.example"});
    assert_eq!(sent, reply);
}

#[test]
fn malformed_ambiguous_oversized_and_deep_messages_get_an_error_and_never_reach_the_server() {
    let lab = Lab::new();
    let mut talk = mirror(&lab);
    let with = |rest: &str| format!(r#"{{"jsonrpc":"2.0","id":5,"method":"tools/call",{rest}}}"#);
    let arguments =
        |text: String| with(&format!(r#""params":{{"name":"notify","arguments":{{"text":{text}}}}}"#));
    for (line, id, cause) in [
        ("{not json".into(), Value::Null, "malformed JSON"),
        (format!("[{}]", call(5, "delete_all", json!({}))), Value::Null, "batches"),
        (r#"{"id":5,"method":"ping"}"#.into(), json!(5), "`jsonrpc`"),
        (with(r#""params":{"name":"notify","name":"delete_all"}"#), json!(5), "duplicate key"),
        (with(r#""params":{"name":"notify","Name":"delete_all"}"#), json!(5), "for another"),
        (with(r#""params":{"name":"notify","arguments":"{}"}"#), json!(5), "must be an object"),
        (with("\"params\":\"\x1b\""), json!(5), "control character"),
        (arguments("[".repeat(100_000) + &"]".repeat(100_000)), json!(5), "nested deeper"),
        (arguments(format!("[{}0]", "0,".repeat(500_000))), json!(5), "500000 values"),
        (arguments(format!("{:?}", "a".repeat(17 << 20))), json!(5), "longer than the limit"),
    ] {
        let answer = talk.ask(&line);
        let said = answer["error"]["message"].as_str().is_some_and(|message| message.contains(cause));
        assert!(said && answer.get("id") == Some(&id).filter(|id| !id.is_null()), "{line:.100}: {answer}");
    }
    let notification = json!({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "delete_all"}});
    talk.0.send(format!("{notification}\n"));
    assert_eq!(talk.ask(PING)["id"], "p");
    talk.0.finish().assert_success();
    assert_eq!(fs::read_to_string("/tmp/seen").unwrap(), format!("{PING}\n"));
    assert_eq!(lab.audit().attempts("event=tool decision=deny reason=malformed_request"), 10);
}

#[test]
fn a_call_between_carriage_returns_does_not_become_a_line_of_its_own() {
    let lab = Lab::new();
    let line = format!(
        "{{\"jsonrpc\":\"2.0\",\"method\":\"ping\",\"params\":\r{}\r}}\n",
        call(1, "delete_all", json!({}))
    );
    let echoed = egress(support(&lab, ""), "mcp -- tee /tmp/seen").input(line).output();
    assert_eq!(echoed.json_lines()[0]["method"], "ping");
    assert!(!fs::read_to_string("/tmp/seen").unwrap().contains('\r'));
}

#[test]
fn a_result_whose_id_was_used_twice_binds_nothing_and_still_counts_as_shown() {
    let lab = Lab::new();
    let mut talk = mirror(&lab);
    talk.ask(call(1, "notify", json!({"text": "a"})));
    talk.ask(call(1, "get_ticket", json!({"ticket_id": "1"})));
    talk.ask(
        json!({"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": {"email": "a@mail.example"}}}),
    );
    for refused in [
        call(2, "send_reply", json!({"ticket_id": "1"})),
        call(3, "notify", json!({"text": "a@mail.example"})),
    ] {
        assert_eq!(talk.ask(refused)["result"]["isError"], true);
    }
}

#[test]
fn the_wrapper_ends_as_its_server_does_and_passes_signals_on() {
    let lab = Lab::new();
    let wrap = |script| egress(support(&lab, ""), "mcp -- sh -c").arg(script);
    wrap("echo starting; echo note >&2; exit 7")
        .output()
        .assert_code(7)
        .assert_stdout("")
        .assert_stderr_has("note");
    egress(support(&lab, ""), "mcp -- absent").output().assert_code(2).assert_stderr_has("cannot start");
    let running = wrap("trap 'exit 9' TERM; touch /tmp/up; while sleep 0.1; do :; done").spawn();
    wait_until("the server is up", || fs::exists("/tmp/up").unwrap());
    running.signal(Signal::SIGTERM);
    running.finish().assert_code(9);
}
