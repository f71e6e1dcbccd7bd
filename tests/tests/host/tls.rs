//! The name check reads a ClientHello however it comes, and changes nothing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use egress_tests::{Lab, Probe, tls_provider};
use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Sandboxes that may reach `docs.example`, whose port 443 echoes.
fn scene(lab: &Lab) -> (egress_tests::Server, [Probe; 2]) {
    let server = lab.internet.echo("203.0.113.1:443");
    lab.dns.set("docs.example", [egress_tests::Rr::ip("203.0.113.1")]);
    let mut probes = lab.probes(|sandbox| sandbox.allow("docs.example"));
    probes.iter_mut().for_each(|probe| _ = probe.ok(include_str!("client_hello.py")));
    (server, probes)
}

#[test]
fn a_post_quantum_hello_is_read_wherever_it_is_split() {
    let lab = Lab::new();
    let (server, mut probes) = scene(&lab);
    probes[0].ok("data = hello(b'docs.example')");
    probes[0].expect("[cut for cut in range(1, len(data)) if not passes(data, cut)]", "[]");
    for probe in &mut probes {
        probe.expect(
            "[size for size in [1, 3, 100, 1000] if not passes(hello(b'docs.example', size), 700)]",
            "[]",
        );
        probe.expect("any(passes(hello(b'tenant.example', size), 700) for size in [1000, 16384])", "False");
        probe.expect("passes(hello(b''), 700)", "False");
    }
    assert!(!server.saw("tenant"));
    lab.audit().expect_twice("decision=deny host=tenant.example").expect_twice("reason=no_server_name");
}

#[test]
fn an_unfinished_hello_times_out_as_a_denial() {
    let lab = Lab::new();
    let (server, mut probes) = scene(&lab);
    for probe in &mut probes {
        probe.begin(
            "s = dial('docs.example', 443); s.sendall(hello(b'docs.example')[:-1]); s.makefile('rb').read()",
        );
    }
    probes.iter_mut().for_each(|probe| assert_ne!(probe.answer(), "ETIMEDOUT"));
    lab.audit().expect_twice("decision=deny reason=handshake_timeout");
    assert!(server.visits().is_empty());
}

#[test]
fn the_gateway_dials_only_an_address_of_the_name_that_it_checked() {
    let lab = Lab::new();
    let (docs, other) = (lab.site("docs.example"), lab.site("other.example"));
    for mut probe in
        lab.probes(|sandbox| sandbox.allow("docs.example other.example docs.example:80 other.example:80"))
    {
        probe.ok("_ = resolve('other.example')");
        probe.expect(&format!("https('docs.example', at='{}')", other.v4), "200|TLS_ALERT");
        probe.expect(&format!("http('docs.example', at='{}')", other.v4), "200|403");
        probe.expect("https('docs.example')", "200");
    }
    assert!(docs.server.saw("docs.example") && !other.server.saw("docs.example"));
}

#[test]
fn a_second_request_hidden_in_plain_http_does_not_reach_another_site() {
    let lab = Lab::new();
    let site = lab.site("docs.example");
    let (own, hidden) = (r"Host: docs.example\r\n", r"GET / HTTP/1.1\r\nHost: tenant.example\r\n\r\n");
    let requests = [
        format!(r"GET / HTTP/1.1\r\n{own}\r\n{hidden}"),
        format!(r"GET / HTTP/1.1\r\n{own}Host: tenant.example\r\n\r\n"),
        format!(
            r"POST / HTTP/1.1\r\n{own}Content-Length: 45\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n{hidden}"
        ),
        format!(r"GET / HTTP/1.1\r\n{own}Connection: upgrade\r\nUpgrade: websocket\r\n\r\n{hidden}"),
        format!(r"CONNECT tenant.example:443 HTTP/1.1\r\n{own}\r\n"),
    ];
    let mut probe = lab.sandbox().allow("docs.example:80").probe();
    for request in requests {
        let send = format!(
            "s = dial('docs.example', 80); s.sendall(b'{request}'); s.shutdown(1); s.makefile('rb').read()"
        );
        probe.expect(&send, "ok|ECONNRESET|ENOTCONN");
        assert!(!site.server.saw("tenant"), "{request}");
    }
    probe.expect("http('docs.example')", "200");
}

#[test]
fn client_certificates_reach_the_server() {
    let lab = Lab::new();
    let (site, identity, client) =
        (lab.empty_site("bank.example"), lab.ca.issue(&["bank.example"]), lab.ca.issue(&["client"]));
    let verifier =
        WebPkiClientVerifier::builder_with_provider(lab.ca.roots(), tls_provider()).build().unwrap();
    let config =
        ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions().unwrap();
    let config =
        config.with_client_cert_verifier(verifier).with_single_cert(vec![identity.certificate], identity.key);
    let config = Arc::new(config.unwrap());
    lab.internet.tcp((site.v4, 443), move |connection| {
        let stream: &mut TcpStream = &mut connection.stream;
        let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        let _request = tls.read(&mut [0; 4096])?;
        tls.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nwelcome")
    });
    lab.write("/tmp/client.pem", client.certificate_pem + &client.key_pem);
    for mut probe in lab.probes(|sandbox| sandbox.allow("bank.example")) {
        probe.expect("sh('curl -4sS --cert client.pem https://bank.example')", "welcome");
        assert_ne!(probe.ask("sh('curl -4s https://bank.example')"), "welcome");
    }
}

#[test]
fn an_answer_that_cuts_an_upload_short_reaches_the_client() {
    let lab = Lab::new();
    let site = lab.empty_site("store.example");
    lab.internet.tcp((site.v4, 7), |connection| {
        std::io::Read::read_exact(&mut connection.stream, &mut vec![0; 1 << 20])?;
        std::io::Write::write_all(&mut connection.stream, b"too large")
    });
    let answers = format!("{{refused_upload('{}') for _ in range(20)}}", site.v4);
    for mut probe in [lab.unconfined(), lab.sandbox().allow(&format!("{}:7", site.v4)).probe()] {
        probe.ok(include_str!("refused_upload.py")).expect(&answers, "{b'too large'}");
    }
}
