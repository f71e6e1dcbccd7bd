//! The `files` key and its flags.

use std::fs;

use egress_tests::{ALICE, STATE_DIR};

use super::{PROJECT, inside, lab, outside, real, sandbox};

#[test]
fn write_read_and_hide_take_links_missing_paths_and_other_mounts() {
    let lab = lab();
    lab.sh("mkdir /srv/data; mount -t tmpfs -o mode=777 data /srv/data").output().assert_success();
    outside(
        &lab,
        "mkdir -p ~/.kube ~/private ~/Real .vscode; ln -s Real ~/linked; echo secret | tee ~/.kube/{config,cache} ~/private/a .env .envrc .vscode/a; sleep .05",
    );
    let policy = lab.policy("files:\n  write: [~/linked, ~/notes/, /srv/data, /srv/missing, .envrc]\n  read: ~/.kube/config\n  hide: [.env, .later, ~/private, ~/missing]");
    let mut probe = lab.sandbox().policy(policy).in_folder(PROJECT).probe();
    probe
        .expect("sh('echo x | tee ~/linked/a ~/notes/a /srv/data/a .envrc')", "x")
        .expect("sh('cat ~/.kube/config')", "secret");
    probe.expect(
        "sh('cat ~/.kube/cache ~/private/a .env 2>/dev/null; ! touch .vscode/a ~/.kube/config 2>/dev/null')",
        "",
    );
    outside(&lab, "echo newer >new; cp new .later; mv new .env");
    probe.eventually("sh('cat .env .later')", "");
    probe.finish().assert_success().assert_stderr_has("/srv/missing, which does not exist");
    assert_eq!(["/home/alice/Real/a", "/home/alice/notes/a", "/srv/data/a", ".envrc"].map(real), ["x\n"; 4]);
    assert!(!fs::exists("/home/alice/missing").unwrap());
}

#[test]
fn a_link_that_a_sandbox_has_made_opens_nothing_in_a_later_run() {
    let lab = lab();
    outside(&lab, "mkdir ~/.ssh; echo secret >~/.ssh/key");
    inside(sandbox(&lab), "ln -s ~ out; ln -s ~/.ssh docs");
    for folder in [PROJECT, "/tmp"] {
        let later =
            sandbox(&lab).in_folder(folder).options(&format!("--write {PROJECT}/out --read {PROJECT}/docs"));
        inside(later, "echo planted >~/.bashrc; test ! -e ~/.ssh/key")
            .assert_stderr_has("a sandbox could have made the link");
    }
    assert_eq!(real("/home/alice/.bashrc"), "");
}

#[test]
fn write_and_read_of_the_root_lift_all_but_what_is_egresss_own() {
    let lab = lab();
    outside(&lab, "mkdir ~/.ssh; echo secret >~/.ssh/key; touch .envrc");
    let policy = lab.policy("files: {write: [/], read: [/]}");
    let script = format!(
        "echo x | tee ~/.bashrc .envrc .mcp.json /var/tmp/a >/dev/null; cat ~/.ssh/key; ls {STATE_DIR}"
    );
    assert_eq!(
        inside(lab.sandbox().policy(policy).in_folder(PROJECT), &script).assert_stdout("secret\n").stderr,
        ""
    );
    assert_eq!(["/home/alice/.bashrc", ".envrc", ".mcp.json", "/var/tmp/a"].map(real), ["x\n"; 4]);
    inside(sandbox(&lab).options("--write /"), "cat ~/.ssh/key 2>/dev/null || true").assert_stdout("");
}

#[test]
fn the_flags_are_roots_and_a_reload_says_which_sandboxes_keep_their_view() {
    let lab = lab();
    lab.policy("");
    let _daemon = lab.daemon();
    lab.sandbox_of(ALICE)
        .options("--write /srv")
        .command("true")
        .output()
        .assert_code(125)
        .assert_stderr_has("only root");
    lab.sandbox()
        .options("--hide ~bob/x")
        .command("true")
        .output()
        .assert_code(125)
        .assert_stderr_has("is not expanded");
    let _probe = lab.sandbox_of(ALICE).probe();
    lab.policy("files: {hide: [.env]}");
    lab.egress("reload")
        .output()
        .assert_stdout_has("narrows bot: files: hide")
        .assert_stdout_has("keeps its view of the files");
}

#[test]
fn check_diff_and_explain_know_the_key() {
    let lab = lab();
    let old = lab.write("/srv/old.yaml", fs::read(lab.policy("allow: [git.example:22]")).unwrap());
    lab.egress("check --strict").output().assert_success().assert_stdout_has("files: {read: [~/.ssh]}");
    let new = lab.policy("allow: [git.example:22]\nfiles: {read: [~/.ssh], write: [/srv/data]}");
    lab.egress("check").output().assert_stdout_has("files: write /srv/data").assert_never_says("may need");
    lab.egress(&format!("diff {old} {new}"))
        .output()
        .assert_code(1)
        .assert_stdout_has("widens bot: files: read");
    for (policy, path, code, text) in [
        (old, "~/.ssh/key", 1, "hidden, as a credential store; allow it with --read"),
        (new, "~/.ssh/key", 0, "written to the agent's layer"),
        (old, "/srv/data/a", 0, "read-only"),
        (new, "/srv/data/a", 0, "writable"),
        (new, ".envrc", 0, "moved aside"),
        (new, "/var/lib/egress/keys", 1, "egress's own"),
    ] {
        let explain = lab.egress(&format!("explain --policy {policy} file:{path}")).user(ALICE);
        explain
            .with(|command| command.current_dir(PROJECT))
            .output()
            .assert_code(code)
            .assert_stdout_has(text);
    }
}
