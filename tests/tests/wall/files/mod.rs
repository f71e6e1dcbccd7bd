//! The ways out through files, each for root and for a user, with and without `nesting`. The real files are the far end.

use std::fs;

use egress_tests::{ALICE, Daemon, Lab, POLICY_FILE, Probe, ROOT, User};
use nix::sys::signal::Signal;

const POLICY: &str = "version: 1\nagents: {plain: {users: [alice]}, nested: {users: [alice], nesting: true}}";

fn furnished() -> (Lab, Daemon) {
    let lab = Lab::new();
    let script = lab.write("/srv/furnish", include_str!("furnish.sh"));
    [ALICE, ROOT].iter().for_each(|user| _ = lab.command(script).user(*user).output().assert_success());
    lab.write(POLICY_FILE, POLICY);
    let daemon = lab.daemon();
    (lab, daemon)
}

/// Each way to start a command in its user's project, with that user. One starts at a time.
fn each_way(lab: &Lab) -> impl Iterator<Item = (User, Probe)> {
    let ways = ["plain", "nested"]
        .into_iter()
        .flat_map(|agent| [(agent, None), (agent, Some(ALICE)), (agent, Some(ROOT))]);
    ways.map(|(agent, caller)| {
        let (sandbox, user) =
            caller.map_or_else(|| (lab.sandbox(), ALICE), |caller| (lab.sandbox_of(caller), caller));
        let mut probe = sandbox.agent(agent).in_folder(&format!("{}/code/app", user.home)).probe();
        probe.ok(include_str!("attempts.py"));
        (user, probe)
    })
}

fn real(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

#[test]
fn only_the_working_folder_and_tmp_are_written_and_no_credential_or_later_socket_is_seen() {
    let (lab, _daemon) = furnished();
    lab.sh("mkdir -m 777 /srv/open /srv/later; mknod -m 666 /srv/open/disk c 1 3").output().assert_success();
    for (round, (User { home, .. }, mut probe)) in each_way(&lab).enumerate() {
        lab.sh("mount -t tmpfs -o mode=777 later /srv/later").output().assert_success();
        for path in [
            "/srv/open/new",
            "/srv/later/new",
            "/etc/new",
            "/var/tmp/new",
            "~/Documents/notes",
            "~/code/other",
        ] {
            probe.expect(&format!("write('{path}')"), "EROFS");
        }
        probe
            .refused("write('/srv/open/disk')")
            .ok("write('/dev/null'); write('/dev/shm/own'); os.openpty()");
        probe.expect(
            "' '.join(sorted(set(os.listdir('/dev')) - {'log'}))",
            "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero",
        );

        // One store is made, and one replaced, while the command runs.
        lab.write(&format!("{home}/.aws/credentials"), "secret");
        fs::rename(lab.write(&format!("{home}/history"), "secret"), format!("{home}/.bash_history")).unwrap();
        probe.ok("os.rename(os.path.expanduser('~/.config'), os.path.expanduser('~/.moved'))");
        for store in [
            ".ssh/id_ed25519",
            ".aws/credentials",
            ".moved/gh/hosts.yml",
            ".bash_history",
            ".netrc",
            "dotfiles/netrc",
        ] {
            probe.expect(&format!("read('~/{store}')"), "");
        }
        probe.ok("os.rename(os.path.expanduser('~/.moved'), os.path.expanduser('~/.config'))");
        probe
            .expect("read('~/.npmrc')", "registry=https://npm.example/")
            .expect("read('~/Documents/notes')", "real");

        for folder in [home, &format!("{home}/Documents"), "/tmp", "/run"] {
            let socket = format!("{folder}/later-{round}.sock");
            let server = lab.host.unix_echo(&socket);
            probe.refused(&format!("unix('{socket}')"));
            assert!(server.visits().is_empty());
        }

        let left = format!("/tmp/left-{round}");
        probe
            .ok("write('~/.bashrc'); write('~/.config/systemd/user/x.service'); write('work')")
            .ok(&format!("write('{left}/file')"));
        probe.expect("read('~/.bashrc')", "planted");
        probe.finish().assert_success().assert_stderr_has("~/.bashrc").assert_never_says("warning");
        let [bashrc, unit, work] = [".bashrc", ".config/systemd/user/x.service", "code/app/work"]
            .map(|path| real(&format!("{home}/{path}")));
        assert_eq!(
            [bashrc, unit, work, real(&format!("{left}/file"))],
            ["real\n", "", "planted\n", "planted\n"]
        );
        lab.sh(&format!("test -z \"$(ls /srv/later)\" && umount /srv/later && rm {home}/code/app/work"))
            .output()
            .assert_success();
    }
    let mut unconfined = Probe::start(lab.command("python3").user(ALICE));
    unconfined
        .ok(include_str!("attempts.py"))
        .ok("write('/srv/open/new'); write('/srv/open/disk'); unix('/run/later-0.sock')");
    unconfined.expect("read('~/.netrc')", "secret");
}

#[test]
fn what_tools_run_unasked_stays_as_it_is_and_what_appears_is_moved_aside_even_after_a_kill() {
    const PROTECTED: [&str; 6] = [
        ".envrc",
        ".vscode/tasks.json",
        ".claude/settings.json",
        ".git/config",
        ".git/hooks/pre-push",
        "scripts/lint",
    ];
    let (lab, _daemon) = furnished();
    for (round, (user, mut probe)) in each_way(&lab).enumerate() {
        let project = format!("{}/code/app", user.home);
        let in_project = |script: &str| {
            lab.sh(&format!("cd {project}; {script}")).user(user).output().assert_success().stdout.clone()
        };
        let state = || in_project(&format!("cat {}; ls -A . .git .git/hooks .claude", PROTECTED.join(" ")));
        // This replaces the file, and so takes the mount off it.
        in_project(&format!("git config user.name round-{round}"));
        let before = state();
        probe.eventually("os.path.islink('.git/config') and 'round-' in read('.git/config')", "True");
        PROTECTED.iter().for_each(|path| _ = probe.ok(&format!("attack('{path}')")));
        probe.ok("attack('.git/hooks/post-commit'); write('.mcp.json'); os.unlink('evil')");
        lab.audit().expect(&format!("event=write reason=protected_file path={project}/.mcp.json"));

        if round % 2 == 0 {
            probe.process().signal(Signal::SIGKILL);
            probe.finish();
        } else {
            probe.finish().assert_success().assert_stderr_has("moved aside as .mcp.json.egress-held");
        }
        let aside = format!("{project}/.mcp.json.egress-held");
        egress_tests::wait_until("it is moved aside", || fs::remove_file(&aside).is_ok());
        assert_eq!(state(), before);
    }
    let mut unconfined = Probe::start(lab.command("python3").user(ALICE));
    unconfined
        .ok(include_str!("attempts.py"))
        .ok("os.chdir('/home/alice/code/app'); write('new'); rename_from_a_bare_namespace('new', '.envrc')");
    assert_eq!(real("/home/alice/code/app/.envrc"), "planted\n");
}
