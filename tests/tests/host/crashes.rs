//! The daemon is killed again and again while agents work.

use std::collections::HashSet;
use std::time::Duration;

use egress_tests::{Lab, Network, POLICY_FILE, wait_until};

#[test]
fn a_hundred_kills_under_load_leak_nothing_lose_no_record_and_break_no_chain() {
    let lab = Lab::new();
    lab.internet.echo("0.0.0.0:7");
    let agent = |network| format!("  {network}: {{network: {network}, allow: ['10.20.0.0/16:7']}}\n");
    lab.write(POLICY_FILE, format!("version: 1\nagents:\n{}", Network::BOTH.map(agent).concat()));
    let mut daemon = lab.daemon();
    let mut probes = Network::BOTH.map(|network| lab.sandbox().agent(&network.to_string()).probe());
    for (probe, first) in probes.iter_mut().zip([0, 128]) {
        probe.ok(include_str!("steady_load.py")).begin(&format!("load({first})"));
    }

    for round in 0..100_u64 {
        // Spreads the kills over start-up, adoption and steady work.
        std::thread::sleep(Duration::from_millis(round * 73 % 200));
        daemon.kill();
        daemon = lab.daemon();
    }
    lab.write("/tmp/stop", "");
    for mut probe in probes {
        assert_eq!(probe.answer(), "ok");
        probe.eventually("tcp('10.20.255.255')", "ok");
        probe.finish().assert_success();
    }

    lab.assert_no_packet(|packet| !packet.to.to_string().starts_with("10.20.") || packet.port != 7);
    let arrived: HashSet<_> = lab.packets().iter().map(|packet| packet.to.to_string()).collect();
    for half in ["10.20.0.", "10.20.128."] {
        assert!(arrived.iter().any(|address| address.starts_with(half)), "no load reached {half}");
    }
    wait_until("each flow that arrived has a record", || {
        let records = lab.audit().matching("event=connect decision=allow");
        arrived.is_subset(&records.iter().map(|record| record["ip"].as_str().unwrap().into()).collect())
    });
    daemon.stop().assert_success();
    lab.assert_log_verifies();
    lab.assert_nothing_is_left();
}
