//! The kernel's notes of where steered flows were going, which the daemon reads later.

use egress_tests::{Lab, Network};
use nix::sys::signal::Signal;

#[test]
fn a_neighbours_flood_does_not_evict_a_connection_that_waits_for_the_daemon() {
    let lab = Lab::new();
    let docs = lab.site("docs.example");
    lab.policy("allow: ['docs.example:7', 'docs.example:7/udp']");
    let daemon = lab.daemon();
    let [mut quiet, mut noisy] =
        [(); 2].map(|()| lab.sandbox().agent("bot").network(Network::Isolated).probe());
    // More than its quota, all of which it must get back.
    quiet.ok("for _ in range(600): dial('203.0.113.53', 53).close()").ok("tcp('docs.example')");

    daemon.signal_child(Signal::SIGSTOP);
    quiet.ok(&format!("s = dial('{}', 7)", docs.v4));
    noisy.ok("u = datagram_socket('.'); u.setblocking(False)");
    noisy.ok("for n in range(40000): u.sendto(b'', (f'10.20.{n >> 8}.{n & 255}', 53))");
    // Only now, since a datagram waits for 10 s at most, and an emulated flood can take longer.
    quiet.ok(&format!("u = datagram_socket('.'); u.sendto(b'udp', ('{}', 7))", docs.v4));
    daemon.signal_child(Signal::SIGCONT);
    quiet.ok("ping(s)").expect("u.recv(9)", "b'udp'");
}
