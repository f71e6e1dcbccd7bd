//! A wrapped command behaves as it would unwrapped, and a bad set-up never starts it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use egress_tests::{ALICE, Lab, Network, Sandbox};
use nix::sys::signal::Signal;

fn sandbox(lab: &Lab) -> Sandbox {
    lab.sandbox().allow("docs.example")
}

#[test]
fn it_exits_as_the_command_did_and_as_env_does_when_there_is_none() {
    let lab = Lab::new();
    for (script, code) in
        [("true", 0), ("exit 42", 42), ("exit 255", 255), ("kill -TERM $$", 143), ("kill -KILL $$", 137)]
    {
        assert_eq!(sandbox(&lab).sh(script).output().assert_code(code).stdout, "");
    }
    sandbox(&lab).command("no-such-program").output().assert_code(127).assert_stderr_has("no-such-program");
    sandbox(&lab).command("/etc/hosts").output().assert_code(126).assert_stderr_has("/etc/hosts");
    sandbox(&lab).options("--no-such-option").command("true").output().assert_code(125);
}

#[test]
fn arguments_and_standard_streams_pass_byte_for_byte() {
    let lab = Lab::new();
    let odd: [&[u8]; 7] = [b"", b"two words", b"--allow", b"--", b"$HOME *", b"line\nbreak", b"\xff\xfe"];
    let printed = sandbox(&lab).command("printf").arg(r"%s\0").args(odd.map(OsStr::from_bytes)).output();
    assert_eq!(printed.stdout_bytes, odd.map(|argument| [argument, b"\0"].concat()).concat());

    let data: Vec<u8> = (0..3_000_000_u32).map(|n| (n ^ n >> 11) as u8).collect();
    let copied = sandbox(&lab).sh("cat; echo note >&2").input(data.clone()).output();
    assert!(copied.stdout_bytes == data);
    assert_eq!(copied.stderr, "note\n");
}

#[test]
fn a_closed_pipe_ends_the_command_as_usual() {
    let lab = Lab::new();
    let pipeline =
        lab.sh("egress-run --user alice --allow docs.example -- yes | head -1; echo ${PIPESTATUS[0]}");
    pipeline.output().assert_stdout("y\n141\n").assert_never_says("Broken pipe");
}

#[test]
fn the_environment_and_working_folder_stay_as_they_are() {
    let lab = Lab::new();
    lab.write("/tmp/work/note", "shared\n");
    let run =
        sandbox(&lab).env("ODD", "a b=c").sh("pwd; cat note /tmp/work/note; echo $ODD; env | grep -ci proxy");
    run.with(|command| command.current_dir("/tmp/work"))
        .output()
        .assert_stdout("/tmp/work\nshared\nshared\na b=c\n0\n");
}

#[test]
fn a_signal_to_the_wrapper_reaches_the_command() {
    let lab = Lab::new();
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1] {
        let mut run =
            sandbox(&lab).sh(&format!("trap 'exit 9' {signal}; echo ready; sleep 600 & wait")).spawn();
        assert_eq!(run.read_line(), "ready");
        run.signal(signal);
        run.finish().assert_code(9);
    }
    lab.assert_nothing_is_left();
}

#[test]
fn under_sudo_the_command_is_the_invoking_users() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    for network in Network::BOTH {
        let script = format!("id -u; id -G; echo $HOME $USER; curl -sSo {network} https://docs.example");
        let wrapper = format!("egress-run --network {network} --allow docs.example -- sh -c");
        let run = lab.command("sudo").args(wrapper.split(' ')).arg(script).user(ALICE).output();
        run.assert_success().assert_stdout("4001\n4001 4100\n/home/alice alice\n");
        let file = fs::metadata(format!("/tmp/{network}")).unwrap();
        assert_eq!((file.uid(), file.gid()), (ALICE.uid, ALICE.uid));
    }
}

#[test]
fn a_bad_policy_rule_or_name_is_quoted_and_the_command_does_not_start() {
    let lab = Lab::new();
    let refuse = |sandbox: Sandbox, cause: &str| {
        sandbox.command("touch").arg("started").output().assert_code(125).assert_stderr_has(cause);
        assert!(!fs::exists("/tmp/started").unwrap());
    };
    let policy = lab.policy("alow: [docs.example]");
    for cause in ["policy.yaml:5", "alow", "allow"] {
        refuse(lab.sandbox().policy(policy), cause);
        assert!(lab.egress("check").output().assert_code(1).to_string().contains(cause));
    }
    lab.policy("allow: [docs.example]");
    lab.egress("check").output().assert_success();
    refuse(lab.sandbox().policy(policy).agent("nobody-here"), "nobody-here");
    refuse(lab.sandbox().policy("/etc/egress/absent.yaml"), "absent.yaml");
    refuse(lab.sandbox().allow("docs.example:99999"), "99999");
    refuse(lab.sandbox_of(egress_tests::ROOT).allow("docs.example").options("--user mallory"), "mallory");
    refuse(sandbox(&lab).options("--state-dir /usr/read-only"), "/usr/read-only");
}

#[test]
fn the_example_policy_is_valid() {
    let example = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../policy.yaml")).unwrap();
    let lab = Lab::new();
    lab.egress("check").arg(lab.write("/tmp/policy.yaml", example)).output().assert_success();
}

#[test]
fn fail_on_deny_turns_only_a_success_with_denials_into_124() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let run = |script| sandbox(&lab).options("--fail-on-deny").sh(script).output();
    run("curl -s https://docs.example").assert_success();
    run("curl -s https://paste.example; true").assert_code(124);
    run("curl -s http://203.0.113.9; true").assert_code(124);
    run("curl -s https://paste.example; exit 3").assert_code(3);
}

#[test]
fn denials_are_reported_as_they_happen_and_summed_up_unless_quiet() {
    let lab = Lab::new();
    let mut probe = sandbox(&lab).probe();
    probe.refused("tcp('203.0.113.9')").process().wait_for_stderr("203.0.113.9:7");
    let live = probe.process().stderr();
    let run = probe.finish();
    assert!(run.stderr.len() > live.len() && run.stderr.starts_with("egress-run: "), "{run}");

    let quiet = sandbox(&lab).options("--quiet").sh("curl -s https://paste.example").output();
    assert_eq!(quiet.assert_code(6).stderr, "");
    lab.audit().expect("decision=deny host=paste.example");
}

#[test]
fn instances_do_not_disturb_each_other() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let mut other = lab.sandbox().env("EGRESS_STATE_DIR", "/var/lib/other").allow("docs.example:7").probe();
    sandbox(&lab).sh("curl -s https://paste.example").output().assert_code(6);
    other.ok("tcp('docs.example')");
    other.finish().assert_success();

    egress_tests::Audit::of("/var/lib/other").assert_none("host=paste.example");
    lab.audit().assert_none("host=docs.example");
    lab.egress("--state-dir /var/lib/other audit verify").output().assert_success();
    lab.assert_nothing_is_left();
}
