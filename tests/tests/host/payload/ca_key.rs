//! Losing the key that the gateway signs with is loud, and stops no more than it has to.

use std::fs;

use egress_tests::{Lab, STATE_DIR};

const RULE: &str = "allow: [{host: api.example, check: payload}]";
const CURL: &str = "sh('curl -so /dev/null -w %{http_code} https://api.example/')";

fn key_file() -> String {
    format!("{STATE_DIR}/ca/key.pem")
}

#[test]
fn a_key_that_is_lost_between_daemons_is_a_fault_that_names_the_sandboxes_and_the_cure() {
    for lose in [|| fs::write(key_file(), ""), || fs::remove_file(key_file())] {
        let lab = Lab::new();
        let _api = lab.site("api.example");
        lab.policy(RULE);
        let daemon = lab.daemon();
        let mut old = lab.sandbox().probe();
        old.expect(CURL, "200");
        let (session, key) =
            (lab.audit().expect("event=start")["session"].clone(), fs::read(key_file()).unwrap());
        daemon.stop();
        lose().unwrap();

        let daemon = lab.daemon();
        let fault = lab.audit().expect("event=fault");
        assert_eq!(fault["file"], key_file());
        let message = fault["message"].as_str().unwrap();
        assert!(
            message.contains(session.as_str().unwrap()) && message.contains("started again"),
            "{message}"
        );
        assert_ne!(old.ask(CURL), "200");
        old.process().wait_for_stderr("the client does not trust the gateway: the gateway has a new key");
        lab.sandbox().probe().expect(CURL, "200");

        daemon.stop();
        fs::write(key_file(), key).unwrap();
        let _daemon = lab.daemon();
        old.eventually(CURL, "200");
    }
}

#[test]
fn a_key_that_is_lost_under_a_daemon_is_written_again() {
    let lab = Lab::new();
    let _api = lab.site("api.example");
    lab.policy(RULE);
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    fs::remove_dir_all(format!("{STATE_DIR}/ca")).unwrap();
    assert_eq!(lab.audit().expect("event=fault")["file"], key_file());
    lab.sandbox().probe().expect(CURL, "200");
    daemon.stop();
    let _daemon = lab.daemon();
    probe.eventually(CURL, "200");
    assert_eq!(lab.audit().matching("event=fault").len(), 1);
}
