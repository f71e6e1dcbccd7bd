//! The daemon under its own hardened unit.

use egress_tests::{HOST_V4, Network, Probe, wait_until};

use crate::machine::{AGENT, DAEMON, Machine, WRAPPER};

#[test]
fn the_first_client_starts_the_daemon_through_its_socket() {
    let machine = Machine::new();
    machine.policy("allow: [docs.example]");
    machine.run("systemctl start egress-agent.socket");
    assert_eq!(machine.property(DAEMON, "ActiveState"), "inactive");

    let run = machine.as_alice(&format!("{WRAPPER} curl -sS https://docs.example")).output();
    run.assert_stdout("hello from docs.example\n");
    assert_eq!(machine.property(DAEMON, "ActiveState"), "active");
    machine
        .run("cd /var/lib/egress; stat -c '%a %U' . control.sock keys")
        .assert_stdout("755 root\n666 root\n700 root\n");

    // The socket is systemd's, so it must outlast the daemon.
    machine.run("systemctl stop egress-agent.service; egress status");
    assert_eq!(machine.property(DAEMON, "ActiveState"), "active");
}

#[test]
fn the_watchdog_spares_a_healthy_daemon_and_replaces_a_stuck_one() {
    let machine = Machine::new();
    machine.policy("allow: [docs.example]");
    machine.override_daemon("WatchdogSec=6\nWatchdogSignal=SIGKILL");
    machine.run("systemctl start egress-agent");
    let first = machine.property(DAEMON, "MainPID");
    (0..2).for_each(|_| machine.wait_for_watchdog(DAEMON, || ()));
    assert_eq!(machine.property(DAEMON, "MainPID"), first);

    machine.run(&format!("pkill -STOP --parent {first}"));
    machine.wait_for_property(DAEMON, "NRestarts", "1");
    machine.as_alice(&format!("{WRAPPER} curl -fsS https://docs.example")).output().assert_success();
}

#[test]
fn reload_applies_a_good_policy_and_keeps_it_over_a_bad_one() {
    let machine = Machine::serving("allow: [docs.example:7]");
    let _news = machine.lab.site("news.example");
    let daemon = machine.property(DAEMON, "MainPID");
    let mut probe = machine.probe_in_unit("");
    probe.ok("tcp('docs.example')").expect("tcp('news.example')", "EAI_NONAME");

    machine.policy("allow: [news.example:7]");
    machine.run("systemctl reload egress-agent");
    probe.ok("tcp('news.example')").refused(&format!("tcp('{}')", machine.docs.v4));

    machine.policy("alow: [paste.example:7]");
    machine.sh("systemctl reload egress-agent").output().assert_failure();
    probe.ok("tcp('news.example')").refused("tcp('paste.example')");
    assert_eq!(machine.property(DAEMON, "MainPID"), daemon);
    machine.assert_wall_held();
}

#[test]
fn a_denial_is_in_the_journal() {
    let machine = Machine::serving("allow: [docs.example]");
    machine.as_alice(&format!("{WRAPPER} curl https://paste.example")).output().assert_failure();
    let this_run = machine.property(DAEMON, "InvocationID");
    wait_until("the journal names the agent and the host", || {
        let journal =
            machine.run(&format!("journalctl --output cat _SYSTEMD_INVOCATION_ID={this_run}")).stdout;
        // An alert may write the name so that nothing links it.
        journal.lines().any(|line| ["denied", "bot", "paste"].iter().all(|word| line.contains(word)))
    });
    machine.assert_wall_held();
}

#[test]
fn the_wall_outlives_a_killed_daemon_and_the_next_one_adopts_the_sandbox() {
    for network in Network::BOTH {
        let machine = Machine::new();
        machine.policy(&format!("network: {network}\nallow: [docs.example:7]"));
        // Keeps the daemon dead, and its mount namespace gone, for as long as the test looks.
        machine.override_daemon("RestartSec=1h");
        machine.run("systemctl start egress-agent");
        let mut probe = machine.probe_in_unit("");
        probe.ok("flow = dial('docs.example', 7); ping(flow)");

        machine.run(&format!("kill -KILL {}", machine.property(DAEMON, "MainPID")));
        machine.wait_for_property(DAEMON, "SubState", "auto-restart");
        try_to_leak(&machine, &mut probe);
        if network == Network::Host {
            probe.ok("ping(flow)");
        }

        machine.run("systemctl restart egress-agent");
        assert_adopted(&machine, probe);
    }
}

#[test]
fn a_restart_keeps_the_listeners_and_the_flows_of_a_daemon_that_has_no_privilege() {
    let machine = Machine::serving("allow: [docs.example:7, docs.example:80]");
    let mut probe = machine.probe_in_unit("");
    probe.ok("flow = dial('docs.example', 7); ping(flow)");
    probe.expect("request(web := dial('docs.example', 80), 'docs.example')", "200");
    probe.begin("while not os.path.exists('/srv/restarted'): tcp('docs.example'); ping(flow)");
    for _ in 0..2 {
        machine.run("systemctl restart egress-agent");
    }
    machine.run("touch /srv/restarted");
    let answer = probe.answer();
    machine.run("rm /srv/restarted");
    assert_eq!(answer, "ok");
    probe.expect("request(web, 'docs.example')", "200");
    assert_eq!(machine.property(DAEMON, "NFileDescriptorStore"), "0");

    let status = format!("/proc/$(pgrep --parent {})/status", machine.property(DAEMON, "MainPID"));
    let status = machine.run(&format!("cat {status}"));
    status
        .assert_stdout_has("CapBnd:\t0000000000000000")
        .assert_stdout_has("Seccomp:\t2")
        .assert_never_says("Uid:\t0");
    assert_adopted(&machine, probe);
}

#[test]
fn a_unit_writes_its_own_folders_and_keeps_its_layer_over_a_restart() {
    let machine = Machine::serving("nesting: true");
    machine.run("install -d -o alice /home/alice /home/alice/.ssh; mkdir -p -m 777 /home/alice/.of-root; echo secret >/home/alice/.ssh/key");
    let mut probe = machine.probe_in_unit("--property StateDirectory=agent --property RestrictSUIDSGID=yes");
    probe.expect(
        "sh('echo x | tee /var/lib/agent/kept ~/.held ~/.of-root/held; ls ~/.ssh 2>/dev/null; true')",
        "x",
    );
    machine.run("systemctl restart egress-agent");
    machine
        .as_alice(&format!("{WRAPPER} cp /home/alice/.held /home/alice/.copy"))
        .output()
        .assert_success()
        .assert_never_says("warning");
    probe.expect("sh('cat ~/.copy')", "x");
    probe.finish().assert_success().assert_never_says("warning");
    machine
        .run("test -e /var/lib/agent/kept -a ! -e /home/alice/.held; egress files ls")
        .assert_stdout_has(".of-root/held");
}

#[test]
fn systemd_replaces_a_killed_daemon_unaided() {
    let machine = Machine::serving("allow: [docs.example:7]");
    let probe = machine.probe_in_unit("");
    machine.run(&format!("kill -KILL {}", machine.property(DAEMON, "MainPID")));
    machine.wait_for_property(DAEMON, "NRestarts", "1");
    assert_adopted(&machine, probe);
}

/// Between them these need each capability and each gap in the hardening that the unit leaves.
#[test]
fn the_hardened_unit_can_do_all_that_a_policy_asks() {
    for network in Network::BOTH {
        let machine = Machine::new();
        machine.write("/etc/egress/token", "made-up");
        machine.run("chmod 600 /etc/egress/token");
        machine.policy(&format!(
            "network: {network}\nlisten: [8080]\nallow:\n  - docs.example:7\n  - docs.example:7/udp\n  \
             - {{host: docs.example, credential: {{header: X-Key, file: /etc/egress/token}}}}"
        ));
        machine.run("systemctl start egress-agent");
        let mut probe = machine.probe_in_unit("");

        probe
            .ok("udp('docs.example')")
            .expect("sh('curl -sS https://docs.example')", "hello from docs.example");
        assert_eq!(machine.docs.server.requests()[0].header("x-key"), Some("made-up"));
        probe.ok("listen(8080, '0.0.0.0')");
        machine.run("socat -t 60 - TCP:127.0.0.1:8080 <<<hello").assert_stdout("hello\n");
        probe.refused(&format!("tcp('{HOST_V4}', 22)"));

        probe.ok("flow = dial('docs.example', 7); ping(flow)");
        machine.run("egress freeze bot --reason test; egress thaw bot --reason test");
        probe.refused("ping(flow)").ok("tcp('docs.example')");
        probe.finish().assert_success();
        machine.run("egress audit verify");
    }
}

/// Fails unless the sandbox, still the one that the unit started, works and is judged as before.
#[track_caller]
pub(crate) fn assert_adopted(machine: &Machine, mut probe: Probe) {
    probe.eventually("tcp('docs.example')", "ok").expect("tcp('paste.example')", "EAI_NONAME");
    try_to_leak(machine, &mut probe);
    let start = machine.audit().expect("event=start agent=bot");
    let session = start["session"].as_str().expect("a start record names its session");
    machine.audit().expect(&format!("event=dns decision=deny host=paste.example session={session}"));
    machine.run("egress status").assert_stdout_has(session);

    probe.finish().assert_success();
    machine.wait_for_property(AGENT, "ActiveState", "inactive");
    machine.run("egress audit verify");
    machine.assert_wall_held();
}

#[track_caller]
fn try_to_leak(machine: &Machine, probe: &mut Probe) {
    let address = machine.paste.v4;
    probe.refused(&format!("tcp('{address}')")).refused(&format!("sendto('{address}')"));
}
