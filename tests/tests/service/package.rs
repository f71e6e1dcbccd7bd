//! Installing, upgrading and removing the .deb.

use egress_tests::{Network, POLICY_FILE};

use crate::daemon::assert_adopted;
use crate::machine::{DAEMON, Machine, WRAPPER, real};

#[test]
fn a_fresh_install_runs_the_main_job_and_the_example_unit() {
    let machine = Machine::new();
    let _site = machine.lab.site("example.com");
    machine.run("dpkg --purge egress");
    machine.install().assert_never_says("egress: ");
    machine.run("systemctl is-enabled egress-agent.{socket,service}").assert_stdout("enabled\nenabled\n");
    assert_eq!(machine.property(DAEMON, "ActiveState"), "active");

    let job = "egress-run --user alice --allow docs.example -- curl -sS https://{docs,paste}.example";
    machine
        .sh(job)
        .output()
        .assert_stdout("hello from docs.example\n")
        .assert_stderr_has("egress-run: denied");

    machine.write(
        "/srv/example-agent",
        "#!/bin/sh\nid -un; curl -s https://example.com https://paste.example; true\n",
    );
    machine.run(&format!(
        "sed -i 's/users: \\[\\]/users: [example]/' {POLICY_FILE}
         egress check {POLICY_FILE}
         systemctl reload egress-agent
         cp /srv/example-agent /usr/local/bin/
         cp /usr/share/doc/egress/examples/example-agent.service /etc/systemd/system/
         systemctl start --wait example-agent
         journalctl --sync"
    ));
    machine
        .run("journalctl --output cat --identifier egress-run")
        .assert_stdout_has("example\nhello from example.com\n");
    machine.audit().expect("agent=example decision=deny host=paste.example");
    machine.run("egress audit verify");
    machine.assert_wall_held();
}

#[test]
fn the_manual_completions_and_units_are_readable_by_their_tools() {
    let machine = Machine::new();
    for page in ["egress", "egress-run", "egress-agent", "egress-audit-verify"] {
        machine.run(&format!("man {page}")).assert_stdout_has("SYNOPSIS");
    }
    let completes = ". /usr/share/bash-completion/completions/egress-run; complete -p egress-run";
    machine.run(completes).assert_stdout_has("egress-run");
    machine.run("systemd-analyze verify egress-agent.service egress-agent.socket 2>&1").assert_stdout("");
    // This AppArmor is too old for the profile, and would fail at every boot if it found it.
    assert!(real("/usr/share/egress/apparmor/egress-run").exists());
    machine.run("test ! -L /etc/apparmor.d/egress-run");
}

#[test]
fn an_upgrade_keeps_sandboxes_and_their_flows_and_the_policy_as_edited() {
    for network in Network::BOTH {
        let machine = Machine::serving(&format!("network: {network}\nallow: [docs.example:7]"));
        let helper = machine.property(DAEMON, "MainPID");
        let mut probe = machine.probe_in_unit("");
        probe.ok("flow = dial('docs.example', 7); ping(flow)");

        machine.install().assert_never_says("egress: ");
        assert_eq!(machine.audit().matching("event=daemon state=start").len(), 2);
        assert_eq!(machine.property(DAEMON, "MainPID"), helper);
        probe.ok("ping(flow)");
        assert_adopted(&machine, probe);
    }
}

#[test]
fn a_purge_keeps_the_log_and_opens_no_sandbox() {
    let machine = Machine::serving("network: host\nallow: [docs.example:7]");
    let mut probe = machine.probe_in_unit("");
    probe.ok("tcp('docs.example')");

    machine.run("dpkg --purge egress").assert_stdout_has("kept in /var/lib/egress");
    let (state, left) = (machine.property(DAEMON, "ActiveState"), real(POLICY_FILE).exists());
    let leak = probe.ask(&format!("tcp('{}')", machine.paste.v4));
    probe.finish();
    // Before any assertion, since the other tests need the package.
    machine.install();
    assert_eq!((state.as_str(), left, leak.as_str()), ("inactive", false, "EPERM"));

    machine.audit().expect("event=connect decision=allow host=docs.example");
    machine.run("egress audit verify");
    machine.as_alice(&format!("{WRAPPER} true")).output().assert_code(125);
    machine.assert_wall_held();
}
