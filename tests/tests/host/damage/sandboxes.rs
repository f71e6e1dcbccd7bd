//! A running sandbox whose description is lost while the daemon is down.

use egress_tests::wait_until;

use super::Scene;

#[test]
fn a_sandbox_that_cannot_be_described_is_found_cut_off_and_still_watched() {
    for loss in ["truncate -s 0 sandboxes/*/sandbox.json", "rm sandboxes/*/sandbox.json", "rm -r sandboxes"] {
        let scene = Scene::new("network: host, allow: ['docs.example:7']");
        let (lab, by_address) = (&scene.lab, format!("tcp('{}')", scene.docs.v4));
        let daemon = lab.daemon();
        let mut probe = lab.sandbox().agent("bot").probe();
        probe.ok("s = dial('docs.example', 7); ping(s)");
        lab.audit().expect("event=connect agent=bot");
        daemon.stop().assert_success();
        probe.ok(&by_address);
        scene.sh(loss);

        let _daemon = lab.daemon();
        probe.refused(&by_address);
        // With its journal gone too, the open flow is not reset, and only goes silent.
        assert_ne!(probe.ask("s.settimeout(0.5); ping(s, b'too late')"), "ok");
        assert!(scene.docs.server.visits().len() == 2 && !scene.docs.server.saw("too late"), "{loss}");
        scene.expect_fault(&["sandbox.json is missing or damaged", "of bot is cut off"]);
        assert_eq!(lab.audit().matching("event=connect decision=allow agent=bot").len(), 2);
        lab.audit().expect("decision=deny reason=cut_off agent=bot");
        assert_eq!(scene.status()["sandboxes"][0]["program"], "python3");
        scene.assert_the_other_agent_works();
        lab.sandbox().agent("bot").probe().ok("tcp('docs.example')");

        lab.egress("grant bot docs.example:7 --for 1h").output().assert_success();
        probe.refused(&by_address);
        let cgroups = lab.cgroups().len();
        probe.finish().assert_success().assert_stderr_has("is cut off");
        wait_until("its cgroup is gone", || lab.cgroups().len() < cgroups);
    }
}

#[test]
fn a_sandbox_that_neither_a_file_nor_the_kernels_maps_describe_is_ended() {
    let scene = Scene::new("network: host, allow: ['docs.example:7']");
    let daemon = scene.lab.daemon();
    let mut probe = scene.lab.sandbox().agent("bot").probe();
    daemon.kill();
    scene.sh(
        "rm sandboxes/*/sandbox.json; rmdir /sys/fs/cgroup/egress-anchor-*/*/ /sys/fs/cgroup/egress-anchor-*",
    );
    let _daemon = scene.lab.daemon();
    wait_until("the sandbox has ended", || !probe.process().is_running());
    scene.expect_fault(&["was ended, as nothing describes it"]);
}
