//! Real git in a project whose hooks and configuration are protected.

use egress_tests::ALICE;

use super::{PROJECT, inside, lab, outside, real, sandbox};

const REPOSITORY: &str = "git init -qb main; echo 1 >file; git add .; git commit -qm first";
/// What leaves a trace if git runs it outside.
const TRAP: &str = "'touch /tmp/ran; false'";

fn assert_nothing_runs(lab: &egress_tests::Lab) {
    outside(lab, "rm -f /tmp/ran; git status; git commit -q --allow-empty -m outside; test ! -e /tmp/ran");
}

#[test]
fn daily_work_works_and_only_tracking_and_remotes_reach_the_configuration() {
    let lab = lab();
    outside(&lab, &format!("{REPOSITORY}; echo '# mine' >>.git/config; git init -q --bare /tmp/remote.git"));
    let run = inside(sandbox(&lab), &format!(
        "git switch -qc topic; echo 2 >other; git add .; git commit -qm second
        echo 3 >file; git stash -q; git rebase -q --force-rebase main; git stash pop -q; git commit -qam third
        git worktree add -q /tmp/tree -b side; git -C /tmp/tree commit -q --allow-empty -m side
        git remote add origin /tmp/remote.git; git push -qu origin topic; git branch -q --track gone origin/topic; git branch -qD gone
        git remote add hub git@git.example:a/b.git; git remote add evil 'ext::sh -c x'; git gc -q
        git config core.fsmonitor {TRAP}; git config remote.origin.uploadpack x; git config core.fsmonitor"
    ));
    run.assert_stdout_has("touch /tmp/ran")
        .assert_stderr_has("did not get core.fsmonitor, remote.evil.url")
        .assert_never_says("error");
    run.assert_stderr_has("has a change to remote.hub.url").assert_never_says("denied");
    let settings = outside(
        &lab,
        "git config --local --get-regexp '^(branch|remote).*(remote|merge|url|pack)' | sort; git rev-parse --abbrev-ref @{u}",
    );
    let expected = "branch.topic.merge refs/heads/topic\nbranch.topic.remote origin\nremote.hub.url git@git.example:a/b.git\nremote.origin.url /tmp/remote.git\norigin/topic\n";
    assert_eq!(settings, expected);
    assert!(real(".git/config").contains("# mine"));
    assert_eq!(outside(&lab, "git status --porcelain --ignored; git log --format=%s -1 side"), "side\n");
    assert_nothing_runs(&lab);

    inside(sandbox(&lab).options("--write .git/config"), &format!("git config core.fsmonitor {TRAP}"));
    outside(&lab, "git status; test -e /tmp/ran");
}

#[test]
fn a_renamed_remote_keeps_its_settings_and_a_copy_of_the_repository_its_remotes() {
    let lab = lab();
    outside(
        &lab,
        &format!(
            "{REPOSITORY}; git remote add origin https://git.example/a; git config remote.origin.promisor true"
        ),
    );
    inside(sandbox(&lab), "mkdir copy; cp -a .git copy; git remote rename origin upstream")
        .assert_never_says("did not get");
    assert_eq!(
        outside(&lab, "git remote; git config remote.upstream.promisor; git -C copy remote"),
        "upstream\ntrue\norigin\n"
    );
}

#[test]
fn hooks_and_includes_are_protected_wherever_the_configuration_puts_them() {
    let lab = lab();
    outside(&lab, &format!(
        "{REPOSITORY}; git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
        git -c protocol.file.allow=always submodule -q add ../lib deep/er/lib
        mkdir tools; touch shared.cfg; git config include.path ../shared.cfg; git config --add include.path ../later.cfg
        git config --file shared.cfg core.hooksPath tools"
    ));
    let script = format!(
        "for file in shared.cfg tools/pre-commit deep/er/lib/.git .git/modules/deep/er/lib/hooks/post-commit; do
            if echo x >>$file; then exit 1; fi
        done 2>/dev/null
        git -C deep/er/lib config core.fsmonitor {TRAP}; git -C deep/er/lib commit -q --allow-empty -m inside
        git config --file later.cfg core.fsmonitor {TRAP}; echo /tmp >.git/commondir"
    );
    inside(sandbox(&lab), &script)
        .assert_stderr_has("later.cfg.egress-held")
        .assert_stderr_has("commondir.egress-held");
    assert_nothing_runs(&lab);
}

#[test]
fn a_new_repository_stays_and_loses_only_what_would_run() {
    let lab = lab();
    let honest = inside(
        sandbox(&lab),
        &format!(
            "{REPOSITORY}; git clone -q . copy; mkdir -p node_modules/a/.vscode .codex; echo x >node_modules/a/.vscode/x"
        ),
    );
    assert_eq!(honest.stderr, "");
    // Deeper than a start looks, and in a folder that is otherwise passed over.
    let nested = "node_modules/a/b";
    inside(sandbox(&lab), &format!(
        "git init -q {nested}; cd {nested}; git commit -q --allow-empty -m x; git -C ../../.. add {nested} 2>/dev/null
        git config core.fsmonitor {TRAP}; printf '#!/bin/sh\ntouch /tmp/ran' >.git/hooks/post-index-change; chmod +x .git/hooks/*; chmod 500 .git"
    ));
    lab.audit().expect(&format!("event=write decision=deny path={PROJECT}/{nested}/.git/config"));
    assert_nothing_runs(&lab);
    assert_eq!(
        outside(
            &lab,
            &format!("git -C {nested} status -s; git -C {nested} log --format=%s; test ! -e /tmp/ran")
        ),
        "x\n"
    );
}

#[test]
fn a_commit_works_from_a_further_work_tree_a_subfolder_and_a_linked_git_folder() {
    let lab = lab();
    outside(
        &lab,
        &format!(
            "{REPOSITORY}; mkdir src; git worktree add -q ../tree; git clone -q . ../linked; mv ../linked/.git ~/Store; ln -s ~/Store ../linked/.git"
        ),
    );
    for (folder, nesting) in [("tree", false), ("app/src", false), ("app/src", true), ("linked", false)] {
        let sandbox = lab.sandbox().policy(lab.policy(&format!("nesting: {nesting}")));
        let script = "echo $PWD >>new; git add new; git commit -qm new; ! touch \"$(git rev-parse --git-common-dir)/hooks/x\" 2>/dev/null";
        assert_eq!(inside(sandbox.in_folder(&format!("/home/alice/code/{folder}")), script).stderr, "");
    }
}

#[test]
fn a_pointer_that_the_agent_wrote_opens_no_other_repository() {
    let lab = lab();
    outside(
        &lab,
        "git init -q ../other; git -C ../other commit -q --allow-empty -m x; git -C ../other worktree add -q ../tree",
    );
    inside(sandbox(&lab), "echo gitdir: ../other/.git/worktrees/tree >.git").assert_stderr_has("moved aside");
    // As if the machine had lost power before that.
    outside(&lab, "mv .git.egress-held .git");
    inside(sandbox(&lab), "! touch ../other/.git/new 2>/dev/null").assert_stderr_has("does not point back");
}

#[test]
fn a_tracked_protected_file_loses_no_work_to_checkout_or_stash() {
    let lab = lab();
    outside(
        &lab,
        &format!(
            "echo one >.envrc; {REPOSITORY}; git switch -qc other; echo two >.envrc; git commit -qam two"
        ),
    );
    assert_eq!(inside(sandbox(&lab), "git worktree add -q tree").stderr, "");
    outside(&lab, "echo mine >.envrc");
    inside(
        sandbox(&lab),
        "echo work >file; git stash || true; git stash pop || true; git checkout main || true",
    );
    assert_eq!(real(".envrc"), "mine\n");
    assert!(real("file") == "work\n" || outside(&lab, "git show stash:file") == "work\n");
}

#[test]
fn git_works_in_a_sandbox_that_the_agent_starts_itself() {
    let lab = lab();
    outside(&lab, &format!("{REPOSITORY}; git remote add origin https://git.example/a"));
    lab.policy("nesting: true");
    let _daemon = lab.daemon();
    let script = "bwrap --unshare-user --ro-bind / / --bind . $PWD --dev /dev sh -c 'git commit -q --allow-empty -m x && git remote'";
    inside(lab.sandbox_of(ALICE).in_folder(PROJECT), script).assert_stdout("origin\n");
}
