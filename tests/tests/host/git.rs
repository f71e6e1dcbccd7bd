//! `git push` over ssh, with the key held by an ssh agent outside the sandbox.

use std::fs;
use std::net::TcpStream;

use egress_tests::{ALICE, BOB, Lab, Network, wait_until};

const AGENT: &str = "/home/alice/agent.sock";

#[test]
fn git_pushes_over_ssh_when_the_agent_socket_is_listed() {
    let lab = Lab::builder().share_cached("sshd").build();
    let forge = lab.empty_site("forge.example");
    // ssh refuses a drop-in whose owner is neither root nor the user, as root seems in a user namespace.
    lab.write("/etc/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n");
    lab.write("/etc/ssh/ssh_config.d/lab.conf", "StrictHostKeyChecking accept-new\nBatchMode yes\n");
    lab.write(
        "/etc/ssh/sshd_config",
        "HostKey /etc/ssh/key\nAuthorizedKeysFile /home/alice/key.pub\nStrictModes no\n",
    );
    lab.sh("mkdir /run/sshd && ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/key").output().assert_success();
    lab.sh("git init -q --bare ~/repo").user(BOB).output().assert_success();
    let _sshd = lab.internet.command("/srv/sshd/sshd").arg("-De").spawn();
    let _agent = lab.command("ssh-agent").args(["-D", "-a", AGENT]).user(ALICE).spawn();
    wait_until("both listen", || fs::exists(AGENT).unwrap() && TcpStream::connect((forge.v4, 22)).is_ok());
    let prepare =
        "cd && ssh-keygen -q -t ed25519 -N '' -f key && ssh-add -q key && rm key && git init -q work &&
        git -C work -c user.name=lab -c user.email=lab@forge.example commit -q --allow-empty -m first";
    lab.sh(prepare).user(ALICE).env("SSH_AUTH_SOCK", AGENT).output().assert_success();

    let push = |sandbox: egress_tests::Sandbox, branch: &str| {
        let script = format!("git -C /home/alice/work push bob@forge.example:repo HEAD:refs/heads/{branch}");
        let run = sandbox.env("SSH_AUTH_SOCK", AGENT).sh(&script).output();
        assert_eq!(run.status.success(), fs::exists(format!("/home/bob/repo/refs/heads/{branch}")).unwrap());
        run
    };
    push(lab.sandbox().allow("forge.example:22"), "unlisted")
        .assert_failure()
        .assert_stderr_has("Permission denied");
    wait_until("the daemon on demand has left", || lab.daemon_pid().is_none());

    let policy = lab.policy(&format!("allow: ['forge.example:22', {{unix: {AGENT}}}]"));
    let _daemon = lab.daemon();
    for network in Network::BOTH {
        push(lab.sandbox().policy(policy).network(network), &network.to_string()).assert_success();
    }
    push(lab.sandbox_of(ALICE).agent("bot"), "without-sudo").assert_success();
}
