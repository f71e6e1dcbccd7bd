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
