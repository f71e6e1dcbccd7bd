//! What the daemon says with `RUST_LOG=debug`.

use egress_tests::Lab;

#[test]
fn it_shows_each_step_of_a_request_and_nothing_that_the_request_holds() {
    let lab = Lab::new();
    let api = lab.site("api.example");
    let key = lab.write("/srv/secrets/key", "private-credential");
    lab.policy(&format!("allow: [{{host: api.example, credential: {{header: X-Key, file: {key}}}}}]"));
    let daemon = lab.daemon_with(|daemon| daemon.env("RUST_LOG", "debug"));
    let curl = "curl -fsS -H 'X-Note: private-header' -d private-body 'https://api.example/private-path?private-query'";
    lab.sandbox().sh(curl).output().assert_success();
    assert_eq!(api.server.requests().len(), 1);

    let said = daemon.stop().stderr;
    let mut steps = said.lines().filter(|line| line.contains("connection{session="));
    for step in
        ["name its server", "client's TLS", "reading its body", "judging", "dialling", "for the response"]
    {
        assert!(steps.any(|line| line.contains(step)), "no {step:?} in its turn:\n{said}");
    }
    assert!(!said.contains("private") && !said.contains("api.example"), "{said}");
}
