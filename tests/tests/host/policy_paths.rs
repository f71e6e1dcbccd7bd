//! A change to a user's policy needs root's consent, by whichever path root names the file.

use std::os::unix::fs::{chown, symlink};

use egress_tests::{ALICE, Lab, Output, STATE_DIR};

const OWN: &str = "/home/alice/policy.yaml";

fn write_own(lab: &Lab, host: &str) {
    lab.write(OWN, format!("version: 1\nagents: {{bot: {{allow: [{host}]}}}}"));
    chown(OWN, Some(ALICE.uid), None).unwrap();
}

fn start(lab: &Lab, path: &str) -> Output {
    lab.sandbox().policy(path).command("true").output()
}

#[test]
fn another_spelling_of_the_path_is_no_first_use() {
    let lab = Lab::new();
    lab.write("/home/alice/work/notes", "");
    symlink("/home/alice", "/srv/project").unwrap();
    write_own(&lab, "docs.example");
    start(&lab, OWN).assert_success();

    write_own(&lab, "paste.example");
    let codes =
        ["/home/alice/work/../policy.yaml", "/srv/project/policy.yaml"].map(|path| start(&lab, path).code());
    assert_eq!(codes, [125; 2]);
}

#[test]
fn a_lost_copy_of_the_accepted_policy_is_no_first_use() {
    let lab = Lab::new();
    write_own(&lab, "docs.example");
    start(&lab, OWN).assert_success();

    std::fs::remove_dir_all(format!("{STATE_DIR}/policies")).unwrap();
    write_own(&lab, "paste.example");
    start(&lab, OWN).assert_code(125).assert_stderr_has("--accept");
}
