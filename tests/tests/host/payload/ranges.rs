//! Byte ranges on a rule with a `credential`: they work, and do not give the credential away in pieces.

use egress_tests::{Lab, Request, Response};

use super::credentials::{CREDENTIAL, KEY};
use super::{CURL, outcome, sandbox};

fn page(echo: &str) -> String {
    format!("{}you sent {echo}{}", "start ".repeat(200), " end".repeat(200))
}

/// Serves the range that `Range` or `X-Part` asks for.
fn ranged(request: &Request) -> Response {
    let page = page(KEY);
    let asked = request.header("range").or(request.header("x-part"));
    let Some((first, last)) = asked.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) else {
        return Response::new(200, page);
    };
    let end = page.len() - 1;
    let (first, last) = match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), last) => (first, last.unwrap_or(end).min(end)),
        (Err(_), length) => (page.len().saturating_sub(length.unwrap()), end),
    };
    Response::new(206, &page[first..=last])
        .header("Content-Range", &format!("bytes {first}-{last}/{}", page.len()))
}

#[test]
fn ranges_of_a_response_add_up_to_the_whole_with_the_credential_masked() {
    let lab = Lab::new();
    let _api = lab.site_with("api.example", ranged);
    lab.write("/srv/key", KEY);
    let run = |script: &str| {
        sandbox(&lab, &format!("allow: [{{host: api.example, {CREDENTIAL}}}]")).sh(script).output()
    };
    let masked = page(&"*".repeat(KEY.len()));
    let tail = masked.len() - 1230;
    run(&format!(
        "for r in 0-1214 1215-1215 1216-1229 -{tail}; do curl -sS -r $r https://api.example/; done"
    ))
    .assert_stdout(&masked);
    run("curl -sSi --http1.1 -r 1220- https://api.example/")
        .assert_stdout_has(&format!("bytes 1220-{}/{}", masked.len() - 1, masked.len()))
        .assert_stdout_has(&format!("\r\n\r\n{}", &masked[1220..]));
    run("curl -sS -r 1210-1215,1216-1220 https://api.example/").assert_stdout(&masked);
    let status = |arguments: &str| outcome(&run(&format!("{CURL} {arguments} https://api.example/")).stdout);
    assert_eq!(status(&format!("-r {}-", masked.len())), "416");
    assert_eq!(status("-H 'X-Part: bytes=1210-1220'"), "502");
}
