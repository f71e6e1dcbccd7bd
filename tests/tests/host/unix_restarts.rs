//! A listed Unix socket whose server restarts, on a kernel that has only masks to guard it.

use std::fs;

use egress_tests::Lab;

#[test]
fn a_client_that_reconnects_to_a_restarted_server_is_cut_when_the_rule_goes() {
    let mut reached = Vec::new();
    for path in ["/run/broker/broker.sock", "/tmp/broker.sock"] {
        let lab = Lab::new();
        let _first = lab.host.unix_echo(path);
        lab.policy(&format!("allow: [{{unix: {path}}}]"));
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
