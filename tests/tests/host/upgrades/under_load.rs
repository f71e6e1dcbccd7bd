//! Twenty upgrades while agents do work of every kind.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_tests::{Lab, Response, Rr, wait_until};

use crate::payload::{raw_site, send_chunk};

const POLICY: &str = "listen: [8080]
allow:
  - {host: inspected.example, check: payload}
  - {host: model.example, check: payload}
  - named.example
  - named.example:80
  - events.example
  - shell.example:7
  - shell.example:7/udp
  - '*.names.example'
  - unix:/run/echo.sock";
const WORK: [&str; 13] = [
    "like_ssh",
    "echoes, socket.AF_INET, socket.SOCK_DGRAM, ('shell.example', 7)",
    "echoes, socket.AF_UNIX, socket.SOCK_STREAM, '/run/echo.sock'",
    "event_stream, 'model.example', '--http1.1'",
    "event_stream, 'model.example', '--http2'",
    "event_stream, 'events.example', '--http1.1'",
    "long_upload, http.client.HTTPSConnection('named.example')",
    "long_upload, http.client.HTTPConnection('named.example')",
    "posts, http.client.HTTPSConnection('inspected.example'), True",
    "posts, http.client.HTTPSConnection('inspected.example'), False",
    "posts, http.client.HTTPSConnection('named.example'), False",
    "posts, http.client.HTTPConnection('named.example'), True",
    "look_ups",
];

fn serve_events(lab: &Lab, name: &str, is_done: Arc<AtomicBool>) {
    raw_site(lab, name, move |_, stream| {
        stream.write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
        )?;
        for number in (0..).take_while(|_| !is_done.load(SeqCst)) {
            send_chunk(stream, format!("{number}\n").as_bytes())?;
            std::thread::sleep(Duration::from_millis(20));
        }
        send_chunk(stream, b"done\n").and_then(|()| send_chunk(stream, b""))
    });
}

#[test]
fn twenty_upgrades_fail_no_request_and_lose_or_double_no_record() {
    let (lab, is_done) = (Lab::builder().without_tap().build(), Arc::new(AtomicBool::new(false)));
    let mirror = |name| lab.site_with(name, |request| Response::new(200, request.body.clone()));
    let (inspected, named, _shell) =
        (mirror("inspected.example"), mirror("named.example"), lab.site("shell.example"));
    ["model.example", "events.example"].iter().for_each(|name| serve_events(&lab, name, is_done.clone()));
    (0..20_000).for_each(|number| lab.dns.set(&format!("n{number}.names.example"), [Rr::address(named.v4)]));
    let _unix = lab.host.unix_echo("/run/echo.sock");
    lab.policy(POLICY);
    let daemon = lab.daemon();
    let mut probe = lab.sandbox().probe();
    probe.ok("listen(8080)").ok(include_str!("load.py"));
    WORK.iter().for_each(|work| _ = probe.ok(&format!("start({work})")));
    let mut visitor = TcpStream::connect("127.0.0.1:8080").unwrap();
    let short_run = || lab.sandbox().sh("curl -sS -d hello https://inspected.example/");

    for _ in 0..20 {
        let run = short_run().spawn();
        lab.upgrade();
        run.finish().assert_success().assert_stdout("hello");
        visitor.write_all(b"ping").and_then(|()| visitor.read_exact(&mut [0; 4])).unwrap();
    }
    is_done.store(true, SeqCst);
    probe.ok("finish()");
    drop(visitor);
    let sent_like_ssh = probe.ask("sent_like_ssh");
    assert_eq!(probe.finish().assert_success().stderr, "");
    wait_until("each old daemon has left", || lab.daemon_children().len() == 1);
    daemon.stop().assert_success();

    let audit = lab.audit();
    let count = |pattern| audit.matching(pattern).len();
    assert_eq!(
        [count("event=daemon state=start"), count("event=start"), count("event=exit status=0")],
        [21; 3]
    );
    assert_eq!(count("event=request host=inspected.example"), inspected.server.requests().len());
    // A dial that a hand-over interrupts is made again, so the server may also see a connection with no byte.
    let used = named.server.visits().iter().filter(|visit| !visit.requests.is_empty()).count();
    assert_eq!(count("event=connect host=named.example"), used);
    ["decision=deny", "event=fault", "event=repair"].iter().for_each(|pattern| audit.assert_none(pattern));
    // Each flow is closed once, by a record that names the one which opened it.
    let opened =
        ["connect", "accept", "request"].iter().flat_map(|event| audit.matching(&format!("event={event}")));
    let mut open: HashMap<_, _> = opened.map(|record| (record["seq"].as_u64(), record)).collect();
    for close in audit.matching("event=close") {
        let opened =
            open.remove(&close["flow"].as_u64()).unwrap_or_else(|| panic!("nothing is open for {close}"));
        assert_eq!([&opened["session"], &opened["port"]], [&close["session"], &close["port"]]);
        assert_ne!(close["reason"], "daemon_unavailable");
    }
    assert!(open.is_empty(), "{open:?}");
    audit.expect(&format!("event=close host=shell.example bytes={sent_like_ssh} bytes_in={sent_like_ssh}"));
    lab.assert_log_verifies();
    lab.assert_nothing_is_left();
}
