//! A listed Unix socket whose server restarts, on a kernel that has only masks to guard it.

use std::fs;

use egress_tests::{ALICE, Lab, Probe, ROOT};

/// Waits until a proxy is mounted over `path`.
fn wait_for_proxy(probe: &mut Probe, path: &str) {
    probe.eventually(
        &format!("os.stat('{path}').st_dev != os.stat(os.path.dirname('{path}')).st_dev"),
        "True",
    );
}

#[test]
fn a_client_that_reconnects_to_a_restarted_server_is_cut_when_the_rule_goes() {
    let mut reached = Vec::new();
    for (path, write) in
        [("/run/broker/broker.sock", ""), ("/tmp/broker.sock", ""), ("/tmp/broker.sock", "/tmp")]
    {
        let lab = Lab::new();
        let _first = lab.host.unix_echo(path);
        lab.policy(&format!("allow: [{{unix: {path}}}]\nfiles: {{write: [{write}]}}"));
        let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", "masks"));
        let mut probe = lab.sandbox().agent("bot").probe();
        probe.ok(&format!("unix('{path}')"));

        fs::remove_file(path).unwrap();
        let second = lab.host.unix_echo(path);
        // Whether this gets through does not matter, as long as the reload ends it.
        probe.ask(&format!("s = socket.socket(socket.AF_UNIX); s.connect('{path}'); ping(s)"));
        lab.policy("");
        lab.egress("reload").output().assert_success();
        probe.ask("ping(s, b'too late')");
        reached.extend(second.saw("too late").then_some(path));
    }
    assert_eq!(reached, [""; 0]);
}

#[test]
fn a_server_that_starts_late_or_restarts_is_relayed() {
    // Behind a layer, and in a folder that is really written.
    for (path, write) in [("/tmp/broker.sock", ""), ("/run/broker.sock", ""), ("/tmp/broker.sock", "/tmp")] {
        assert_is_relayed(path, write);
    }
}

fn assert_is_relayed(path: &str, write: &str) {
    let lab = Lab::new();
    lab.policy(&format!("allow: [{{unix: {path}}}]\nfiles: {{write: [{write}]}}"));
    let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", "masks"));
    let mut probes =
        [lab.sandbox(), lab.sandbox_of(ALICE), lab.sandbox_of(ROOT)].map(|sandbox| sandbox.probe());
    for _ in 0..2 {
        let server = lab.host.unix_echo(path);
        for probe in &mut probes {
            wait_for_proxy(probe, path);
            probe.ok(&format!("unix('{path}')"));
        }
        assert_eq!(server.received(), 12);
        fs::remove_file(path).unwrap();
    }
    assert_eq!(lab.audit().matching(&format!("event=connect decision=allow rule=unix:{path}")).len(), 6);
}

#[test]
fn a_connection_that_is_made_before_the_proxy_is_back_is_ended_and_no_other_is() {
    // A stream server that binds by a full name, and a datagram server that binds by a relative one.
    for (name, kind) in [("/tmp/early/broker", 1), ("broker", 2)] {
        let lab = Lab::new();
        let _other = lab.host.unix_echo("/run/broker");
        lab.policy("allow: [{unix: /tmp/run/broker}, {unix: /run/broker}]\nfiles: {write: [/tmp]}");
        let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", "masks"));
        let mut probes = [lab.sandbox(), lab.sandbox_of(ALICE)].map(|sandbox| sandbox.probe());

        // The socket comes to its listed path only once each client is connected, so that they always win.
        let mut server = lab.unconfined();
        server.ok("os.umask(0); os.mkdir('/tmp/early'); os.chdir('/tmp/early')");
        server.ok(&format!("s = socket.socket(socket.AF_UNIX, {kind}); s.bind('{name}')"));
        if kind == 1 {
            server.ok("s.listen()");
        }
        for probe in &mut probes {
            probe.ok(&format!(
                "direct = socket.socket(socket.AF_UNIX, {kind}); direct.connect('/tmp/early/broker')"
            ));
            probe.ok("relayed = socket.socket(socket.AF_UNIX); relayed.connect('/run/broker')");
            probe.ok("os.chdir('/home/alice'); own = socket.socket(socket.AF_UNIX); own.bind('broker'); own.listen()");
            probe.ok("inner = socket.socket(socket.AF_UNIX); inner.connect('broker'); os.unlink('broker')");
        }
        fs::rename("/tmp/early", "/tmp/run").unwrap();
        for probe in &mut probes {
            probe.eventually("__import__('select').select([direct], [], [], 0)[0] == [direct]", "True");
            probe.refused("direct.send(b'unseen')").ok("ping(relayed)").expect("inner.send(b'own')", "3");
        }
    }
}

#[test]
fn a_masked_socket_that_is_put_in_the_place_of_a_listed_one_is_not_followed() {
    let lab = Lab::new();
    let _listed = lab.host.unix_echo("/tmp/broker.sock");
    let masked = lab.host.unix_echo("/run/other.sock");
    lab.policy("allow: [{unix: /tmp/broker.sock}, {unix: /tmp/late.sock}]\nfiles: {write: [/tmp]}");
    let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", "masks"));
    let mut probe = lab.sandbox().probe();
    fs::remove_file("/tmp/broker.sock").unwrap();
    probe.ok("os.symlink('/run/other.sock', '/tmp/broker.sock')");
    // Once this one is covered, the link has been looked at too.
    let _late = lab.host.unix_echo("/tmp/late.sock");
    wait_for_proxy(&mut probe, "/tmp/late.sock");
    probe.refused("unix('/tmp/broker.sock')");
    assert!(masked.visits().is_empty());
}

#[test]
fn a_datagram_server_that_opens_its_socket_to_others_after_binding_is_relayed() {
    let lab = Lab::new();
    lab.policy("allow: [{unix: /tmp/log}]");
    let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", "masks"));
    let mut probe = lab.sandbox_of(ALICE).probe();
    let mut server = Probe::start(lab.command("python3"));
    server.ok("os.umask(0o077); d = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); d.bind('/tmp/log')");
    probe.refused("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).connect('/tmp/log')");
    server.ok("os.chmod('/tmp/log', 0o666)");
    probe.eventually("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'line', '/tmp/log')", "4");
    server.expect("d.recv(9)", "b'line'");
}
