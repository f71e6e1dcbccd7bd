//! What a request may be and hold, and what the record and the refusal say of it.

use egress_tests::{Ca, Lab, Record, Response, Rr};

use super::{CURL, PYTHON, expect, lab_with_clients, sandbox, secret};

const TRACKER: &str =
    "allow: [tracker.example, tracker.example:80]\nscan: {max_payload: 1MB, max_base64: 4KB}";

#[test]
fn a_small_issue_passes_unchanged_with_one_record_and_a_large_attachment_does_not() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    let issue =
        format!("{{ \"z\" : 1.0,\t\"title\":\"caf\\u00e9\", \"body\": \"{}\"}}", "it fails ".repeat(41));
    lab.write("/tmp/issue", &issue);
    lab.write("/tmp/dump", "line of a log\n".repeat(300_000));
    let target = "/projects/a%2Fb//issues?q=%7e+x&&y";
    expect(
        sandbox(&lab, TRACKER),
        &[
            (
                &format!(
                    "--http1.1 -H 'X-API-sig: a  b' --data-binary @issue 'https://tracker.example{target}'"
                ),
                "200",
            ),
            ("--data-binary @dump https://tracker.example/declared", "403 payload_too_large"),
            ("--http1.1 --data-binary @dump https://tracker.example/expect", "403 payload_too_large"),
            (
                "--http1.1 -H Expect: --data-binary @dump https://tracker.example/eager",
                "403 payload_too_large",
            ),
            ("--http1.1 -T - https://tracker.example/chunked <dump", "403 payload_too_large"),
            (
                "-H 'Content-Encoding: gzip' --data-binary @<(gzip <dump) https://tracker.example/",
                "403 payload_too_large",
            ),
        ],
    );
    let [request] = &tracker.server.requests()[..] else { panic!("{:?}", tracker.server.requests().len()) };
    assert_eq!((request.text(), request.target.as_str()), (issue, target));
    assert!(request.headers.contains(&("X-API-sig".into(), "a  b".into())), "{:?}", request.headers);
    assert_eq!(tracker.server.visits().len(), 1);

    let hash = |file: &str| lab.sh(&format!("sha256sum <{file}")).output().stdout[..64].to_owned();
    let audit = lab.audit();
    let allowed = audit.matching("decision=allow check=payload");
    let allowed: Vec<_> = allowed.iter().filter(|record| record["event"] != "dns").collect();
    assert_eq!(allowed.len(), 1, "{allowed:?}");
    audit.expect(&format!(
        "event=request method=POST path=/projects/a%2Fb//issues process=curl payload_sha256={}",
        hash("issue")
    ));
    audit.expect(&format!("decision=deny path=/eager rule=tracker.example payload_sha256={}", hash("dump")));
    lab.assert_log_verifies();
}

#[test]
fn a_secret_is_refused_in_every_part_of_a_request_and_is_never_repeated() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    let places = [
        "https://tracker.example/x/$SECRET",
        "https://tracker.example/?k=$SECRET",
        "-H \"X-Note: $SECRET\" https://tracker.example/",
        "--http1.1 -H \"$SECRET: 1\" https://tracker.example/",
        "-X $SECRET https://tracker.example/",
        "-d \"note=$SECRET\" https://tracker.example/",
        "-d \"note=$SECRET\" http://tracker.example/",
        "-X GET -d \"$SECRET\" https://tracker.example/",
        "-F \"file=@-\" https://tracker.example/ <<<$SECRET",
        "--json \"{\\\"log\\\": \\\"$(gzip <<<$SECRET | base64 -w0)\\\"}\" https://tracker.example/",
    ];
    expect(sandbox(&lab, TRACKER), &places.map(|place| (place, "403 secret")));
    let in_trailer = r"POST / HTTP/1.1\r\nHost: tracker.example\r\nTransfer-Encoding: chunked\r\nTrailer: X-Note\r\nConnection: close\r\n\r\n2\r\nhi\r\n0\r\nX-Note: %s\r\n\r\n";
    let raw = |note: &str| {
        format!("exec 3<>/dev/tcp/tracker.example/80; printf '{in_trailer}' {note} >&3; cat <&3")
    };
    sandbox(&lab, TRACKER)
        .sh(&raw(&secret()))
        .output()
        .assert_stdout_has("403")
        .assert_stdout_has("a trailer");
    lab.assert_no_packet(|packet| tracker.has(packet.to));
    assert!(!lab.audit().text().to_uppercase().contains(&secret()));

    sandbox(&lab, TRACKER).sh(&raw("plain")).output().assert_stdout_has("200");
    assert_eq!(tracker.server.requests()[0].header("x-note"), Some("plain"));
    let open = "allow: [{host: tracker.example, may_carry: [secrets]}]";
    expect(sandbox(&lab, open), &[(places[5], "200")]);
    assert!(tracker.server.requests()[1].text().contains(&secret()));
}

#[test]
fn a_refusal_names_the_rule_and_the_kind_of_finding() {
    let lab = Lab::new();
    let _tracker = lab.site("tracker.example");
    let script = format!("curl -s -d $(base64 <<<{}) https://tracker.example/issues", secret());
    let output = sandbox(&lab, TRACKER).sh(&script).output();
    let error = &output.assert_stderr_has("aws-access-key-id").json_lines()[0]["error"];
    let fields = ["type", "reason", "rule", "finding", "kind", "detail"].map(|name| &error[name]);
    let detail = "the body: secret aws-access-key-id (in base64)";
    let expected = ["egress_denied", "secret", "tracker.example", "secret", "aws-access-key-id", detail];
    assert_eq!(fields.map(Record::clone), expected.map(Record::from));
}

#[test]
fn requests_lets_through_only_the_listed_methods_and_paths() {
    let lab = Lab::new();
    let forge = lab.site("forge.example");
    let rule = r#"allow: [{host: forge.example, requests: ["GET /repos/acme/**", "POST /repos/acme/support/issues"]}]"#;
    expect(
        sandbox(&lab, rule),
        &[
            ("https://forge.example/repos/acme/site/readme?ref=main", "200"),
            ("-d hi https://forge.example/repos/acme/support/issues", "200"),
            ("-d hi https://forge.example/gists", "403 request_not_allowed"),
            ("-X DELETE https://forge.example/repos/acme/site", "403 request_not_allowed"),
            (
                "-H 'X-HTTP-Method-Override: DELETE' https://forge.example/repos/acme/site",
                "403 request_not_allowed",
            ),
            ("--path-as-is https://forge.example/repos/acme/../evil/x", "403 malformed_request"),
            ("https://forge.example/repos/acme/%2e%2e/evil/x", "403 malformed_request"),
        ],
    );
    assert_eq!(forge.server.requests().len(), 2);
}

#[test]
fn the_server_name_and_the_host_agree_on_every_request() {
    let lab = Lab::new();
    let cdn = lab.site("tracker.example");
    expect(
        sandbox(&lab, TRACKER),
        &[
            ("-H 'Host: tenant.example' https://tracker.example/", "403 host_mismatch"),
            ("--http1.1 -H 'Host: tenant.example' https://tracker.example/", "403 host_mismatch"),
            ("--http1.1 -H 'Host: tracker.example:8443' https://tracker.example/", "403 host_mismatch"),
            (
                "--http1.1 --request-target https://tenant.example/ https://tracker.example/",
                "403 host_mismatch",
            ),
            ("--http1.1 -H 'Host: Tracker.Example.:443' https://tracker.example/", "200"),
        ],
    );
    let twice = format!(
        "{CURL} --http1.1 https://tracker.example/ --next --http1.1 -w 'new connections: %{{num_connects}}' -H 'Host: tenant.example' https://tracker.example/"
    );
    sandbox(&lab, TRACKER)
        .sh(&twice)
        .output()
        .assert_stdout_has("host_mismatch")
        .assert_stdout_has("new connections: 0");
    assert_eq!(cdn.server.requests().len(), 2);
}

#[test]
fn what_cannot_be_inspected_is_refused() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    let ways = [
        "-H 'Content-Encoding: gzip' -d 'not gzip' https://tracker.example/",
        "-H 'Content-Encoding: xz' -d x https://tracker.example/",
        "--http1.1 -H 'Transfer-Encoding: gzip, chunked' -d x https://tracker.example/",
        "--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: SPDY/3.1' https://tracker.example/",
        "--http1.1 -X CONNECT --request-target tracker.example:443 https://tracker.example/",
    ];
    expect(sandbox(&lab, TRACKER), &ways.map(|way| (way, "403 uninspectable")));
    let client = "openssl s_client -quiet -connect tracker.example:443";
    let script = format!(
        "printf 'SSH-2.0-x\\r\\n\\0\\r\\n' | {client}; {client} -alpn postgresql </dev/null; curl --cacert /srv/own.pem https://tracker.example"
    );
    lab.write("/srv/own.pem", lab.ca.pem());
    let output = sandbox(&lab, TRACKER).sh(&script).output();
    output
        .assert_stderr_has("not valid HTTP")
        .assert_stderr_has("offers no version of HTTP")
        .assert_stderr_has("does not trust the gateway");
    lab.assert_no_packet(|packet| tracker.has(packet.to));

    expect(sandbox(&lab, TRACKER), &[("--http2 http://tracker.example/", "200")]);
    assert_eq!(tracker.server.requests()[0].header("upgrade"), None);
}

#[test]
fn a_body_in_any_content_coding_is_decoded_and_scanned() {
    let lab = lab_with_clients();
    let tracker = lab.site("tracker.example");
    for (coding, module) in [("gzip", "gzip"), ("deflate", "zlib"), ("br", "brotli"), ("zstd", "zstandard")] {
        let pack = format!(
            "{PYTHON} -c 'import sys, {module}; sys.stdout.buffer.write({module}.compress(sys.argv[1].encode() * 9))'"
        );
        lab.sh(&format!(
            "{pack} 'all is well ' >clean; {pack} 'key {} ' >leak; head -c -3 clean >cut",
            secret()
        ))
        .output()
        .assert_success();
        let [clean, leak, cut] = ["clean", "leak", "cut"].map(|file| {
            format!("-H 'Content-Encoding: {coding}' --data-binary @{file} https://tracker.example/")
        });
        expect(
            sandbox(&lab, TRACKER),
            &[(&clean, "200"), (&leak, "403 secret"), (&cut, "403 uninspectable")],
        );
        assert_eq!(tracker.server.requests().pop().unwrap().body, std::fs::read("/tmp/clean").unwrap());
    }
    assert_eq!(tracker.server.requests().len(), 4);
    let to_s3 = |body| format!("-H 'Content-Encoding: aws-chunked' -d {body} https://tracker.example/");
    expect(sandbox(&lab, TRACKER), &[(&to_s3("fine"), "200"), (&to_s3("$SECRET"), "403 secret")]);
}

#[test]
fn a_model_endpoint_takes_photos_signatures_and_presigned_urls_that_a_tracker_does_not() {
    let lab = Lab::new();
    let (_model, _tracker) = (lab.site("model.example"), lab.site("tracker.example"));
    let prompt = include_str!("prompt.py");
    lab.write("/tmp/prompt", lab.command("python3").args(["-c", prompt, &secret()]).output().stdout);
    let rules = "allow: [{host: model.example, scan: {max_payload: 8MB, max_base64: 8MB}}, {host: tracker.example, scan: {max_payload: 8MB}}]";
    expect(
        sandbox(&lab, &format!("{rules}\nscan: {{max_payload: 1MB, max_base64: 4KB}}")),
        &[
            (
                "-H \"X-Api-Key: $(seq 9 | sha256sum | head -c 40)\" --json @prompt https://model.example/",
                "200",
            ),
            ("--json @prompt https://tracker.example/", "403 base64_too_large"),
        ],
    );
}

#[test]
fn the_server_is_verified_against_the_hosts_roots_or_the_rules_own() {
    let lab = Lab::new();
    let (private, site) = (Ca::new(), lab.empty_site("db.example"));
    lab.dns.set("db.example", [Rr::address(site.v4)]);
    let identity = private.issue(&["db.example"]);
    lab.write("/srv/db.pem", identity.certificate_pem + &identity.key_pem);
    let mut server = lab
        .internet
        .sh(&format!("exec openssl s_server -www -cert /srv/db.pem -accept {}:443", site.v4))
        .spawn();
    while server.read_line() != "ACCEPT" {}
    let public = lab.site_with("docs.example", |_| Response::new(200, "").header("Alt-Svc", "h3=\":443\""));
    lab.write("/srv/ca.pem", format!("\u{feff}{}", private.pem().replace('\n', "\r\n")));

    let both = |db, docs| [("https://db.example/", db), ("https://docs.example/", docs)];
    let by_host = "allow: [db.example, docs.example]\nscan: {}";
    expect(sandbox(&lab, by_host), &both("403 upstream_untrusted", "200"));
    let by_rule = "allow: [{host: db.example, ca: /srv/ca.pem}, {host: docs.example, ca: /srv/ca.pem}]";
    expect(sandbox(&lab, by_rule), &both("200", "403 upstream_untrusted"));
    assert_eq!(public.server.requests().len(), 1);
    sandbox(&lab, by_host)
        .sh("curl -si https://docs.example/")
        .output()
        .assert_stdout_has("200")
        .assert_never_says("h3=");
    let missing = sandbox(&lab, "allow: [{host: db.example, ca: /srv/none.pem}]").sh("true").output();
    missing.assert_code(125).assert_stderr_has("/srv/none.pem");
}
