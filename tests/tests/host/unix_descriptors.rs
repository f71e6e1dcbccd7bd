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
