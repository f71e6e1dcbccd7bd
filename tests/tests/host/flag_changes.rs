//! A flag that widens an agent, as the report tells it.

use egress_tests::Lab;

#[test]
fn the_report_lists_a_host_that_a_flag_added_to_the_daemons_agent() {
    let lab = Lab::new();
    lab.policy("allow: [docs.example]");
    let _daemon = lab.daemon();
    lab.sandbox().agent("bot").allow("wiki.example").command("true").output().assert_success();
    lab.egress("audit report --agent bot").output().assert_stdout_has("allow gains wiki.example");
}
