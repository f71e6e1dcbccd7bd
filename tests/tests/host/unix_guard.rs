//! Which guard on Unix sockets the daemon uses.

use egress_tests::{ALICE, Lab, ROOT};

#[test]
fn doctor_reports_the_guard_that_the_running_daemon_uses() {
    let lab = Lab::new();
    lab.policy("");
    let _daemon = lab.daemon_with(|daemon| daemon.env("EGRESS_UNIX_GUARD", "masks"));
    for user in [ROOT, ALICE] {
        let checks = lab.egress("doctor --json").user(user).output().json_lines();
        let check = checks.iter().find(|check| check["check"] == "unix-sockets").unwrap();
        assert_eq!(check["status"], "warn");
        assert!(check["message"].as_str().unwrap().starts_with("guarded by masks"), "{check}");
    }
}
