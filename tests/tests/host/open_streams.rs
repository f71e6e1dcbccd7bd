//! A stream that is still open, as `egress audit query` shows it.

use std::io::{self, BufRead, BufReader, Read, Write};

use egress_tests::{Lab, Rr};

#[test]
fn a_query_marks_a_websocket_that_is_open_and_counts_it_once_it_has_closed() {
    let lab = Lab::new();
    let site = lab.empty_site("chat.example");
    lab.dns.set("chat.example", [Rr::address(site.v4)]);
    let _chat = lab.internet.tcp((site.v4, 80), |stream| {
        let (mut reader, mut head) = (BufReader::new(&mut *stream), String::new());
        while reader.read_line(&mut head)? > 2 {}
        stream.write_all(b"HTTP/1.1 101 Lab\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")?;
        stream.read_exact(&mut [0; 11])?;
        stream.write_all(b"\x81\x02ok")?;
        io::copy(stream, &mut io::sink()).map(drop)
    });
    let mut probe = lab.sandbox().policy(lab.policy("allow: ['chat.example:80']\nscan: {}")).probe();
    let upgrade = r"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n";
    probe.ok("import base64; s = dial('chat.example', 80); key = base64.b64encode(bytes(16))");
    probe.ok(&format!(
        r"s.sendall(b'GET / HTTP/1.1\r\nHost: chat.example\r\n{upgrade}Sec-WebSocket-Key: %s\r\n\r\n' % key)"
    ));
    probe.expect("int(s.recv(999)[9:12])", "101");
    probe.ok(r"s.sendall(b'\x81\x85\x00\x00\x00\x00hello')").expect("s.recv(9)[2:]", "b'ok'");

    let row = || lab.egress("audit query --event request --json").output().json_lines().remove(0);
    let open = row();
    assert_eq!(open["open"], true, "{open}");
    probe.finish().assert_success();
    let closed = row();
    assert!(closed["open"].is_null(), "{closed}");
    assert_eq!(closed["bytes_sent"], open["bytes"].as_u64().unwrap() + 5);
}
