//! Responses pass as they come, byte for byte, and fail as they failed.

use std::io::{Read, Write};
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use egress_tests::{Lab, Rr, wait_until};

use super::credentials::{CREDENTIAL, KEY};
use super::{expect, raw_site, sandbox, send_chunk};

const RULE: &str = "allow: [{host: api.example, check: payload}]";
/// Longer than any time limit that the gateway puts on a request.
const PAUSE: Duration = Duration::from_secs(17);

/// Serves each line that is sent to it as an event, and breaks the connection off at an empty one.
pub(crate) fn events(lab: &Lab) -> Sender<&'static str> {
    let (sender, lines) = channel::<&str>();
    let lines = Mutex::new(lines);
    raw_site(lab, "api.example", move |_, stream| {
        stream.write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
        )?;
        let lines = lines.lock().unwrap();
        lines
            .iter()
            .take_while(|line| !line.is_empty())
            .try_for_each(|line| send_chunk(stream, format!("{line}\n").as_bytes()))
    });
    sender
}

#[test]
fn each_event_is_passed_on_at_once_and_an_abort_arrives_as_an_error() {
    let lab = Lab::new();
    let events = events(&lab);
    lab.write("/srv/key", KEY);
    let watched = format!("allow: [{{host: api.example, {CREDENTIAL}}}]");
    for (rule, version, pause) in [
        (RULE, "--http1.1", Duration::ZERO),
        (RULE, "--http2", Duration::ZERO),
        (&watched, "--http1.1", PAUSE),
    ] {
        let mut agent = sandbox(&lab, rule).sh(&format!("curl -sSN {version} https://api.example/")).spawn();
        for (event, pause) in [("data: one", pause), ("data: two", Duration::ZERO)] {
            events.send(event).unwrap();
            assert_eq!(agent.read_line(), event);
            std::thread::sleep(pause);
        }
        ["data: last", ""].into_iter().for_each(|line| events.send(line).unwrap());
        agent.finish().assert_failure().assert_stdout_has("data: last");
    }
}

#[test]
fn removing_the_rule_cuts_a_response_short() {
    let lab = Lab::new();
    let events = events(&lab);
    lab.policy(RULE);
    let _daemon = lab.daemon();
    let mut agent = lab.sandbox().sh("curl -sSN https://api.example/").spawn();
    events.send("data: one").unwrap();
    agent.read_line();
    lab.policy("allow: [other.example]");
    lab.egress("reload").output().assert_success();
    agent.finish().assert_failure();
}

#[test]
fn a_gibibyte_arrives_byte_for_byte_in_bounded_memory() {
    let lab = Lab::builder().without_tap().build();
    // Of a prime length, so that a piece which is lost or repeated shifts all that follows.
    let block: Vec<u8> = (0..1_048_583_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 23) as u8).collect();
    lab.write("/tmp/block", &block);
    raw_site(&lab, "api.example", move |_, stream| {
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", block.len() * 1024)?;
        (0..1024).try_for_each(|_| stream.write_all(&block))
    });
    lab.policy(RULE);
    let _daemon = lab.daemon();
    // The reader starts late, so the gateway has to hold the server back.
    let script =
        "curl -sS https://api.example/ | (sleep 2; cmp - <(yes block | head -1024 | xargs cat)) && echo same";
    lab.sandbox().sh(script).output().assert_stdout("same\n");
    assert!(super::limits::peak_megabytes(&lab) < 150);
}

#[test]
fn a_response_with_no_length_and_a_server_that_is_down_are_told_apart() {
    let lab = Lab::new();
    raw_site(&lab, "api.example", |head, stream| {
        stream.write_all(if head.starts_with("HEAD") {
            b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n"
        } else {
            b"HTTP/1.1 200 OK\r\n\r\nthe end"
        })
    });
    lab.empty_site("down.example");
    let rules = "allow: [api.example, down.example]\nscan: {}";
    let script = "for v in --http1.0 --http1.1 --http2; do curl -sS $v https://api.example/{a,b} && curl -sI $v https://api.example/ | grep -ci 'length: 7'; done";
    sandbox(&lab, rules).sh(script).output().assert_stdout(&"the endthe end1\n".repeat(3));
    expect(sandbox(&lab, rules), &[("https://down.example/", "502")]);
}

#[test]
fn a_client_that_half_closes_gets_its_response_and_one_that_gives_up_cancels_its_request() {
    let lab = Lab::new();
    let _tracker = lab.site("tracker.example");
    let silent = raw_site(&lab, "api.example", |_, stream| stream.read(&mut [0]).map(drop));
    let rules = "allow: [api.example, tracker.example:80]\nscan: {}";
    let mut probe = sandbox(&lab, rules).probe();
    for rest in
        [r"\r\n", r"Content-Length: 2\r\n\r\nhi", r"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"]
    {
        let request = format!(r"b'POST / HTTP/1.1\r\nHost: tracker.example\r\n{rest}'");
        probe.ok(&format!(
            "s = dial('tracker.example', 80); s.sendall({request}); s.shutdown(socket.SHUT_WR)"
        ));
        probe.expect(r"s.makefile('rb').read().endswith(b'hello from tracker.example\n')", "True");
    }
    for version in ["--http1.1", "--http2"] {
        let mut agent = sandbox(&lab, rules)
            .sh(&format!("curl -s -m 3 {version} https://api.example/; echo left; read -r"))
            .spawn();
        agent.read_line();
        wait_until("the server's connection ends", || silent.is_idle());
    }
    assert_eq!(silent.visits().len(), 2);
}

#[test]
fn a_reset_cuts_short_even_a_response_that_has_no_framing() {
    let lab = Lab::new();
    let site = lab.empty_site("api.example");
    lab.dns.set("api.example", [Rr::address(site.v4)]);
    let (reset, told) = channel::<()>();
    let told = Mutex::new(told);
    lab.internet.tcp((site.v4, 80), move |connection| {
        // Closing with the rest of the request unread resets the connection.
        connection.read_exact(&mut [0])?;
        connection.write_all(b"HTTP/1.0 200 OK\r\n\r\ndata: one\n")?;
        told.lock().unwrap().recv().map_err(std::io::Error::other)
    });
    let mut agent =
        sandbox(&lab, "allow: [api.example:80]\nscan: {}").sh("curl -sSN http://api.example/").spawn();
    assert_eq!(agent.read_line(), "data: one");
    reset.send(()).unwrap();
    agent.finish().assert_failure();
}
