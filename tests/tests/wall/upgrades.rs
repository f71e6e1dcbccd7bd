//! `egress upgrade`, to the same kernel programs, to others, and to maps of another layout.

use std::collections::BTreeSet;

use egress_tests::load::Process;
use egress_tests::{BIN_DIR, Daemon, Lab, Network, POLICY_FILE, Probe, Site, wait_until};

const PROGRAM: &str = "/srv/egress-agent";

/// Starts a copy of the product in which `sed` has changed some names, and then installs the real one over it.
fn other_release(lab: &Lab, script: &str) -> Daemon {
    let agent = |network| {
        format!(
            "  {network}: {{network: {network}, allow: [docs.example:7], budget: {{calls_per_day: 99}}}}\n"
        )
    };
    lab.write(POLICY_FILE, format!("version: 1\nagents:\n{}", Network::BOTH.map(agent).concat()));
    lab.sh(&format!("LC_ALL=C sed '{script}' {BIN_DIR}/egress-agent >{PROGRAM}; chmod 755 {PROGRAM}"))
        .output()
        .assert_success();
    let daemon = lab.daemon_by(lab.command(PROGRAM));
    lab.sh(&format!("ln -sf {BIN_DIR}/egress-agent {PROGRAM}")).output().assert_success();
    daemon
}

fn probes_with_a_flow(lab: &Lab) -> [Probe; 2] {
    Network::BOTH.map(|network| {
        let mut probe = lab.sandbox().agent(&network.to_string()).probe();
        probe.ok("flow = dial('docs.example', 7); ping(flow)");
        probe
    })
}

/// Upgrades, and shows that nothing holds the old kernel programs any more.
fn upgrade_programs(lab: &Lab, daemon: &Daemon) {
    let old = Process::helper_of(daemon).bpf_ids("prog_id:");
    assert!(!old.is_empty());
    lab.upgrade();
    let loaded =
        || BTreeSet::from_iter(aya::programs::loaded_programs().flatten().map(|program| program.id()));
    wait_until("the old programs are gone", || loaded().is_disjoint(&old));
}

fn assert_still_confined(lab: &Lab, probes: [Probe; 2], paste: &Site) {
    for mut probe in probes {
        probe.ok("tcp('docs.example')").refused(&format!("tcp('{}')", paste.v4));
        probe.finish().assert_success().assert_never_says("lost the daemon");
    }
    lab.audit().expect_twice(&format!("decision=deny ip={}", paste.v4)).assert_none("event=fault");
    lab.assert_unreached(paste);
    lab.unconfined().ok(&format!("tcp('{}')", paste.v4));
    lab.assert_log_verifies();
}

#[test]
fn new_kernel_programs_replace_the_old_under_open_flows() {
    let lab = Lab::new();
    let (_docs, paste) = (lab.site("docs.example"), lab.site("paste.example"));
    let daemon = other_release(&lab, "s/TASK_COMM/TASK_CMMO/g");
    let mut probes = probes_with_a_flow(&lab);
    upgrade_programs(&lab, &daemon);
    probes.iter_mut().for_each(|probe| _ = probe.ok("ping(flow)"));
    assert_still_confined(&lab, probes, &paste);
}

#[test]
fn maps_of_another_layout_are_made_anew_with_the_sandboxes_usage_and_freezes() {
    let lab = Lab::new();
    let (_docs, paste) = (lab.site("docs.example"), lab.site("paste.example"));
    let daemon = other_release(&lab, "s/SANDBOXES/SANDBOXEZ/g; s/METERS/METERZ/g; s/GRANTS/GRANTZ/g");
    let [mut isolated, mut host] = probes_with_a_flow(&lab);
    lab.egress("freeze host").output().assert_success();
    let status = || {
        let agents = lab.egress("status --json").output().json_lines();
        Vec::from_iter(agents.iter().map(|agent| (agent["state"].clone(), agent["usage"]["calls"].clone())))
    };
    let before = status();

    upgrade_programs(&lab, &daemon);
    assert_eq!(status(), before);
    isolated.ok("ping(flow)");
    lab.egress("thaw host").output().assert_success();
    host.refused("ping(flow)");
    assert_still_confined(&lab, [isolated, host], &paste);
}
