//! The log's folder, when it can no longer be looked into.

use egress_tests::{Lab, STATE_DIR};

#[test]
fn a_file_in_place_of_the_folder_is_a_fault_and_new_flows_are_refused() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    lab.policy("allow: ['docs.example:7']");
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    lab.sh(&format!("cd {STATE_DIR} && rm -r audit && touch audit")).output().assert_success();

    egress_tests::wait_until("a flow is refused", || probe.ask("tcp('docs.example')") != "ok");
    daemon.process().wait_for_stderr("the audit log cannot be written");
}
