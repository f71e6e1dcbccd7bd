//! Look-ups on a machine where systemd-resolved answers them, by each of its three doors.

use egress_tests::Network;

use crate::machine::{Machine, WRAPPER};

const VARLINK: &str = include_str!("varlink.py");

#[test]
fn every_look_up_is_judged_and_an_allowed_name_resolves() {
    for network in Network::BOTH {
        let machine = Machine::serving(&format!("network: {network}\nallow: [docs.example]"));
        machine.run("grep 'hosts:.* resolve ' /etc/nsswitch.conf; grep 127.0.0.53 /etc/resolv.conf");
        let mut probe = machine.probe_in_unit("");

        probe.expect("https('docs.example')", "200").expect("resolve('paste.example')", "EAI_NONAME");
        for stub in ["127.0.0.53", "127.0.0.54"] {
            probe.expect(&format!("rcode([b'docs', b'example'], 1, '{stub}')"), "NOERROR");
            probe.expect(&format!("rcode([b'paste', b'example'], 1, '{stub}')"), "NXDOMAIN");
        }
        probe.ok(VARLINK).refused("varlink(b'paste.example')");
        // resolvectl asks over the system bus, whose socket the sandbox may not reach.
        let over_the_bus = machine.as_alice(&format!("{WRAPPER} resolvectl query paste.example")).output();
        over_the_bus.assert_code(1).assert_stderr_has("sd_bus_open_system: ");

        // A restart makes a new socket, after the sandbox began.
        machine.run("systemctl restart systemd-resolved");
        probe.refused("varlink(b'paste.example')").expect("resolve('paste.example')", "EAI_NONAME");
        probe.expect("https('docs.example')", "200");

        machine.audit().expect("event=dns decision=deny host=paste.example");
        machine.assert_wall_held();
        let mut free = egress_tests::Probe::start(machine.as_alice("python3"));
        free.ok(VARLINK).expect("varlink(b'paste.example')", "True");
        machine.as_alice("resolvectl query paste.example").output().assert_success();
    }
}
