//! What leaves for a listed Unix socket in a descriptor, as journald's clients send a large entry.

use egress_tests::Lab;

#[test]
fn a_file_in_memory_that_is_passed_to_the_server_spends_the_budget() {
    let lab = Lab::new();
    let mut server = lab.unconfined();
    server.ok("d = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); d.bind('/tmp/journal')");
    lab.policy("allow: [{unix: /tmp/journal}]");
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    probe.ok("entry = os.memfd_create('entry'); os.write(entry, bytes(1_000_000))");
    probe.ok("c = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); c.connect('/tmp/journal')");
    probe.expect("socket.send_fds(c, [b''], [entry])", "0");
    server.expect("os.fstat(socket.recv_fds(d, 9, 1)[1][0]).st_size", "1000000");

    let status = lab.egress("status --json").output().json_lines().remove(0);
    assert_eq!(status["usage"]["bytes"], 1_000_000);
}

#[test]
fn a_file_that_is_passed_on_a_stream_is_counted_and_one_over_the_budget_stays_inside() {
    let lab = Lab::new();
    let mut server = lab.unconfined();
    server.ok("s = socket.socket(socket.AF_UNIX); s.bind('/tmp/broker'); s.listen()");
    lab.policy("allow: [{unix: /tmp/broker}]\nbudget: {bytes_per_day: 1000, on_exceed: block}");
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    probe.ok("f = open('/tmp/file', 'w+b', 0); f.write(bytes(600))");
    probe.ok("c = socket.socket(socket.AF_UNIX); c.connect('/tmp/broker')");
    probe.expect("socket.send_fds(c, [b'a'], [f.fileno(), os.pipe()[0]])", "1");
    server.ok("c = s.accept()[0]").expect("len(socket.recv_fds(c, 1, 2)[1])", "2");
    assert_eq!(lab.egress("status --json").output().json_lines()[0]["usage"]["bytes"], 601);

    probe.expect("socket.send_fds(c, [b'b'], [f.fileno()])", "1");
    server.expect("socket.recv_fds(c, 1, 1)[:2]", "(b'', [])");
}
