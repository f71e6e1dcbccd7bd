//! Reloads and grants while an agent runs.

use egress_tests::{ALICE, Lab, Network, POLICY_FILE};
use nix::sys::signal::Signal;

#[test]
fn a_reload_opens_a_new_rule_and_a_bad_file_leaves_the_old_policy_in_force() {
    let lab = Lab::new();
    let _sites = [lab.site("docs.example"), lab.site("new.example")];
    lab.policy("allow: ['docs.example:7']");
    let daemon = lab.daemon();
    let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
    probe.ok("s = dial('docs.example', 7)").expect("tcp('new.example')", "EAI_NONAME");

    lab.policy("alow: ['new.example:7']");
    let refusal = lab.egress("reload --reason typo").output();
    assert!(refusal.assert_failure().to_string().contains("policy.yaml:5"), "{refusal}");
    probe.ok("ping(s)").ok("tcp('docs.example')").expect("tcp('new.example')", "EAI_NONAME");

    lab.policy("allow: ['docs.example:7', 'new.example:7']");
    daemon.process().signal(Signal::SIGHUP);
    probe.eventually("tcp('new.example')", "ok").ok("ping(s)");
    let hash =
        |host| lab.audit().expect(&format!("event=connect decision=allow host={host}"))["policy"].clone();
    assert_ne!(hash("docs.example"), hash("new.example"));
}

#[test]
fn a_grant_is_on_record_survives_a_restart_and_yields_to_deny() {
    let lab = Lab::new();
    let (_wiki, paste) = (lab.site("wiki.example"), lab.site("paste.example"));
    lab.policy("deny: [paste.example]");
    let daemon = lab.daemon();
    let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
    probe.expect("tcp('wiki.example')", "EAI_NONAME");

    lab.sh("sudo egress grant bot wiki.example:7 --for 10m --reason incident")
        .user(ALICE)
        .output()
        .assert_success();
    lab.egress("grant bot paste.example:7 --for 10m --reason mistake").output();
    probe.ok("tcp('wiki.example')").expect("tcp('paste.example')", "EAI_NONAME");
    let record = lab.audit().expect("event=grant agent=bot").to_string();
    assert!(["wiki.example:7", "incident", "alice"].iter().all(|part| record.contains(part)), "{record}");

    daemon.kill();
    let _daemon = lab.daemon();
    lab.sandbox_of(ALICE).agent("bot").probe().ok("tcp('wiki.example')");
    lab.assert_unreached(&paste);
}

#[test]
fn a_grant_ends_on_time_with_its_flows_and_needs_no_daemon_to_end() {
    for (network, daemon_dies) in [(Network::Isolated, false), (Network::Host, false), (Network::Host, true)]
    {
        let lab = Lab::new();
        let wiki = lab.site("wiki.example");
        lab.policy(&format!("network: {network}"));
        let daemon = lab.daemon();
        let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
        lab.egress("grant bot wiki.example:7 --for 5s --reason brief").output().assert_success();
        probe.ok("s = dial('wiki.example', 7); ping(s)");
        let _alive = (!daemon_dies).then_some(daemon);

        probe.eventually(&format!("tcp('{}')", wiki.v4), "EPERM").refused("tcp('wiki.example')");
        // With no daemon to reset it, the flow only goes silent.
        probe.expect("s.settimeout(2); s.recv(1)", "ok|ECONNRESET|ECONNABORTED|ETIMEDOUT");
        assert_ne!(probe.ask("ping(s, b'too late')"), "ok");
        assert!(!wiki.server.saw("too late"), "{network}");
    }
}

#[test]
fn a_reload_cuts_off_a_sandbox_whose_user_network_or_agent_is_gone() {
    let settings = |users: &str, network: &str| {
        format!("bot: {{users: [{users}], network: {network}, allow: ['docs.example:7']}}")
    };
    for (tighter, why) in [
        (settings("bob", "host"), "no longer lists alice"),
        (settings("alice", "isolated"), "`network: isolated`"),
        ("other: {}".into(), "no longer in the policy"),
    ] {
        let lab = Lab::new();
        let docs = lab.site("docs.example");
        let write = |agent: &str| lab.write(POLICY_FILE, format!("version: 1\nagents: {{{agent}}}"));
        write(&settings("alice", "host"));
        let _daemon = lab.daemon();
        let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
        probe.ok("s = dial('docs.example', 7); ping(s)");
        lab.egress("grant bot docs.example:80 --for 1h").output().assert_success();
        lab.egress("reload").output().assert_success().assert_never_says("sandbox");

        write(&tighter);
        lab.egress("reload").output().assert_success().assert_stdout_has(why);
        probe.refused("ping(s, b'too late')").refused("tcp('docs.example')").refused("http('docs.example')");
        probe.refused(&format!("tcp('{}')", docs.v4)).process().wait_for_stderr(why);
        assert!(docs.server.visits().len() == 1 && !docs.server.saw("too late"), "{why}");
        lab.audit().expect("reason=cut_off suggestion=");

        write(&settings("alice", "host"));
        lab.egress("reload").output().assert_success();
        probe.ok("tcp('docs.example')");
    }
}
