//! Helpers for tests that follow the manual to the letter.

use egress_tests::{ALICE, Cmd, Lab};

/// The fenced blocks under one heading of a page.
pub(crate) fn blocks<const N: usize>(page: &'static str, heading: &str) -> [&'static str; N] {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let fenced = section.split("```").skip(1).step_by(2);
    Vec::from_iter(fenced.map(|block| block.split_once('\n').unwrap().1)).try_into().unwrap()
}

/// In alice's shell, which finds stand-ins for other programs in `/srv/stand-ins`.
pub(crate) fn typed(lab: &Lab, commands: &str) -> Cmd {
    let script = format!("cd; PATH=/srv/stand-ins:$PATH\n{commands}");
    lab.command("bash").args(["-ec", &script]).user(ALICE)
}

#[test]
fn scan_lists_each_kind_with_its_marks() {
    let kinds = Lab::new().egress("scan --kinds --json").output().json_lines();
    assert!(
        kinds.contains(&serde_json::json!({"kind": "github-token", "marks": ["ghp_"], "checksum": true}))
    );
    assert!(kinds.contains(&serde_json::json!({"kind": "private-key", "marks": [], "checksum": false})));
}
