//! A state disk that takes no write and gives no error: a file system that is frozen.

use egress_tests::{Lab, STATE_DIR};

use crate::payload::streams::events;

/// Thaws the disk when it is dropped, as nothing that waits on it could be killed.
struct Hung<'a>(&'a Lab);

impl<'a> Hung<'a> {
    fn disk(lab: &'a Lab) -> Self {
        lab.command("fsfreeze").args(["--freeze", STATE_DIR]).output().assert_success();
        Self(lab)
    }
}

impl Drop for Hung<'_> {
    fn drop(&mut self) {
        self.0.command("fsfreeze").args(["--unfreeze", STATE_DIR]).output();
    }
}

#[test]
fn a_hung_disk_stalls_no_stream_and_no_freeze_and_loses_no_record() {
    let lab = Lab::new();
    let (docs, events) = (lab.site("docs.example"), events(&lab));
    let mount = format!(
        "truncate -s 64M /srv/disk; mkfs.ext4 -q /srv/disk; mkdir {STATE_DIR}; mount -o loop /srv/disk {STATE_DIR}"
    );
    lab.sh(&format!("set -e; {mount}")).output().assert_success();
    lab.policy("allow: [docs.example:7, {host: api.example, check: payload}]");
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    // Before version 8, curl takes a reset HTTP/2 stream for a whole one.
    let mut stream = lab.sandbox().sh("curl -sSN --http1.1 https://api.example/").spawn();
    events.send("data: before").unwrap();
    assert_eq!(stream.read_line(), "data: before");

    let hung = Hung::disk(&lab);
    probe.ok("flow = dial('docs.example', 7); ping(flow)");
    // More flows than the daemon has workers, for longer than its saves and seals are apart.
    for _ in 0..30 {
        probe
            .ok("import time; time.sleep(.05); tcp('docs.example'); ping(flow)")
            .refused("tcp('paste.example')");
        events.send("data: meanwhile").unwrap();
        assert_eq!(stream.read_line(), "data: meanwhile");
    }
    lab.egress("upgrade").output().assert_code(1).assert_stderr_has("does not answer");
    lab.egress("freeze bot")
        .output()
        .assert_success()
        .assert_stdout_has("bot is frozen")
        .assert_stdout_has("not saved yet");
    lab.egress("status").output().assert_stdout_has("bot: frozen");
    lab.audit().assert_none("event=freeze");

    drop(hung);
    lab.audit().expect("event=freeze agent=bot");
    assert_eq!(lab.audit().matching("event=connect decision=allow").len(), docs.server.visits().len());
    lab.egress("thaw bot").output().assert_success();
    probe.refused("ping(flow)");
    stream.finish().assert_failure();
    probe.finish().assert_success();
    daemon.stop().assert_success();
    lab.assert_log_verifies();
}
