//! What presets show of the credential stores, and what the start says of the rest.

use egress_tests::Lab;

use super::{inside, lab, outside, real, sandbox};

const SHOW: &str = "cd; grep -ls secret .config/gh/hosts.yml .claude.json .claude/.credentials.json .codex/auth.json .ssh/key | xargs";

fn signed_in() -> Lab {
    let lab = lab();
    outside(
        &lab,
        "cd; mkdir -p .config/gh .claude .codex .ssh; echo secret | tee .config/gh/hosts.yml .claude.json .claude/.credentials.json .ssh/key",
    );
    outside(&lab, r#"echo '{"OPENAI_API_KEY": "secret", "tokens": null}' >~/.codex/auth.json"#);
    lab
}

#[test]
fn a_preset_shows_its_clients_key_and_never_a_log_in_that_rotates() {
    let lab = signed_in();
    inside(sandbox(&lab), SHOW).assert_stdout("\n");
    inside(sandbox(&lab).allow("preset:github preset:codex"), SHOW)
        .assert_stdout(".config/gh/hosts.yml .codex/auth.json\n")
        .assert_never_says("sign in");
    outside(&lab, r#"echo '{"tokens": {"refresh_token": "secret"}}' >~/.codex/auth.json"#);
    inside(sandbox(&lab).allow("preset:codex"), SHOW)
        .assert_stdout("\n")
        .assert_stderr_has("your log-in for `codex` stays hidden");

    let claude = || sandbox(&lab).allow("preset:claude-code");
    let sign_in = format!("{SHOW}; echo own >.claude/new; mv .claude/new .claude/.credentials.json");
    inside(claude(), &sign_in).assert_stdout(".claude.json\n").assert_stderr_has("sign in once");
    assert_eq!(inside(claude(), "cat ~/.claude/.credentials.json").assert_stdout("own\n").stderr, "");
    assert_eq!(real("/home/alice/.claude/.credentials.json"), "secret\n");
    lab.egress("presets")
        .output()
        .assert_stdout_has("shows ~/.config/gh")
        .assert_stdout_has(".password-store");
}

#[test]
fn sandboxes_that_share_a_layer_each_see_only_their_own_stores() {
    let lab = signed_in();
    for (first, second, seen) in
        [("preset:github", "", "\n"), ("", "preset:github", ".config/gh/hosts.yml\n")]
    {
        let running = sandbox(&lab).allow(first).probe();
        inside(sandbox(&lab).allow(second), SHOW).assert_stdout(seen);
        running.finish().assert_success();
    }
    inside(sandbox(&lab), SHOW).assert_stdout("\n");
}

#[test]
fn a_rule_for_ssh_gets_the_line_that_shows_its_store() {
    let lab = signed_in();
    inside(sandbox(&lab).allow("git.example:22"), SHOW)
        .assert_stdout("\n")
        .assert_stderr_has("add: files: {read: [~/.ssh]}");
    let policy = lab.policy("allow: [git.example:22]\nfiles: {read: [~/.ssh]}");
    assert_eq!(inside(lab.sandbox().policy(policy), SHOW).assert_stdout(".ssh/key\n").stderr, "");
    sandbox(&lab)
        .in_folder("/home/alice/.ssh")
        .command("true")
        .output()
        .assert_code(125)
        .assert_stderr_has("--read /home/alice/.ssh");
}

#[test]
fn a_store_is_hidden_by_every_path_that_leads_to_it() {
    let lab = signed_in();
    lab.sh("mkdir /srv/home; mount --bind /home /srv/home").output().assert_success();
    outside(
        &lab,
        "cd; mkdir -p dotfiles/keys; ln -s ../dotfiles/keys .ssh/keys; cp -r .ssh .ssh.old; echo secret | tee dotfiles/keys/a /tmp/kube .claude.json.backup.1",
    );
    let search = "grep -rls '^secret' ~ /srv/home /tmp || true";
    inside(sandbox(&lab).env("KUBECONFIG", "/tmp/kube"), search).assert_stdout("");
}
