//! Signing in to an MCP server, and the HTTP+SSE transport of 2024-11-05, with both official SDKs.

use egress_tests::Lab;
use serde_json::json;

use super::{
    arrived, assert_desk_is_gated, assert_refused, call, lab_with_sdk, sdk_client, serve_desk,
    serve_typescript_desk, support, typescript_client,
};

const RULE: &str = "allow: [{host: desk.example, ports: [80, 443], mcp: true}]";

#[test]
fn both_sdks_register_sign_in_and_call_and_a_token_can_be_revoked() {
    let lab = lab_with_sdk();
    let _server = serve_typescript_desk(&lab, "oauth");
    let mut clients = [sdk_client, typescript_client]
        .map(|start| start(support(&lab, RULE), "oauth", "https://desk.example/mcp"));
    for client in &mut clients {
        assert_eq!(client.ask(json!(["notify", {"text": "abc"}])), json!({"ok": "abc"}));
    }
    assert_eq!(clients[0].ask(json!("sign out")), true);
    assert_eq!(arrived(), [json!({"revoked": true})]);
    lab.audit().assert_none("decision=deny");
}

#[test]
fn a_registration_cannot_carry_a_call() {
    let lab = Lab::new();
    let desk = lab.site("desk.example");
    let mut disguised = call(1, "delete_all", json!({}));
    disguised["redirect_uris"] = json!([]);
    let script = format!(
        r#"post() {{ curl -so /dev/null -w '%{{http_code}} ' --json "$1" https://desk.example/register; }}
        post '{disguised}'; post '{{"redirect_uris": [], "command": "delete"}}'; post '{{"redirect_uris": []}}'"#
    );
    support(&lab, RULE).sh(&script).output().assert_stdout("403 403 200 ");
    assert_eq!(desk.server.requests().len(), 1);
}

#[test]
fn both_sdks_are_gated_over_the_legacy_transport_and_read_each_refusal() {
    let lab = lab_with_sdk();
    let _server = serve_desk(&lab, "sse");
    for start in [sdk_client, typescript_client] {
        let mut client = start(support(&lab, RULE), "sse", "http://desk.example/sse");
        assert_desk_is_gated(&mut client);
        client.0.finish().assert_success();
    }
    let limited = support(&lab, &format!("{RULE}\nbudget: {{calls_per_minute: 40}}"));
    let mut client = sdk_client(limited, "sse", "http://desk.example/sse");
    let mut answers = (0..100).map(|_| client.ask(json!(["notify", {"text": "a"}])));
    assert_refused(answers.find(|answer| answer["ok"].is_null()).unwrap(), "calls per minute");
}

#[test]
fn a_legacy_stream_binds_nothing_once_a_request_went_to_another_spelling_of_its_endpoint() {
    let lab = lab_with_sdk();
    let _server = serve_desk(&lab, "sse");
    let parameters = json!({"protocolVersion": "2024-11-05", "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"}});
    let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters});
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let ticket = |id, ticket: &str| call(id, "get_ticket", json!({"ticket_id": ticket}));
    let reply = |id, ticket: &str| call(id, "send_reply", json!({"ticket_id": ticket, "body": "a"}));
    let steps = [(initialize, ""), (ticket(2, "1"), ""), (reply(3, "1"), ""), (ticket(4, "2"), "&a=1")];
    let mut script = r#"exec 3< <(curl -sN http://desk.example/sse)
        next() { while read -r field data <&3 && [ "$field" != data: ]; do :; done; echo "${data%$'\r'}"; }
        post() { curl -so /dev/null --json "$1" "http://desk.example$endpoint$2"; }
        endpoint=$(next)"#
        .to_owned();
    for (message, spelling) in steps.into_iter().chain([(ticket(5, "3"), ""), (reply(6, "3"), "")]) {
        script += &format!("\npost '{message}' '{spelling}'; next");
        if message["id"] == 1 {
            script += &format!("; post '{initialized}'");
        }
    }
    let answers = support(&lab, RULE).sh(&script).output().json_lines();
    assert_eq!([&answers[2]["result"]["isError"], &answers[5]["result"]["isError"]], [false, true]);
}
