//! The layer on the home folder, and `egress files`.

use std::fs;

use egress_tests::{ALICE, BOB, Lab, Output, POLICY_FILE, STATE_DIR};

use super::{PROJECT, furnish, inside, lab, outside, real, sandbox};

fn files(lab: &Lab, arguments: &str) -> Output {
    lab.egress(&format!("files {arguments}")).user(ALICE).output()
}

#[test]
fn it_lasts_is_shared_by_parallel_sandboxes_over_a_restart_and_is_one_agents() {
    let lab = lab();
    lab.write(POLICY_FILE, "version: 1\nagents: {bot: {users: [alice]}, other: {}}");
    let (daemon, bot) = (lab.daemon(), || lab.sandbox_of(ALICE).agent("bot"));
    let mut first = bot().probe();
    first.expect("sh('cat ~/.token 2>/dev/null')", "exit 1");
    daemon.stop().assert_success();
    let _daemon = lab.daemon();
    inside(lab.sandbox().agent("bot"), "echo one >~/.token.new; mv ~/.token.new ~/.token; mkdir ~/.tools");
    first.expect("sh('cat ~/.token')", "one");
    lab.upgrade();
    inside(bot(), "echo two >~/.token");
    first.expect("sh('cat ~/.token')", "two").ok("assert sh('cat ~/.later 2>/dev/null')");
    first.finish().assert_success();

    // A real file that a run had missed shows in the next, also in a folder that the agent made first.
    outside(&lab, "echo real >~/.later; mkdir ~/.tools; echo tool >~/.tools/new");
    inside(bot(), "cat ~/.token ~/.later ~/.tools/new").assert_stdout("two\nreal\ntool\n");
    inside(lab.sandbox().agent("other"), "test ! -e ~/.token");
    assert_eq!(real("/home/alice/.token"), "");
}

#[test]
fn its_user_lists_compares_applies_and_resets_it_with_no_daemon() {
    let lab = lab();
    outside(
        &lab,
        "cd; echo real | tee .bashrc .profile .gone; mkdir -p .old/sub .redone .ssh; touch .old/sub/a .redone/b .ssh/key",
    );
    let script = "cd; echo $'new\\e[2J' >>.bashrc; echo mine >.profile; rm .gone; mv .old .new; rm -r .redone; mkdir -p .redone out .cache .ssh
        echo note | tee out/note .cache/entry .ssh/key $'odd\\nname' >/dev/null";
    let run = inside(sandbox(&lab), script);
    run.assert_stderr_has("held in the layer of default")
        .assert_stderr_has("~/.bashrc")
        .assert_never_says(".cache");
    assert_eq!((run.stderr.lines().count(), inside(sandbox(&lab), "true").stderr), (1, String::new()));

    outside(&lab, "sleep .05; echo edited >~/.profile");
    let listed = files(&lab, "ls --json").json_lines();
    let listed = Vec::from_iter(listed.iter().map(|item| {
        format!("{} {}", item["change"], item["path"]).replace(['"'], "").replace("/home/alice/", "")
    }));
    let expected = [
        "changed .bashrc",
        "removed .gone",
        "moved .new",
        "removed .old",
        "changed .profile",
        "removed .redone/b",
        "changed .ssh/key",
        r"added odd\nname",
        "added out/note",
    ];
    assert_eq!(listed, expected);
    files(&lab, "ls --all")
        .assert_stdout_has(".cache/entry")
        .assert_stdout_has(".profile (the real one has changed since");
    files(&lab, "diff ~/.bashrc").assert_code(1).assert_stdout_has(" real\n+new").assert_never_says("\x1b");
    lab.egress("files ls").user(BOB).output().assert_never_says("bashrc");
    lab.egress("files ls --user alice").user(BOB).output().assert_code(2);
    lab.sh(&format!("ls {STATE_DIR}/layers/{}", ALICE.uid)).user(BOB).output().assert_failure();

    files(&lab, "apply ~/.profile").assert_code(2).assert_stderr_has("--force");
    files(&lab, "apply ~/.ssh").assert_code(2).assert_stderr_has("credentials");
    files(&lab, "apply ~/.missing").assert_code(1);
    files(&lab, "reset ~/.profile").assert_success();
    lab.egress("files apply /home/alice").output().assert_success().assert_stdout_has("out/note");
    let after = outside(
        &lab,
        "cd; stat -c %U out/note; find .new .redone .ssh -type f -size 0; cat .profile; ls -d .gone .old .cache 2>/dev/null || true",
    );
    assert_eq!(after, "alice\n.new/sub/a\n.ssh/key\nedited\n");
    outside(&lab, "echo again >~/.bashrc");
    inside(sandbox(&lab), "cd; cat .bashrc .profile out/note .new/sub/a")
        .assert_stdout("again\nedited\nnote\n");

    let probe = sandbox(&lab).probe();
    files(&lab, "reset").assert_code(2).assert_stderr_has("is using the layer");
    probe.finish().assert_success();
    files(&lab, "reset").assert_success();
    files(&lab, "diff --all").assert_success();
    inside(sandbox(&lab), "test ! -e ~/.cache/entry");
}

#[test]
fn apply_loses_neither_a_renamed_folder_nor_an_edit_of_the_persons() {
    let lab = lab();
    outside(
        &lab,
        "cd; mkdir -p .config/{editor,live} .gone/sub; echo old | tee .config/{editor,live}/init .bashrc",
    );
    inside(
        sandbox(&lab),
        "cd; rm -r .gone; echo one >>.bashrc; cd .config; mv editor editor.bak; mkdir editor; echo new >editor/init",
    );
    outside(&lab, "cd; sleep .05; touch .gone/sub/new; echo mine >>.bashrc");
    let mut running = sandbox(&lab).probe();
    running.expect("sh('cd; echo two >>.bashrc; mv .config/live .config/moved')", "");
    files(&lab, "apply ~/.config/live").assert_code(2).assert_stderr_has("is using the layer");
    running.finish().assert_success();

    for (path, cause) in [
        (".config/editor", "has renamed"),
        (".config/live", "has renamed"),
        (".gone", "--force"),
        (".bashrc", "--force"),
    ] {
        files(&lab, &format!("apply ~/{path}")).assert_code(2).assert_stderr_has(cause);
    }
    files(&lab, "apply ~/.config").assert_success();
    let script = "cd ~/.config; grep -r . | sort";
    assert_eq!(outside(&lab, script), "editor.bak/init:old\neditor/init:new\nmoved/init:old\n");
    inside(sandbox(&lab), script).assert_stdout(&outside(&lab, script));
    inside(sandbox(&lab).options("--hide ~/.bashrc"), "cat ~/.bashrc").assert_stdout("");
}

#[test]
fn a_link_in_the_layer_sends_neither_a_later_run_nor_apply_elsewhere() {
    let lab = lab();
    outside(&lab, "mkdir ~/.ssh ~/.real; ln -s .real ~/.linked; echo secret >~/.ssh/key");
    inside(sandbox(&lab), "cd; ln -s .ssh Later; rm .linked; mkdir .linked; echo planted >.linked/file");
    outside(&lab, "mkdir -p ~/Later/app");
    inside(
        sandbox(&lab).in_folder("/home/alice/Later/app"),
        "touch made; test ! -e ~/.ssh/key -a ! -e ~/.ssh/app",
    );
    lab.egress("files apply /home/alice/.linked/file").output();
    assert_eq!(outside(&lab, "cd; find Later .real -type f"), "Later/app/made\n");
}

#[test]
fn it_cannot_fill_the_logs_disk() {
    for filler in ["cat /dev/zero >~/.cache/big", "fallocate -l 58M ~/.cache/big"] {
        let lab = furnish(Lab::new());
        let _docs = lab.site("docs.example");
        lab.sh(&format!("mkdir {STATE_DIR}; mount -t tmpfs -o size=64M,mode=755 small {STATE_DIR}"))
            .output()
            .assert_success();
        let run =
            sandbox(&lab).sh(&format!("mkdir ~/.cache; echo kept >~/.token; {filler}; sleep 60")).output();
        run.assert_failure().assert_stderr_has("egress files reset");
        let room = nix::sys::statvfs::statvfs(STATE_DIR).unwrap();
        assert!(room.blocks_available() > room.blocks() / 8);
        inside(sandbox(&lab), "cat ~/.token; curl -sS https://docs.example")
            .assert_stdout("kept\nhello from docs.example\n");
        lab.audit().expect("event=fault agent=default");
        lab.assert_log_verifies();
    }
}

#[test]
fn a_state_folder_that_can_hold_no_layer_gets_one_in_memory_and_a_warning() {
    let lab = lab();
    let options = "lowerdir=/srv/l,upperdir=/srv/u,workdir=/srv/w";
    lab.sh(&format!("mkdir /srv/{{l,u,w}} {STATE_DIR}; mount -t overlay -o {options} state {STATE_DIR}"))
        .output()
        .assert_success();
    inside(sandbox(&lab), "echo x >~/.bashrc; touch made").assert_stderr_has("is gone when it ends");
    assert!(!fs::exists("/home/alice/.bashrc").unwrap() && fs::exists(format!("{PROJECT}/made")).unwrap());
}
