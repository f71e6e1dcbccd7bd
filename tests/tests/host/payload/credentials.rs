//! `credential`: the server gets the real key, and the agent never does.

use std::time::Duration;

use egress_tests::{Lab, Response, wait_until};

use super::{expect, gzip, raw_site, sandbox, send_chunk};

pub(super) const KEY: &str = "key-of-the-gateway-0123456789";
pub(super) const CREDENTIAL: &str =
    "credential: {header: Authorization, prefix: 'Bearer ', file: /srv/key, env: API_KEY}";

fn rule(lab: &Lab) -> String {
    lab.write("/srv/key", format!("\u{feff}{KEY}\r\n"));
    format!("allow: [{{host: api.example, ports: [80, 443], {CREDENTIAL}}}]")
}

#[test]
fn the_header_is_replaced_over_tls_alone_and_the_agent_has_only_a_placeholder() {
    let lab = Lab::new();
    let (api, rule) = (lab.site("api.example"), rule(&lab));
    expect(
        sandbox(&lab, &rule),
        &[
            ("-H \"Authorization: Bearer $API_KEY\" https://api.example/", "200"),
            (
                "--http1.1 -H 'authorization: a' -H 'Authorization: b' -H 'Connection: authorization' https://api.example/",
                "200",
            ),
            ("https://api.example/", "200"),
            ("-H 'Authorization: mine' http://api.example/", "200"),
            ("-H \"X-Api-Key: $SECRET\" https://api.example/", "403 secret"),
        ],
    );
    let sent = |request: &egress_tests::Request| {
        let named = request.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        named.map(|(_, value)| value.clone()).collect::<String>()
    };
    let real = format!("Bearer {KEY}");
    assert_eq!(api.server.requests().iter().map(sent).collect::<Vec<_>>(), [&real, &real, &real, ""]);

    let look = sandbox(&lab, &rule).env("API_KEY", KEY).sh("env; cat /srv/key /proc/*/environ").output();
    look.assert_stdout_has("API_KEY=placeholder").assert_never_says(KEY);
    assert!(!lab.audit().text().contains(KEY));
}

#[test]
fn an_echo_is_masked_in_headers_and_bodies_also_when_compressed_or_split() {
    let lab = Lab::new();
    raw_site(&lab, "api.example", |head, stream| {
        let echo = format!("you sent {KEY}, ending in {}", &KEY[..5]).into_bytes();
        let (coding, body) =
            if head.starts_with("GET /gzip") { ("gzip", gzip(&echo)) } else { ("identity", echo) };
        write!(
            stream,
            "HTTP/1.1 401 Not {KEY}\r\nX-Echo: {KEY}\r\nContent-Encoding: {coding}\r\nConnection: close\r\n"
        )?;
        if head.contains("/whole") {
            return stream
                .write_all(&[format!("Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat());
        }
        stream.write_all(b"Transfer-Encoding: chunked\r\nTrailer: X-Last\r\n\r\n")?;
        for piece in body.chunks(3) {
            send_chunk(stream, piece)?;
            std::thread::sleep(Duration::from_millis(2));
        }
        write!(stream, "0\r\nX-Last: {KEY}\r\n\r\n")
    });
    let masked = format!("you sent {}, ending in {}", "*".repeat(KEY.len()), &KEY[..5]);
    let curl = "curl -sSi --compressed -H TE:trailers https://api.example/{plain,gzip}/{whole,split}";
    let output = sandbox(&lab, &rule(&lab)).sh(&format!("{curl} && {curl} --http1.1")).output();
    output.assert_success().assert_never_says(KEY);
    assert_eq!(output.stdout.matches(&masked).count(), 8, "{output}");
}

#[test]
fn a_rewritten_file_takes_effect_and_a_missing_one_stops_the_start() {
    let lab = Lab::new();
    let api = lab.site_with("api.example", |_| Response::new(200, "ok\n"));
    let rule = rule(&lab);
    let mut agent = sandbox(&lab, &rule).sh("while read -r; do curl -s https://api.example/; done").spawn();
    let mut sent = || {
        agent.send("\n");
        agent.read_line();
        api.server.requests().pop().unwrap().header("authorization").unwrap().to_owned()
    };
    assert!(sent().ends_with(KEY));
    lab.write("/srv/key", "the-next-key");
    wait_until("the new key is sent", || sent() == "Bearer the-next-key");

    let missing = sandbox(&lab, &rule.replace("/srv/key", "/srv/none")).sh("true").output();
    missing.assert_code(125).assert_stderr_has("/srv/none");
}
