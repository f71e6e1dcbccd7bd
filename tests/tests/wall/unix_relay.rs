//! Traffic to listed Unix sockets: recorded, counted and cut, and otherwise as if unwrapped.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use egress_tests::{ALICE, Lab, Probe, patience, wait_until};

const BROKER: &str = "/run/broker.sock";
const ALLOW_BROKER: &str = "allow: [{unix: /run/broker.sock}]";
const CONNECT: &str = "s = socket.socket(socket.AF_UNIX); s.connect('/run/broker.sock'); ping(s)";

#[test]
fn a_listed_socket_is_recorded_and_is_cut_when_its_rule_goes() {
    for guard in ["bpf", "masks"] {
        let lab = Lab::new();
        let broker = lab.host.unix_echo(BROKER);
        lab.policy(ALLOW_BROKER);
        let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", guard));
        let mut probe = lab.sandbox_of(ALICE).agent("bot").probe();
        probe.ok(CONNECT);
        let opened =
            lab.audit().expect(&format!("event=connect decision=allow rule=unix:{BROKER} process=python3"));

        lab.policy("");
        lab.egress("reload").output().assert_success().assert_never_says("restarted");
        probe.refused("ping(s, b'stolen')").refused(&format!("unix('{BROKER}')"));
        lab.audit()
            .expect(&format!("event=close flow={} bytes=4 bytes_in=4 reason=revoked ip=", opened["seq"]));
        lab.audit().expect(&format!("decision=deny reason=unix_socket detail={BROKER}"));
        assert_eq!((broker.visits().len(), broker.received()), (1, 4));

        lab.policy(ALLOW_BROKER);
        lab.egress("reload").output().assert_success();
        probe.ok(CONNECT);
    }
}

#[test]
fn a_listed_socket_spends_the_budget_and_a_block_cuts_it() {
    let lab = Lab::new();
    let broker = lab.host.unix_echo(BROKER);
    lab.policy(&format!("{ALLOW_BROKER}\nbudget: {{bytes_per_day: 1000, on_exceed: block}}"));
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.ok(CONNECT).ok("idle = s").ok(CONNECT).ok("ping(s, bytes(900))");
    probe.refused("ping(s, bytes(900))");
    lab.audit().expect("event=freeze action=block limit=bytes_per_day");
    probe.refused("ping(idle)").refused(CONNECT);
    assert_eq!((broker.visits().len(), broker.received()), (2, 908));

    lab.egress("thaw bot").output().assert_success();
    probe.ok(CONNECT);
}

#[test]
fn servers_see_the_commands_user_and_get_its_packets_and_descriptors() {
    let lab = Lab::new();
    let _agent = lab.command("ssh-agent").args(["-D", "-a", "/tmp/agent"]).user(ALICE).spawn();
    wait_until("ssh-agent listens", || fs::exists("/tmp/agent").unwrap());
    let mut server = lab.unconfined();
    server.ok("def bound(path, kind):\n s = socket.socket(socket.AF_UNIX, kind); s.bind(path); return s");
    server.ok("stream, packets, datagrams = bound('/tmp/s', 1), bound('/tmp/p', 5), bound('/tmp/d', 2)");
    server.ok("stream.listen(); packets.listen()");
    let mut probe = lab.sandbox().allow("unix:/tmp/agent unix:/tmp/s unix:/tmp/p unix:/tmp/d").probe();
    probe.expect("sh('SSH_AUTH_SOCK=/tmp/agent ssh-add -l')", "The agent has no identities.\nexit 1");

    probe.ok("s = socket.socket(socket.AF_UNIX); s.connect('/tmp/s'); r, w = os.pipe()");
    probe.ok("s.send(b'plain'); socket.send_fds(s, [b'rights'], [w]); s.shutdown(socket.SHUT_WR)");
    server.ok("c = stream.accept()[0]; peer = c.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)");
    server.expect("memoryview(peer).cast('i').tolist()[1:]", "[4001, 4001]");
    server.expect("socket.recv_fds(c, 5, 1)[:2]", "(b'plain', [])");
    server.expect("os.write(socket.recv_fds(c, 6, 1)[1][0], b'piped')", "5");
    server.expect("c.recv(1)", "b''").ok("c.send(b'answer'); c.close()");
    probe.expect("os.read(r, 9), s.recv(9), s.recv(9)", "(b'piped', b'answer', b'')");

    probe
        .ok("p = socket.socket(socket.AF_UNIX, 5); p.connect('/tmp/p'); p.send(b'a'); p.send(bytes(100000))");
    server.ok("c = packets.accept()[0]").expect("[len(c.recv(200000)) for _ in 'ab']", "[1, 100000]");

    probe.ok(
        "d = socket.socket(socket.AF_UNIX, 2); d.bind('/tmp/client'); d.connect('/tmp/d'); d.send(b'ask')",
    );
    server.ok("text, sender = datagrams.recvfrom(9); datagrams.sendto(text.upper(), sender)");
    probe.expect("d.recv(9)", "b'ASK'");
}

#[test]
fn what_a_command_logs_just_before_it_ends_arrives_and_is_counted() {
    let lab = Lab::new();
    let journal = UnixDatagram::bind("/run/log.sock").unwrap();
    fs::set_permissions("/run/log.sock", fs::Permissions::from_mode(0o666)).unwrap();
    journal.set_read_timeout(Some(patience())).unwrap();
    let logger = lab.sandbox().allow("unix:/run/log.sock").command("logger");
    logger.args(["--socket", "/run/log.sock", "last words"]).output().assert_success();

    let mut line = [0; 200];
    let length = journal.recv(&mut line).unwrap();
    assert!(line[..length].ends_with(b"last words"));
    lab.audit().expect(&format!("event=close bytes={length}"));
    lab.assert_nothing_is_left();
}

#[test]
fn a_server_that_restarts_is_followed_but_another_put_in_its_place_is_not() {
    let lab = Lab::new();
    let _first = [BROKER, "/home/alice/own/tool.sock"].map(|path| lab.host.unix_echo(path));
    let other = lab.host.unix_echo("/home/alice/other/tool.sock");
    lab.policy("allow: [{unix: /run/broker.sock}, {unix: /home/alice/own/tool.sock}]\nfiles: {write: [~/]}");
    let _daemon = lab.daemon();
    let mut probes = [lab.sandbox(), lab.sandbox_of(ALICE)].map(|sandbox| sandbox.agent("bot").probe());

    fs::remove_file(BROKER).unwrap();
    let second = lab.host.unix_echo(BROKER);
    for probe in &mut probes {
        probe
            .eventually(&format!("os.stat('{BROKER}').st_dev != os.stat('/run').st_dev"), "True")
            .ok(CONNECT);
        probe.ok("os.chdir('/home/alice/own')");
    }
    assert_eq!(second.received(), 8);
    lab.audit().expect_twice(&format!("decision=allow rule=unix:{BROKER}"));

    fs::rename("/home/alice/own", "/home/alice/moved").unwrap();
    fs::rename("/home/alice/other", "/home/alice/own").unwrap();
    for probe in &mut probes {
        probe.ok("unix('tool.sock')").refused("unix('/home/alice/own/tool.sock')");
    }
    assert!(other.visits().is_empty());
}

#[test]
fn unix_rules_work_when_the_daemon_is_in_a_pid_namespace() {
    let lab = Lab::new();
    let (_broker, other) = (lab.host.unix_echo(BROKER), lab.host.unix_echo("/run/other.sock"));
    let line = format!("--pid --fork --mount-proc egress-run --user alice --allow unix:{BROKER} -- python3");
    let mut probe = Probe::start(lab.command("unshare").args(line.split(' ')));
    probe.ok(CONNECT).refused("unix('/run/other.sock')");
    lab.audit().expect(&format!("decision=allow rule=unix:{BROKER}"));
    assert!(other.visits().is_empty());
}
