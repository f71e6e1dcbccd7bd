//! Which folders are written by default, in homes and on machines of several shapes.

use egress_tests::{ALICE, ROOT};

use super::{PROJECT, inside, lab, outside, real, sandbox};

#[test]
fn the_systems_folders_and_home_are_not_written_for_being_the_working_folder() {
    let lab = lab();
    lab.sh("mkdir -p /etc/app /srv/app /var/lib/app /run/app").output().assert_success();
    let writes = |folder: &str| {
        lab.sandbox_of(ROOT).allow("docs.example").in_folder(folder).sh("touch made").output();
        std::path::Path::new(folder).join("made").exists()
    };
    assert_eq!(["/etc", "/etc/app", "/srv", "/var/lib", "/run", "/home", "/root"].map(writes), [false; 7]);
    assert_eq!(["/srv/app", "/var/lib/app", "/run/app", "/tmp"].map(writes), [true; 4]);
}

#[test]
fn the_folders_that_systemd_names_are_written_even_if_one_is_home() {
    let lab = lab();
    lab.sh("install -d -o alice /var/lib/a /var/log/b /run/c").output().assert_success();
    let unit = sandbox(&lab)
        .env("STATE_DIRECTORY", "/var/lib/a:/home/alice")
        .env("LOGS_DIRECTORY", "/var/log/b")
        .env("RUNTIME_DIRECTORY", "/run/c");
    inside(unit, "echo x | tee /var/lib/a/f /var/log/b/f /run/c/f ~/f");
    assert_eq!(["/var/lib/a/f", "/var/log/b/f", "/run/c/f", "/home/alice/f"].map(real), ["x\n"; 4]);
}

#[test]
fn linked_dotfiles_and_mounts_in_home_work_and_stay_as_they_are() {
    let lab = lab();
    let mounts = "install -d -o alice /srv/cache; cd /home/alice; mkdir .local Media
        for at in .local Media; do mount -t tmpfs -o uid=4001,mode=755 own $at; echo real >$at/file; done";
    lab.sh(mounts).output().assert_success();
    outside(&lab, "cd; mkdir -p dotfiles/config/gh .local/share/keyrings; ln -s dotfiles/config .config; ln -s /srv/cache .cache; ln -s nowhere .dangling
        echo real >dotfiles/bashrc; ln -s dotfiles/bashrc .bashrc; ln -s /dev/null .bash_history; echo secret | tee .config/gh/hosts.yml .local/share/keyrings/k");
    lab.policy("");
    let _daemon = lab.daemon();
    for sandbox in [lab.sandbox(), lab.sandbox_of(ALICE)] {
        let script = "cd; cat .bashrc .local/file Media/file; echo x | tee .config/new .cache/new .local/new .bash_history >/dev/null
            if grep -rs secret . || touch Media/new 2>/dev/null; then exit 1; fi";
        inside(sandbox, script)
            .assert_stdout("real\nreal\nreal\n")
            .assert_never_says("warning")
            .assert_never_says("cache");
    }
    assert_eq!(outside(&lab, "find ~ /srv/cache -name new"), "");
    lab.egress("files ls --all")
        .output()
        .assert_stdout_has("/srv/cache/new")
        .assert_stdout_has("dotfiles/config/new");
}

#[test]
fn tmp_is_the_callers_afterwards_under_every_guard() {
    let lab = lab();
    for policy in ["nesting: false", "nesting: true"] {
        outside(
            &lab,
            "cd /tmp; rm -rf work; mkdir -p work/{again,kept}; cd work; echo old | tee edited gone again/old kept/old; sleep .05",
        );
        let script = "cd /tmp/work; echo new >>edited; rm -r gone again; mkdir again empty; touch again/new kept/new; ln -s edited link";
        assert_eq!(inside(lab.sandbox().policy(lab.policy(policy)).in_folder(PROJECT), script).stderr, "");
        let after = outside(&lab, "cd /tmp/work; find . -mindepth 1 -user alice | sort | xargs; cat link");
        assert_eq!(
            after,
            "./again ./again/new ./edited ./empty ./kept ./kept/new ./kept/old ./link\nold\nnew\n"
        );
    }
}

#[test]
fn writing_tmp_back_destroys_nothing_that_has_changed_meanwhile() {
    let lab = lab();
    outside(
        &lab,
        "mkdir -p /tmp/work/{gone,closed}; cd /tmp/work; echo old | tee log moved; chmod 555 closed; sleep .05",
    );
    let mut probe = lab.sandbox().policy(lab.policy("nesting: true")).in_folder(PROJECT).probe();
    probe.expect("sh('cd /tmp/work; rm -r gone; echo inside | tee -a log x >/dev/null; chmod u+w closed; mv moved closed')", "");
    outside(&lab, "cd /tmp/work; mkdir x; echo outside | tee -a log x/file gone/file");
    probe
        .finish()
        .assert_success()
        .assert_stderr_has("under another name")
        .assert_stderr_has("left in the real folder: /tmp/work/gone");
    let after = outside(
        &lab,
        r"cd /tmp/work; grep -r side | sed 's/\.[0-9]*\.egress//' | sort | xargs; cat closed/moved; test ! -e moved",
    );
    assert_eq!(after, "gone/file:outside log-held:inside log:outside x-held:inside x/file:outside\nold\n");
}

#[test]
fn a_file_that_is_given_for_reading_cannot_be_written_and_is_read_on_from_where_the_command_stopped() {
    let lab = lab();
    outside(&lab, "seq 3 >~/.bashrc");
    lab.policy("");
    let _daemon = lab.daemon();
    let script = "{ read -r; egress-run -- bash -c 'read -r line; echo $line; echo planted >>/dev/stdin || true'; cat; } <~/.bashrc";
    assert_eq!(outside(&lab, script), "2\n3\n");
    assert_eq!(real("/home/alice/.bashrc"), "1\n2\n3\n");
}

#[test]
fn a_protected_file_is_so_however_deep_and_whatever_lies_beside_it() {
    let lab = lab();
    outside(
        &lab,
        "mkdir -p pkg/{1..400}/src .vscode/sub; cd pkg/400/src; touch .envrc CMakeCache.txt; git init -q; cd -; touch task; ln -s ../../task .vscode/sub/task",
    );
    let script = "for file in task pkg/400/src/{.envrc,.git/hooks/pre-commit}; do if echo x >>$file; then exit 1; fi; done 2>/dev/null
        touch pkg/399/CACHEDIR.TAG; echo x >pkg/399/src/.envrc";
    inside(sandbox(&lab), script).assert_stderr_has("pkg/399/src/.envrc would run outside");
}

#[test]
fn why_gives_the_cause_of_a_failed_write_and_a_flag_that_works() {
    let lab = lab();
    outside(&lab, "mkdir ~/Documents");
    let run =
        inside(sandbox(&lab), "touch ~/Documents/a || egress why; egress why ~/Documents || egress why new");
    run.assert_stderr_has("egress why PATH").assert_stdout_has("new is writable");
    run.assert_stdout_has("/home/alice/Documents is read-only")
        .assert_stdout_has("--write /home/alice/Documents,");
    inside(sandbox(&lab).options("--write /home/alice/Documents"), "echo x >~/Documents/a");
    assert_eq!(real("/home/alice/Documents/a"), "x\n");
}
