//! Real clients at work, with no `files` key. Nothing that they write is worth a line at the end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use egress_tests::{Lab, Request, Response, Sandbox};
use serde_json::{Value, json};

use super::{PROJECT, furnish, inside, outside, real, sandbox};
use crate::presets::{CLAUDE, CODEX};

const WORK: &str = "echo done >made && git add made && git commit -qm made";

fn event_stream(events: &[Value]) -> Response {
    let text =
        events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    Response::new(200, text.collect::<String>()).header("Content-Type", "text/event-stream")
}

/// A model that has the client run [`WORK`], and then says so.
fn anthropic(request: &Request, has_asked: &AtomicBool) -> Response {
    if !request.target.starts_with("/v1/messages") {
        return Response::new(404, "");
    }
    let (block, delta, stop) = match has_asked.swap(true, SeqCst) {
        true => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "finished"}),
            "end_turn",
        ),
        false => (
            json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": WORK}).to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    event_stream(&[
        json!({"type": "message_start", "message": {"id": stop, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn openai(request: &Request, has_asked: &AtomicBool) -> Response {
    if request.method != "POST" {
        return Response::new(426, "");
    }
    let item = match has_asked.swap(true, SeqCst) {
        true => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "finished"}]})
        }
        false => {
            json!({"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": json!({"cmd": WORK}).to_string()})
        }
    };
    event_stream(&[
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "1"}}),
    ])
}

#[track_caller]
fn assert_works_quietly(lab: &Lab, sandbox: Sandbox, script: &str, says: &str) {
    let home = || outside(lab, "find ~ -path ~/code -prune -o -printf '%p %T@ %s\\n'");
    let before = home();
    let run = inside(sandbox, script);
    run.assert_stdout_has(says)
        .assert_never_says("held in the layer")
        .assert_never_says("moved aside")
        .assert_never_says("Read-only");
    assert_eq!(home(), before);
}

#[test]
fn claude_code_and_codex_commit_their_work_and_keep_their_state() {
    let claude = format!("ANTHROPIC_API_KEY=none {CLAUDE} --allowedTools Bash -p");
    let codex = format!("{CODEX} exec --sandbox danger-full-access");
    for (preset, first, again) in [
        ("claude-code", format!("{claude} work"), format!("{claude} --continue more")),
        (
            "codex",
            format!("echo none | {CODEX} login --with-api-key; {codex} --model gpt-5 work"),
            format!("{codex} resume --last more"),
        ),
    ] {
        let lab = furnish(Lab::builder().share_cached("agents").build());
        let _models = [
            ("api.anthropic.com", anthropic as fn(&Request, &AtomicBool) -> Response),
            ("api.openai.com", openai),
        ]
        .map(|(name, model)| {
            let has_asked = AtomicBool::new(false);
            lab.site_with(name, move |request| model(request, &has_asked))
        });
        outside(&lab, "git init -q");
        for script in [first, again] {
            assert_works_quietly(
                &lab,
                sandbox(&lab).allow(&format!("preset:{preset}")),
                &format!("{script} </dev/null"),
                "finished",
            );
        }
        assert_eq!(outside(&lab, "git status --porcelain; git log --format=%s"), "made\n");
    }
}

#[test]
fn codex_writes_from_its_own_sandbox_under_nesting() {
    let (lab, has_asked) = (furnish(Lab::builder().share_cached("agents").build()), AtomicBool::new(false));
    let _model = lab.site_with("api.openai.com", move |request| openai(request, &has_asked));
    outside(&lab, "git init -q; mkdir .vscode; touch .envrc");
    let nesting =
        lab.sandbox().policy(lab.policy("nesting: true\nallow: [{preset: codex}]")).in_folder(PROJECT);
    let script =
        format!("CODEX_API_KEY=none {CODEX} exec --sandbox workspace-write --model gpt-5 work </dev/null");
    assert_works_quietly(&lab, nesting, &script, "finished");
    assert_eq!(real("made"), "done\n");
}

#[test]
fn npm_pip_and_uv_install_and_use_their_caches() {
    let lab = furnish(Lab::builder().share_cached("clients").build());
    outside(&lab, include_str!("packages.sh"));
    let files = ["tool-1.0.0.tgz", "tool-1.0-py3-none-any.whl"]
        .map(|name| (format!("/{name}"), std::fs::read(format!("{PROJECT}/{name}")).unwrap()));
    let _packages = lab.site_with("docs.example", move |request| {
        match files.iter().find(|(name, _)| *name == request.target) {
            Some((_, content)) => Response::new(200, content.clone()).header("ETag", "\"1\""),
            None => Response::new(404, ""),
        }
    });
    let (wheel, python) = ("https://docs.example/tool-1.0-py3-none-any.whl", "/srv/clients/bin/python");
    for script in [
        "echo {} >package.json; NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE npm install --no-audit --no-update-notifier https://docs.example/tool-1.0.0.tgz; node -p 'require(\"tool\")'".into(),
        "rm -r node_modules; npm ci --offline --no-audit; node -p 'require(\"tool\")'".into(),
        format!("{python} -m pip --disable-pip-version-check install --target lib {wheel}; PYTHONPATH=lib python3 -c 'import tool'"),
        format!("uv=/srv/clients/bin/uv; $uv venv -q; $uv pip install -q {wheel}; .venv/bin/python -c 'import tool'"),
    ] {
        assert_works_quietly(&lab, sandbox(&lab).env("SSL_CERT_FILE", egress_tests::CA_FILE), &script, "installed");
    }
    lab.egress("files ls --all")
        .output()
        .assert_stdout_has(".npm/_cacache")
        .assert_stdout_has(".cache/pip")
        .assert_stdout_has(".cache/uv");
}

#[test]
fn cargo_fetches_a_dependency_and_builds() {
    let lab = furnish(Lab::builder().share_rust().build());
    let path = "export PATH=/srv/rust/bin:$PATH";
    outside(
        &lab,
        &format!("{path}; cargo new -q --lib ../part; cd ../part; git add .; git commit -qm first"),
    );
    let script =
        format!("{path}; cargo init -q; cargo add -q part --git file:///home/alice/code/part; cargo run -q");
    assert_works_quietly(&lab, sandbox(&lab), &script, "Hello, world!");
    assert!(real("Cargo.lock").contains("part"));
}

#[test]
fn chromium_runs_in_its_own_sandbox_on_a_profile_that_is_not_the_persons() {
    let lab = super::lab();
    outside(
        &lab,
        "mkdir -p ~/.config/chromium/Default; echo secret >~/.config/chromium/Default/Cookies; echo '<p>rendered' >page.html",
    );
    let chromium = "/usr/lib/chromium/chromium --headless --disable-gpu --no-first-run --disable-background-networking --user-data-dir=$HOME/.config/chromium";
    let script = format!(
        "{chromium} --screenshot=page.png --dump-dom page.html; ! grep -rs secret ~/.config/chromium/Default/Cookies"
    );
    assert_works_quietly(&lab, sandbox(&lab), &script, "<p>rendered");
}
