//! `egress upgrade`: the daemon is replaced, and no agent notices.

mod draining;
mod released;
mod under_load;

use egress_tests::{ALICE, BIN_DIR, Lab, STATE_DIR};
use serde_json::json;

#[test]
fn the_old_version_goes_on_if_the_new_one_cannot_start() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let install = |program: &str| {
        _ = lab.command("ln").args(["-sf", program, "/srv/egress-agent"]).output().assert_success()
    };
    let real = format!("{BIN_DIR}/egress-agent");
    install(&real);
    lab.policy("allow: [docs.example:7]");
    let daemon = lab.daemon_by(lab.command("/srv/egress-agent"));
    let (old, mut probe) = (daemon.child_pid(), lab.sandbox().probe());
    probe.ok("flow = dial('docs.example', 7); ping(flow)");

    lab.egress("upgrade").user(ALICE).output().assert_code(2).assert_stderr_has("only root");
    for (program, policy, cause) in [
        (lab.write("/srv/crashes", "#!/bin/sh\nkill -SEGV $$"), "allow: [docs.example:7]", "SIGSEGV"),
        (lab.write("/srv/leaves", "#!/bin/sh\n"), "allow: [docs.example:7]", "it said nothing"),
        ("/srv/missing", "allow: [docs.example:7]", "No such file"),
        (&real, "alow: [docs.example:7]", "policy.yaml:5"),
    ] {
        install(program);
        lab.policy(policy);
        lab.egress("upgrade")
            .output()
            .assert_code(1)
            .assert_stderr_has("the old version goes on")
            .assert_stderr_has(cause);
        probe.ok("ping(flow)").ok("tcp('docs.example')");
        assert_eq!(lab.daemon_children(), [old]);
    }
    let readable = lab.write("/srv/key", "for all to read");
    lab.policy(&format!(
        "allow: [docs.example:7, {{host: api.example, credential: {{header: X-Key, file: {readable}}}}}]"
    ));
    lab.egress("upgrade").output().assert_code(1).assert_stderr_has("can read the secret");
    lab.policy("allow: [docs.example:7]");
    lab.sh(&format!("mount --bind -o ro {STATE_DIR}/keys {STATE_DIR}/keys")).output().assert_success();
    lab.egress("upgrade").output().assert_code(1).assert_stderr_has("keys cannot be written");
    lab.sh(&format!("umount {STATE_DIR}/keys")).output().assert_success();
    lab.upgrade();
    probe.ok("ping(flow)");
    assert_ne!(daemon.child_pid(), old);
}

#[test]
fn a_daemon_on_demand_is_upgraded_too_and_still_leaves_with_its_last_sandbox() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let mut probe = lab.sandbox().allow("docs.example:7").probe();
    probe.ok("flow = dial('docs.example', 7); ping(flow)");
    lab.upgrade();
    probe.ok("ping(flow)").ok("flow.close()");
    assert_eq!(probe.finish().assert_success().stderr, "");
    lab.audit().expect("event=close bytes=8 bytes_in=8");
    lab.assert_nothing_is_left();
    lab.assert_log_verifies();
}

#[test]
fn bound_results_and_the_calls_of_the_last_minute_are_kept() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    lab.policy(
        "allow: [docs.example:7]\nbudget: {calls_per_minute: 4}\ntools:\n  get_ticket: {}\n  \
         send_reply: {bind: {to: {from: get_ticket, field: email, key: id}}}",
    );
    let _daemon = lab.daemon();
    let (mut gate, mut probe) = (lab.sandbox().sh("egress gate").spawn(), lab.sandbox().probe());
    let mut ask = |line: serde_json::Value| {
        gate.send(format!("{line}\n"));
        serde_json::from_str::<serde_json::Value>(&gate.read_line()).unwrap()
    };
    ask(json!({"tool": "get_ticket", "arguments": {"id": 1}, "result": {"email": "a@mail.example"}}));
    lab.upgrade();
    assert_eq!(
        ask(json!({"tool": "send_reply", "arguments": {"id": 1}}))["arguments"]["to"],
        "a@mail.example"
    );

    probe.ok("while attempt(\"tcp('docs.example')\") == 'ok': pass");
    lab.upgrade();
    probe.refused("tcp('docs.example')");
    lab.audit().expect("reason=rate_limited");
}

#[test]
fn a_plain_http_connection_is_still_held_to_its_host_from_the_middle_of_a_body() {
    let lab = Lab::new();
    let docs = lab.site("docs.example");
    lab.policy("allow: [docs.example:80]");
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    // The body holds what looks like a request for another host, and a real one follows it.
    let other = r"GET /secret HTTP/1.1\r\nHost: paste.example\r\n\r\n";
    probe.ok("s = dial('docs.example', 80); s.sendall(b'POST / HTTP/1.1\\r\\nHost: docs.')");
    for piece in [r"example\r\nTransfer-Encoding: chunked\r\n\r\n2", r"d\r\n", other, r"\r\n0\r\n\r\n"] {
        lab.upgrade();
        probe.ok(&format!("s.sendall(b'{piece}')"));
    }
    probe.expect("status(s)", "200");
    lab.upgrade();
    probe.expect(&format!("s.sendall(b'{other}') or status(s)"), "403");
    assert_eq!(Vec::from_iter(docs.server.requests().iter().map(|request| request.body.len())), [0x2d]);
}
