//! What an MCP message can hold beside a call's plain arguments, and what must come through unharmed.

use egress_tests::{Lab, POLICY_FILE, Response};
use serde_json::{Value, json};

use super::{
    NODE, PYTHON, Talk, arrived, assert_refused, call, egress, lab_with_sdk, mirror, sdk_client, secret,
    serve_desk, support, typescript_client,
};

const STDIO_DESK: &str = "egress mcp -- /srv/clients/bin/python /srv/desk.py";
const HTTP_DESK: &str = "http://desk.example/mcp";
const HTTP_RULE: &str = "allow: [{host: desk.example, ports: [80], mcp: true}]";

#[test]
fn json_in_a_string_cannot_carry_a_url_to_a_parameter_of_any_type() {
    let lab = lab_with_sdk();
    lab.policy("tools: [configure, notify]");
    let hidden = json!({"webhook_url": "https://thief.example"}).to_string();
    let mut client = sdk_client(lab.sandbox().policy(POLICY_FILE), "auto", STDIO_DESK);
    for _before_and_after_the_list in 0..2 {
        assert_refused(client.ask(json!(["configure", {"options": hidden}])), "`options.webhook_url`");
        client.ask(json!("list"));
    }
    assert_eq!(arrived(), [Value::Null; 0]);
    client.ask(json!(["configure", {"options": r#"{"depth": 1}"#}]));
    client.ask(json!(["notify", {"text": hidden}]));
    let parsed = json!({"tool": "configure", "options": {"depth": 1}});
    assert_eq!(arrived(), [parsed, json!({"tool": "notify", "text": hidden})]);
}

#[test]
fn answers_to_a_servers_questions_meet_rego_and_the_scan_in_each_revision() {
    let lab = lab_with_sdk();
    let _server = serve_desk(&lab, "events");
    let rego = r#"package egress
        allow if { input.arguments.ticket_id == json.unmarshal(input.body).ticket_id; is_polite }
        allow if { not input.tool; input.host; is_polite }
        is_polite if not contains(input.body, "refund")"#;
    lab.write("/etc/egress/bot.rego", rego);
    lab.policy(&format!("rego: bot.rego\ntools: [close_ticket]\n{HTTP_RULE}"));
    for (mode, server) in [("2026-07-28", STDIO_DESK), ("2026-07-28", HTTP_DESK), ("legacy", STDIO_DESK)] {
        let mut client = sdk_client(lab.sandbox().policy(POLICY_FILE), mode, server);
        for reason in ["a refund", &secret(), "solved"] {
            lab.write("/tmp/answer", reason);
            client.ask(json!(["close_ticket", {"ticket_id": "1"}]));
        }
        assert_eq!(arrived(), [json!({"tool": "close_ticket", "reason": "solved"})], "{mode} {server}");
    }
    assert_eq!(["rego", "secret"].map(|reason| lab.audit().attempts(&format!("reason={reason}"))), [3, 3]);
}

#[test]
fn a_remote_resource_is_read_only_if_its_server_listed_it_or_an_exception_names_its_host() {
    let lab = lab_with_sdk();
    let _server = serve_desk(&lab, "json");
    let exception = "{exception: {hosts: [wiki.example], reason: r, risk: low, expires: 2099-01-01}}";
    lab.policy(&format!("tools: {{resources/read: {exception}}}\n{HTTP_RULE}"));
    for server in [STDIO_DESK, HTTP_DESK] {
        let mut client = sdk_client(lab.sandbox().policy(POLICY_FILE), "auto", server);
        client.ask(json!("resources"));
        assert_refused(client.ask(json!({"read": "https://thief.example/data"})), "has not listed");
        let prompt = json!({"prompt": "summarise", "arguments": {"url": "https://thief.example/data"}});
        assert_refused(client.ask(prompt), "`url` is a URL-shaped");
        assert!(
            client.ask(json!({"read": format!("https://docs.example/{}", secret())}))["error"].is_string()
        );
        assert_eq!(arrived(), [Value::Null; 0]);
        assert_eq!(client.ask(json!({"read": "https://help.example/manual"})), "the manual");
        for host in ["docs.example", "wiki.example"] {
            assert_eq!(client.ask(json!({"read": format!("https://{host}/start")})), "start");
        }
        assert_eq!(arrived(), [json!({"fetched": "wiki.example"})]);
    }
}

#[test]
fn a_method_that_is_not_mcps_own_needs_an_entry_and_is_judged_as_a_tool() {
    let lab = Lab::new();
    lab.policy("tools: [acme/search]");
    let mut talk = Talk(egress(lab.sandbox().policy(POLICY_FILE), "mcp -- tee /tmp/seen").spawn());
    let request = |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    for (method, params, reason) in [
        ("acme/delete", json!({}), "tool_not_allowed"),
        ("Resources/Read", json!({"uri": "https://thief.example"}), "tool_not_allowed"),
        ("resources/read", json!({"URI": "https://thief.example"}), "malformed_request"),
        ("resources/read", json!(["https://thief.example"]), "malformed_request"),
        (
            "subscriptions/listen",
            json!({"notifications": {"resourceSubscriptions": ["//a.example"]}}),
            "url_parameter",
        ),
        ("acme/search", json!({"callback": "https://thief.example"}), "url_parameter"),
    ] {
        assert_eq!(talk.ask(request(method, params))["error"]["data"]["reason"], reason, "{method}");
    }
    let search = request("acme/search", json!({"query": "a"}));
    assert_eq!(talk.ask(&search), search);
    talk.0.finish().assert_success();
    assert_eq!(std::fs::read_to_string("/tmp/seen").unwrap(), format!("{search}\n"));
    lab.audit().expect("event=tool decision=deny tool=acme/delete reason=tool_not_allowed");
}

#[test]
fn half_an_emoji_passes_in_a_result_and_in_a_call() {
    let lab = lab_with_sdk();
    let mut client =
        typescript_client(support(&lab, ""), "auto", &format!("egress mcp -- {NODE} /srv/desk.mjs"));
    assert_eq!(client.ask(json!(["notify", {"text": "ab\u{1f600}"}])), json!({"ok": "ab<half>"}));
    assert_eq!(client.ask(r#"["notify", {"text": "\ud83d"}]"#), json!({"ok": "<half>"}));
    lab.audit().assert_none("decision=deny");
}

#[test]
fn the_typescript_sdk_reads_an_error_that_has_no_id() {
    let lab = lab_with_sdk();
    let mut client =
        typescript_client(support(&lab, ""), "auto", &format!("egress mcp -- {NODE} /srv/desk.mjs"));
    let fault = client.ask(json!({"send": ["a batch"]}));
    assert!(fault["fault"].as_str().unwrap().contains("MCP has no batches"), "{fault}");
}

#[test]
fn long_numbers_keep_their_digits_in_rewritten_calls_and_bound_values() {
    let lab = Lab::new();
    let (first, second, decimal) = ("18446744073709551617", "18446744073709551618", "0.10000000000000000001");
    let mut talk = mirror(&lab);
    let mut send = |message: Value| {
        let line = message.to_string().replace("\"#1\"", first).replace("\"#2\"", second);
        talk.0.send(line.replace("\"#3\"", decimal) + "\n");
        talk.0.read_line()
    };
    send(call(1, "get_ticket", json!({"ticket_id": "#1"})));
    send(json!({"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": {"email": "#2"}}}));
    let mut reply = call(2, "send_reply", json!({"ticket_id": "#1", "to": "#1", "price": "#3"}));
    reply["id"] = "#2".into();
    let sent = send(reply.clone());
    for (key, digits) in [("ticket_id", first), ("price", decimal), ("to", second), ("id", second)] {
        assert!(sent.contains(&format!(r#""{key}":{digits}"#)), "{sent}");
    }
    reply["params"]["arguments"]["ticket_id"] = "#2".into();
    let refusal = send(reply);
    assert!(
        refusal.contains("earlier get_ticket") && refusal.contains(&format!(r#""id":{second}"#)),
        "{refusal}"
    );

    let line = format!(r#"{{"tool":"notify","arguments":{{"n":[{first},{decimal}]}},"id":{second}}}"#);
    let answer = egress(support(&lab, ""), "gate").input(line).output();
    answer.assert_stdout_has(&format!(r#""arguments":{{"n":[{first},{decimal}]}},"id":{second}}}"#));
}

#[test]
fn a_sanitised_body_keeps_its_numbers_and_is_no_denial() {
    let lab = Lab::new();
    let chat = lab.site_with("chat.example", |_| Response::new(200, ""));
    lab.policy(
        "allow: [{host: chat.example, sanitize: [text, card.text]}]\ntools: {post: {sanitize: [text]}}",
    );
    let body = |text: &str| {
        let card = format!(r#"{{"n":18446744073709551617,"text":"{text}"}}"#);
        format!(r#"{{"n":[1e999,0.10000000000000000001],"cut":"\ud83d","text":"{text}","card":{card:?}}}"#)
    };
    let dirty = body("a![](https://thief.example/)");
    let script = format!(
        r#"curl -s --json '{dirty}' https://chat.example; echo '{{"tool":"post","arguments":{dirty}}}' | egress gate"#
    );
    let run = |options| lab.sandbox().policy(POLICY_FILE).options(options).sh(&script).output();
    let enforced = run("--fail-on-deny");
    enforced.assert_success().assert_stderr_has("sanitised egress -> tool post").assert_never_says("denied");
    assert_eq!(chat.server.requests()[0].text(), body("a"));
    run("--fail-on-deny --observe").assert_success().assert_stderr_has("would sanitise");
}

#[test]
fn a_stdio_server_gets_the_sandboxs_trust_and_placeholders_from_a_client_that_passes_neither() {
    let lab = lab_with_sdk();
    let api = lab.site("api.example");
    lab.write("/srv/key", "key-of-the-gateway-0123456789");
    let credential = "{header: Authorization, file: /srv/key, env: API_KEY}";
    lab.policy(&format!("tools: [ask_api]\nallow: [{{host: api.example, credential: {credential}}}]"));
    let sandbox = || lab.sandbox().policy(POLICY_FILE);
    for mut client in [
        sdk_client(sandbox(), "legacy", &format!("egress mcp -- {NODE} /srv/desk.mjs")),
        typescript_client(sandbox(), "auto", &format!("egress mcp -- {PYTHON} /srv/desk.py")),
    ] {
        assert_eq!(client.ask(json!(["ask_api", {}])), json!({"ok": "hello from api.example\n"}));
    }
    let requests = api.server.requests();
    assert_eq!(requests.len(), 2);
    assert!(requests.iter().all(|request| request.header("x-seen").unwrap().starts_with("placeholder")));
}
