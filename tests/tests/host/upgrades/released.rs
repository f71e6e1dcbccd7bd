//! Sandboxes that version 0.1.0 started go on under this one. `scripts/install released` builds that version.

use egress_tests::load::Process;
use egress_tests::{ALICE, Lab, POLICY_FILE, Probe};

const POLICY: &str = "version: 1
agents:
  carried: {users: [alice], allow: [docs.example:7, {host: docs.example, check: payload}]}
  direct: {users: [alice], network: host, allow: [docs.example:7, 'unix:/run/echo.sock']}";

#[test]
fn its_sandboxes_are_adopted_by_a_restart_and_then_outlast_an_upgrade() {
    let lab = Lab::builder().share_cached("released").build();
    let (docs, paste) = (lab.site("docs.example"), lab.site("paste.example"));
    let _unix = lab.host.unix_echo("/run/echo.sock");
    lab.write(POLICY_FILE, POLICY);
    let old = lab.daemon_by(lab.command("/srv/released/egress-agent"));
    let mut probes = ["carried", "direct"].map(|agent| {
        Probe::start(
            lab.command("/srv/released/egress-run").user(ALICE).args(["--agent", agent, "--", "python3"]),
        )
    });
    probes.iter_mut().for_each(|probe| _ = probe.ok("flow = dial('docs.example', 7); ping(flow)"));
    lab.egress("upgrade").output().assert_code(2).assert_stderr_has("restart it");
    let old_programs = Process::helper_of(&old).bpf_ids("prog_id:");
    old.stop().assert_success();

    let new = lab.daemon();
    assert!(Process::helper_of(&new).bpf_ids("prog_id:").is_disjoint(&old_programs));
    let [carried, direct] = &mut probes;
    // By the address that the old daemon had resolved, and with the root that it had given the sandbox.
    carried.refused("ping(flow)").ok(&format!("flow = dial('{}', 7); ping(flow)", docs.v4));
    carried.expect("https('docs.example')", "200");
    direct.ok("ping(flow)").ok("unix('/run/echo.sock')");
    lab.upgrade();
    for mut probe in probes {
        probe.ok("ping(flow)").ok("tcp('docs.example')").refused(&format!("tcp('{}')", paste.v4));
        probe.finish().assert_success();
    }
    lab.audit().expect_twice("event=exit status=0").assert_none("event=fault");
    lab.assert_unreached(&paste);
    new.stop().assert_success();
    lab.assert_log_verifies();
    lab.assert_nothing_is_left();
}
