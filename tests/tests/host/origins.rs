//! A datagram that waits for the daemon. It does so for 10 s at most, which an emulated kernel can spend on the flood.

use egress_tests::Lab;
use nix::sys::signal::Signal;

#[test]
fn a_neighbours_flood_does_not_evict_a_datagram_that_waits_for_the_daemon() {
    let lab = Lab::new();
    let docs = lab.site("docs.example");
    lab.policy("allow: ['docs.example:7/udp']");
    let daemon = lab.daemon();
    let [mut quiet, mut noisy] = [(); 2].map(|()| lab.sandbox().agent("bot").probe());
    quiet.ok("udp('docs.example')");

    daemon.signal_child(Signal::SIGSTOP);
    quiet.ok(&format!("u = datagram_socket('.'); u.sendto(b'udp', ('{}', 7))", docs.v4));
    noisy.ok("u = datagram_socket('.'); u.setblocking(False)");
    noisy.ok("for n in range(40000): u.sendto(b'', (f'10.20.{n >> 8}.{n & 255}', 53))");
    daemon.signal_child(Signal::SIGCONT);
    quiet.expect("u.recv(9)", "b'udp'");
}
