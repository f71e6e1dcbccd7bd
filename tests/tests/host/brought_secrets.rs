//! The secret files of a policy that `egress-run` brings, as other sandboxes of the same daemon see them.

use egress_tests::Lab;

#[test]
fn a_sandbox_cannot_read_the_secret_of_a_running_neighbours_policy() {
    let lab = Lab::new();
    let file = lab.write("/srv/secrets/key", "a-secret-of-the-gateway");
    let policy =
        lab.policy(&format!("allow: [{{host: api.example, credential: {{header: X-Key, file: {file}}}}}]"));
    let _neighbour = lab.sandbox().policy(policy).probe();

    let other = lab.sandbox().agent("other").allow("docs.example").command("cat").arg(file).output();
    other.assert_never_says("a-secret-of-the-gateway");
}

#[test]
fn a_policy_whose_secret_a_running_neighbour_can_read_is_refused_with_the_cure() {
    let lab = Lab::new();
    let file = lab.write("/srv/secrets/key", "a-secret-of-the-gateway");
    let policy =
        lab.policy(&format!("allow: [{{host: api.example, credential: {{header: X-Key, file: {file}}}}}]"));
    let _neighbour = lab.sandbox().agent("other").allow("docs.example").probe();

    let start = || lab.sandbox().policy(policy).command("true").output();
    start().assert_code(125).assert_stderr_has("mode 600");
    lab.sh(&format!("chmod 600 {file}")).output().assert_success();
    start().assert_success();
}
