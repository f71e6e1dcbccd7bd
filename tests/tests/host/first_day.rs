//! From no policy to an enforced one, and the commands that answer questions on the way.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use egress_tests::{ALICE, Lab, Network, Response, wait_for};

use crate::manual::{blocks, typed};

const README: &str = include_str!("../../../README.md");

/// Starts after the line that installs.
#[test]
fn the_readmes_first_commands_print_what_it_shows() {
    let [first, shown, _] = blocks(README, "Try it");
    let lab = Lab::new();
    let (_allowed, paste) = (lab.site("example.com"), lab.site("paste.example"));
    typed(&lab, first.split_once('\n').unwrap().1).output().assert_stdout("hello from example.com\n");

    let [refused, denial, verify] = Vec::from_iter(shown.lines()).try_into().unwrap();
    let (before, after) = denial.split_once("4242").unwrap();
    typed(&lab, &refused[2..]).output().assert_failure().assert_stderr_has(before).assert_stderr_has(after);
    lab.assert_unreached(&paste);
    typed(&lab, &verify[2..]).output().assert_success();
}

#[test]
fn the_readme_leads_from_no_policy_to_a_denial_and_its_fix() {
    let [steps, deep_policy] = blocks(README, "From no policy");
    let lab = Lab::builder().share_cached("clients").build();
    let reply = r#"{"type": "message", "content": [{"type": "text", "text": "a reply"}]}"#;
    let json = move |_: &_| Response::new(200, reply).header("Content-Type", "application/json");
    let (_model, docs) = (lab.site_with("api.anthropic.com", json), lab.site("docs.example"));
    let commit = "git init -q /srv/app && cd /srv/app &&
        git -c user.name=lab -c user.email=lab@git.example commit -q --allow-empty -m 'a commit' &&
        git update-server-info";
    lab.sh(commit).output().assert_success();
    let _forge = lab.site_with("git.example", |request| {
        let file = request.target.split('?').next().unwrap().replacen("/app", "/srv/app/.git", 1);
        fs::read(file).map_or(Response::new(404, ""), |bytes| Response::new(200, bytes))
    });
    lab.write("/home/alice/agent", include_str!("first_agent.py"));
    typed(&lab, steps).output().assert_success().assert_stdout(&"a reply\na commit\n".repeat(2));

    let enforce = steps.lines().last().unwrap().replace("./agent", "./agent https://docs.example");
    let denied = typed(&lab, &enforce).output();
    denied.assert_failure().assert_stdout("a reply\na commit\n");
    lab.assert_unreached(&docs);

    let rule = denied.stderr.split_once("--allow ").unwrap().1.lines().next().unwrap();
    let policy = fs::read_to_string("/home/alice/policy.yaml").unwrap();
    lab.write("/home/alice/policy.yaml", policy.replace("allow:\n", &format!("allow:\n      - {rule}\n")));
    typed(&lab, &enforce).output().assert_code(125).assert_stderr_has("allow gains docs.example");
    lab.assert_unreached(&docs);
    let accept = enforce.replace("--policy", "--accept --policy");
    typed(&lab, &accept).output().assert_success().assert_stdout_has("hello from docs.example");
    lab.egress("check").arg(lab.write("/tmp/deep.yaml", deep_policy)).output().assert_success();
}

#[test]
fn observing_then_learning_gives_a_policy_that_allows_what_was_used_and_no_more() {
    for network in Network::BOTH {
        let lab = Lab::new();
        let _used = [lab.site("api.example"), lab.site("db.example"), lab.site("idle.example")];
        let work = |probe: &mut egress_tests::Probe| {
            _ = probe.expect("https('api.example')", "200").ok("tcp('db.example')")
        };
        let mut probe = lab.sandbox().agent("coder").network(network).options("--observe").probe();
        work(&mut probe);
        probe.ok("_ = resolve('idle.example')");
        let observed = probe.finish();
        observed
            .assert_success()
            .assert_stderr_has("observe mode")
            .assert_stderr_has("summary: 2 would have been");
        observed.assert_stderr_has("led nowhere: idle.example\n");
        lab.audit().expect("event=connect decision=would_deny host=api.example port=443");

        let learnt = lab.egress("learn --agent coder").output();
        learnt.assert_stderr_has("the budget only alerts");
        lab.egress("learn --agent coder").user(ALICE).output().assert_code(2).assert_stderr_has("try sudo");
        let policy = lab.write("/tmp/learnt.yaml", &learnt.assert_success().stdout);
        lab.egress("check").arg(policy).output().assert_success();
        let mut probe = lab.sandbox().policy(policy).network(network).probe();
        work(&mut probe);
        probe.expect("tcp('idle.example')", "EAI_NONAME").expect("tcp('api.example')", "EPERM");
    }
}

#[test]
fn observing_opens_no_package_registry_and_shows_in_status() {
    let lab = Lab::new();
    let (_docs, registry) = (lab.site("docs.example"), lab.site("pypi.corp.example"));
    lab.policy("mode: observe");
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.expect("https('docs.example')", "200").expect("https('pypi.corp.example')", "EAI_NONAME");
    lab.assert_unreached(&registry);
    lab.audit().expect("decision=deny reason=registry");
    assert!(lab.egress("status").output().stdout.to_lowercase().contains("observ"));
}

#[test]
fn why_tells_a_sandbox_what_it_was_refused_and_nothing_of_its_neighbour() {
    let lab = Lab::new();
    let [mut asker, mut neighbour] = lab.probes(|sandbox| sandbox.allow("docs.example"));
    neighbour.refused("tcp('private.example')");
    asker.refused("tcp('paste.example')").refused("tcp('203.0.113.9')");
    let answer = asker.ask("sh('egress why')");
    for part in ["paste.example", "no rule allows this name", "203.0.113.9:7"] {
        assert!(answer.contains(part), "{answer}");
    }
    assert!(!answer.contains("private"), "{answer}");
}

#[test]
fn with_listen_auto_a_log_in_callback_on_any_port_is_reached_from_the_host() {
    let lab = Lab::new();
    let policy = lab.policy("listen: auto");
    for (port, mut probe) in (41000..).zip(lab.probes(|sandbox| sandbox.policy(policy))) {
        probe.ok(&format!("listen({port})"));
        let mut browser = wait_for("the port opens", || TcpStream::connect(("127.0.0.1", port)).ok());
        let mut reply = [0; 4];
        browser.write_all(b"code").and_then(|()| browser.read_exact(&mut reply)).unwrap();
        assert_eq!(&reply, b"code");
        lab.audit().expect(&format!("event=accept decision=allow port={port}"));
    }
}
