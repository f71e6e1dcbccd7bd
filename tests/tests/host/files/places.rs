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
