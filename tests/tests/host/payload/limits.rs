//! Requests that would take the gateway's memory or time get a refusal, and a neighbour goes on working.

use egress_tests::Lab;

use super::{expect, gzip};

const RULES: &str = "allow: [tracker.example, tracker.example:80]\nscan: {max_payload: 1MB}";

/// The most memory that the daemon has had at once.
pub(super) fn peak_megabytes(lab: &Lab) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", lab.daemon_children()[0])).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1000
}

#[test]
fn bombs_and_endless_requests_are_refused_in_bounded_memory() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    lab.policy(RULES);
    let _daemon = lab.daemon();
    // Ten gigabytes, as gzip members in a row, compressed once more.
    lab.write("/tmp/bomb", gzip(&gzip(&vec![0; 1_000_000]).repeat(10_000)));
    expect(
        lab.sandbox(),
        &[
            (
                "-H 'Content-Encoding: gzip, gzip' --data-binary @bomb https://tracker.example/",
                "403 payload_too_large",
            ),
            ("--data-binary @bomb https://tracker.example/", "403 payload_too_large"),
            (
                "--http1.1 -H 'Content-Length: 99999999999' -d x https://tracker.example/",
                "403 payload_too_large",
            ),
        ],
    );
    let send = "openssl s_client -quiet -connect tracker.example:443 2>/dev/null";
    let start = r"printf 'POST / HTTP/1.1\r\nHost: tracker.example\r\n";
    let script = format!(
        r"({start}'; yes $'X-More: 1\r') | {send}
          ({start}X-Long: '; yes | tr -d '\n') | {send}
          ({start}Transfer-Encoding: chunked\r\n\r\nffffffffff\r\n'; yes) | {send}"
    );
    lab.sandbox().sh(&script).output().assert_stderr_has("over 64 KiB or 100 headers");
    lab.audit().expect("event=request reason=payload_too_large payload_sha256=");
    assert!(tracker.server.visits().is_empty());
    assert!(peak_megabytes(&lab) < 150);
}

#[test]
fn slow_senders_are_refused_while_an_idle_client_and_a_neighbour_are_served() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    lab.policy(RULES);
    let _daemon = lab.daemon();
    let script = r#"
        get='GET / HTTP/1.1\r\nHost: tracker.example\r\n'
        trickle() { (printf "$1"; while sleep 1; do printf x; done) | openssl s_client -quiet $2 -connect tracker.example:443 2>/dev/null; }
        exec 3<>/dev/tcp/tracker.example/80; printf "$get\r\n" >&3
        trickle "${get}X-Slow: " & trickle "${get}Content-Length: 999\r\n\r\n" &
        trickle 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0\0\4\0\1\4\0\0\0\1' '-alpn h2' >/dev/null &
        echo begun; wait
        printf "${get}Connection: close\r\n\r\n" >&3; echo "idle: $(grep -c hello <&3)""#;
    let mut slow = lab.sandbox().sh(script).spawn();
    assert_eq!(slow.read_line(), "begun");
    expect(lab.sandbox(), &[("https://tracker.example/", "200")]);
    slow.finish().assert_stdout_has("sent too slowly").assert_stdout_has("idle: 2");
    lab.audit().expect("event=connect reason=uninspectable");
    assert_eq!(tracker.server.requests().len(), 3);
}
