//! One sandbox or one user cannot hold up the daemon that the others share.

use egress_tests::{ALICE, BOB, Lab, STATE_DIR};

#[test]
fn descriptors_that_a_sandbox_sends_do_not_hold_up_the_daemon() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    lab.policy("allow: ['docs.example:7']");
    let _daemon = lab.daemon();
    let [mut sender, mut neighbour] = [(); 2].map(|()| lab.sandbox().agent("bot").probe());
    sender.ok(include_str!("slow_to_close.py")).ok("for _ in range(16): send_slow_socket(b' ')");
    neighbour.ok("PATIENCE = 10").ok("tcp('docs.example')");
}

#[test]
fn descriptors_that_a_sandbox_sends_are_let_go_when_it_ends() {
    let lab = Lab::new();
    lab.policy("");
    let daemon = lab.daemon();
    let sockets = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.child_pid())).unwrap();
        let targets = descriptors.flatten().filter_map(|entry| std::fs::read_link(entry.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    let idle = sockets();
    let held = || sockets() > idle;
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.ok("s = socket.socket(socket.AF_UNIX); s.connect(os.environ['EGRESS_SOCKET'])");
    probe.expect(r#"socket.send_fds(s, [b'"why"\n'], [s.fileno()]) and s.recv(1)"#, "b'['");
    assert!(held());
    probe.finish().assert_success();
    egress_tests::wait_until("the daemon holds none of the sandbox's sockets", || !held());
}

#[test]
fn a_user_who_holds_many_connections_keeps_no_other_from_starting_an_agent() {
    let lab = Lab::new();
    lab.policy("");
    let _daemon = lab.daemon();
    let mut hoarder = egress_tests::Probe::start(lab.command("python3").user(BOB));
    hoarder.ok("import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (r.getrlimit(r.RLIMIT_NOFILE)[1],) * 2)");
    hoarder.ok("held = [socket.socket(socket.AF_UNIX) for _ in range(1100)]");
    hoarder.ok(&format!("for s in held: s.connect('{STATE_DIR}/control.sock')"));
    lab.sandbox_of(ALICE).agent("bot").command("true").output().assert_success();
}

#[test]
fn a_daemon_starts_while_a_sandbox_is_denied_without_pause() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    lab.policy("allow: ['docs.example:7']");
    let daemon = lab.daemon();
    let mut busy = lab.sandbox().agent("bot").probe();
    busy.ok("def retry():\n    s = socket.socket()\n    while True: s.connect_ex(('203.0.113.9', 7))");
    busy.ok("for _ in range(2): os.fork() or retry()");
    daemon.kill();
    let _daemon = lab.daemon();
    busy.eventually("tcp('docs.example')", "ok");
}

#[test]
fn a_user_who_resumes_sandboxes_that_never_were_takes_none_of_the_daemons_descriptors() {
    let lab = Lab::new();
    lab.policy("");
    let daemon = lab.daemon();
    let open = || std::fs::read_dir(format!("/proc/{}/fd", daemon.child_pid())).unwrap().count();
    let (before, mut user) = (open(), lab.unconfined());
    user.ok("held = [socket.socket(socket.AF_UNIX) for _ in range(200)]");
    user.ok(r#"for s in held: s.connect('/var/lib/egress/control.sock'); s.send(b'{"resume":{"session":"x"}}\n')"#);
    lab.egress("status").output().assert_success();
    assert!(open() < before + 20);
}
