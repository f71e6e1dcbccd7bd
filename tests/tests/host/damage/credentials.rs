//! A credential file that is missing or empty closes its own rule, for as long as that lasts.

use egress_tests::wait_until;

use super::Scene;

const BOT: &str =
    "allow: ['docs.example:7', {host: api.example, credential: {header: X-Key, file: /srv/keys/key}}]";
const SET_KEY: &str = "umask 077; mkdir -p /srv/keys; echo the-key > /srv/keys/key";

#[test]
fn a_secret_that_is_gone_is_soon_out_of_use_and_nothing_else_is_closed() {
    let scene = Scene::new(BOT);
    let (lab, api) = (&scene.lab, scene.lab.site("api.example"));
    lab.daemon().stop();
    scene.sh(SET_KEY);
    let _daemon = lab.daemon();
    let mut probe = lab.sandbox().agent("bot").probe();
    probe.expect("https('api.example')", "200");

    // The end of a grant makes the daemon put the rules together again.
    lab.egress("grant bot wiki.example --for 1s").output().assert_success();
    scene.sh(": > /srv/keys/key");
    probe.expect("https('api.example')", "200");
    scene.expect_fault(&["requests of bot", "/srv/keys/key", "it is empty"]);
    let arrived = api.server.requests().len();
    probe.expect("https('api.example')", "503").ok("tcp('docs.example')");
    assert_eq!(api.server.requests().len(), arrived);
    let denial = lab.audit().expect("decision=deny reason=credential_unavailable");
    assert!(denial["detail"].as_str().unwrap().contains("/srv/keys/key"), "{denial}");

    scene.sh("echo the-next-key > /srv/keys/key");
    wait_until("requests go on", || probe.ask("https('api.example')") == "200");
    assert_eq!(api.server.requests().pop().unwrap().header("x-key"), Some("the-next-key"));
}

#[test]
fn an_idle_agents_missing_file_stops_neither_the_daemon_nor_a_reload() {
    let scene = Scene::new(BOT);
    let lab = &scene.lab;
    let _daemon = lab.daemon();
    scene.expect_fault(&["agent `bot`", "/srv/keys/key"]);
    scene.assert_the_other_agent_works();
    let start = || lab.sandbox().agent("bot").command("true").output();
    start().assert_code(125).assert_stderr_has("/srv/keys/key");

    scene.write_policy(&format!("{BOT}, deny: [paste.example]"));
    lab.egress("reload").output().assert_success().assert_stdout_has("/srv/keys/key");
    scene.write_policy(&BOT.replace("keys/key", "keys/mistyped"));
    lab.egress("reload").output().assert_failure().assert_stderr_has("/srv/keys/mistyped");
    scene.sh(SET_KEY);
    start().assert_success();
}
