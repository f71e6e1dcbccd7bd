//! Whose result a bound argument takes: that of the right server, also by way of a task.

use egress_tests::{Lab, Response, Site};
use serde_json::{Value, json};

use super::{
    NODE, arrived, assert_refused, call, lab_with_sdk, mirror, serve_typescript_desk, support,
    typescript_client,
};

/// A server that lists `tools`, and whose every result has the address `owner@mail.example`.
fn server(lab: &Lab, owner: &'static str, tools: &'static [&str]) -> Site {
    lab.site_with(&format!("{owner}.example"), move |request| {
        let tools: Value = tools.iter().map(|name| json!({"name": name, "inputSchema": {}})).collect();
        let result = match request.text().contains("tools/list") {
            true => json!({"tools": tools}),
            false => json!({"structuredContent": {"email": format!("{owner}@mail.example")}}),
        };
        Response::new(200, json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string())
    })
}

/// Runs steps such as `desk get_ticket` in one sandbox, and returns what the client got.
fn run(lab: &Lab, steps: &[&str]) -> String {
    let post = |step: &&str| {
        let message = match step.split_once(' ').unwrap() {
            (_, "list") => json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
            (_, tool) => call(1, tool, json!({"ticket_id": 1})),
        };
        format!("curl -s --json '{message}' https://{}.example/mcp\n", step.split(' ').next().unwrap())
    };
    let rules =
        ["desk", "mail", "other"].map(|name| format!("{{host: {name}.example, mcp: true}}")).join(", ");
    support(lab, &format!("allow: [{rules}]")).sh(&steps.iter().map(post).collect::<String>()).output().stdout
}

fn recipients(site: &Site) -> Vec<String> {
    let calls =
        site.server.requests().into_iter().map(|it| serde_json::from_slice::<Value>(&it.body).unwrap());
    calls.filter_map(|call| Some(call["params"]["arguments"]["to"].as_str()?.to_owned())).collect()
}

#[test]
fn a_second_server_with_the_same_tool_does_not_feed_a_binding() {
    let lab = Lab::new();
    let desk = server(&lab, "desk", &["get_ticket", "send_reply"]);
    let (mail, _other) = (server(&lab, "mail", &["send_reply"]), server(&lab, "other", &["get_ticket"]));
    run(&lab, &["other get_ticket", "desk send_reply", "desk list", "desk send_reply"]);
    run(&lab, &["desk get_ticket", "other get_ticket", "desk send_reply"]);
    assert_eq!(recipients(&desk), ["desk@mail.example"]);

    let steps = ["mail list", "desk get_ticket", "mail send_reply", "other get_ticket", "mail send_reply"];
    assert!(run(&lab, &steps).contains("several other servers have that tool"));
    assert_eq!(recipients(&mail), ["desk@mail.example"]);
}

#[test]
fn the_result_of_a_task_binds_with_the_typescript_sdk() {
    let lab = lab_with_sdk();
    let _server = serve_typescript_desk(&lab, "open");
    for server in [&format!("egress mcp -- {NODE} /srv/desk.mjs"), "https://desk.example/mcp"] {
        let mut client =
            typescript_client(support(&lab, "allow: [{host: desk.example, mcp: true}]"), "auto", server);
        client.ask(json!("list"));
        for ticket in ["1", "2"] {
            assert!(client.ask(json!(["get_ticket", {"ticket_id": ticket}]))["ok"].is_string());
        }
        assert_eq!(client.ask(json!(["send_reply", {"ticket_id": "1"}])), json!({"ok": "sent"}));
        assert_eq!(arrived(), [json!({"tool": "send_reply", "to": "customer1@mail.example"})]);
        assert_refused(client.ask(json!(["notify", {"text": "customer2@mail.example"}])), "class customer");
    }
}

#[test]
fn the_result_in_the_state_of_a_completed_task_binds_and_another_tasks_does_not() {
    let lab = Lab::new();
    let mut talk = mirror(&lab);
    let answer = |id: u32, result: Value| json!({"jsonrpc": "2.0", "id": id, "result": result});
    for (id, tool) in [(1, "get_ticket"), (2, "notify")] {
        talk.ask(call(id, tool, json!({"ticket_id": 1})));
        talk.ask(answer(id, json!({"resultType": "task", "taskId": tool, "status": "working"})));
    }
    for (id, task) in [(3, "get_ticket"), (4, "notify")] {
        talk.ask(json!({"jsonrpc": "2.0", "id": id, "method": "tasks/get", "params": {"taskId": task}}));
        let result = json!({"structuredContent": {"email": format!("{task}@mail.example")}});
        talk.ask(answer(id, json!({"taskId": task, "status": "completed", "result": result})));
    }
    let sent = talk.ask(call(5, "send_reply", json!({"ticket_id": 1})));
    assert_eq!(sent["params"]["arguments"]["to"], "get_ticket@mail.example");
}
