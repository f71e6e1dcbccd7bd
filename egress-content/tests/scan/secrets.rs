//! Every kind of secret, in every encoding, at every offset.

use egress_content::scan::{DataClass, Encoding, Kind, Options, Part, Pattern, Scanner, secret_kinds};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::wrap::{self, CODINGS, OF_TEXT, TEXTUAL, WITH_MAGIC};
use crate::{body, findings, samples, seeded, verdict};

#[test]
fn every_kind_has_a_sample_and_marks_or_a_row_in_the_manual() {
    let mut sampled: Vec<_> = samples::all(&mut seeded(0)).into_iter().map(|(kind, _)| kind).collect();
    sampled.sort_unstable();
    assert_eq!(sampled, secret_kinds());
    assert!(sampled.len() >= 60);
    let manual = include_str!("../../../docs/scanning.md");
    sampled.retain(|kind| egress_content::scan::marks_of(kind).0.is_empty());
    assert_eq!(sampled.iter().find(|kind| !manual.contains(&format!("`{kind}`"))), None);
}

#[test]
fn every_kind_is_found_once_at_every_offset() {
    for offset in 0..66 {
        for (kind, secret) in samples::all(&mut seeded(offset as u64)) {
            let text = format!("{}{secret}{}", prose(offset), ["", "\n", ", and so on"][offset % 3]);
            let found = findings(&text);
            assert_eq!(
                Vec::from_iter(found.iter().map(|found| &found.kind)),
                [&Kind::Secret(kind)],
                "{text}"
            );
            assert!((offset..offset + secret.len()).contains(&found[0].offset), "{text}");
        }
    }
}

#[test]
fn every_kind_is_found_in_every_encoding_at_every_alignment() {
    for offset in 0..4 {
        for (kind, secret) in samples::all(&mut seeded(offset as u64)) {
            let text = format!("{}{secret}", prose(offset * 7));
            for (name, wrap) in TEXTUAL.iter().chain(OF_TEXT).chain(WITH_MAGIC) {
                let lead = if *name == "utf-16" { "" } else { &"/v1/"[..offset % 4] };
                assert_finds(kind, Part::Message(&[lead.as_bytes(), &wrap(text.as_bytes())].concat()), name);
            }
        }
    }
}

/// The scanner reads 64 bytes at a time, so this puts a boundary at every place in every encoded secret.
#[test]
fn every_kind_is_found_in_every_encoding_across_every_block_boundary() {
    for (kind, secret) in samples::all(&mut seeded(11)) {
        for (name, wrap) in
            TEXTUAL.iter().chain(OF_TEXT).chain(WITH_MAGIC).filter(|(name, _)| *name != "utf-16")
        {
            let wrapped = wrap(secret.as_bytes());
            for offset in 0..64 {
                let found = findings([prose(offset).as_bytes(), &wrapped].concat());
                assert!(
                    found.iter().any(|found| found.kind == Kind::Secret(kind)),
                    "{kind} in {name} at {offset}"
                );
            }
        }
    }
}

/// Decompression yields 16 KiB at a time.
#[test]
fn every_kind_is_found_across_a_boundary_of_decompression() {
    let rng = &mut seeded(12);
    for (kind, secret) in samples::all(rng) {
        let text = prose((16 << 10) - rng.random_range(1..secret.len())) + &secret;
        for (coding, wrap) in CODINGS {
            assert_eq!(
                verdict(body(&wrap(text.as_bytes()), "", coding)),
                Some(Kind::Secret(kind)),
                "{coding}"
            );
        }
    }
}

#[test]
fn every_kind_is_found_in_every_part_of_a_request() {
    const MULTIPART: &str = "multipart/form-data; boundary=\"edge\"";
    for (kind, secret) in samples::all(&mut seeded(1)) {
        let secret = secret.as_bytes();
        let field = [b"a=1&q=", &wrap::form(secret)[..]].concat();
        assert_finds(kind, Part::Path(&[b"/files/", &wrap::percent(secret)[..]].concat()), "path");
        assert_finds(kind, Part::Query(&field), "query");
        assert_finds(
            kind,
            Part::Header { name: "x-note", value: secret, host: "github.com", is_listed: true },
            "header",
        );
        assert_finds(kind, Part::Trailer { name: "authorization", value: secret }, "trailer");
        assert_finds(kind, body(&field, "application/x-www-form-urlencoded; charset=utf-8", ""), "form");
        for (coding, wrap) in CODINGS {
            let packed = wrap(secret);
            assert_finds(kind, body(&packed, "text/plain", coding), coding);
            let parts = wrap::multipart(&format!("Content-Encoding: {coding}\r\n"), &packed);
            assert_finds(kind, body(&parts, MULTIPART, ""), coding);
        }
        let quoted = wrap::lines(&wrap::each(secret, |byte| format!("={byte:02X}")), 75, "=\r\n");
        let parts = wrap::multipart("Content-Transfer-Encoding: quoted-printable\r\n", &quoted);
        assert_finds(kind, body(&parts, MULTIPART, ""), "quoted-printable");
        assert_finds(kind, body(&wrap::multipart("", &wrap::gzip(secret)), MULTIPART, ""), "an upload");
    }
}

#[test]
fn every_kind_is_found_in_its_place_in_a_long_json_document() {
    for (kind, secret) in samples::all(&mut seeded(10)) {
        let lead = wrap::json("a \"line\"\n".repeat(400).as_bytes());
        let document = [b"[", &lead[..], b",", &wrap::json(format!("é\n{secret}").as_bytes()), b"]"].concat();
        let found = findings(&document);
        assert_eq!(Vec::from_iter(found.iter().map(|found| &found.kind)), [&Kind::Secret(kind)]);
        assert!(found[0].offset >= lead.len() + 7, "{kind}");
    }
}

#[test]
fn every_kind_is_found_in_random_nestings() {
    let rng = &mut seeded(2);
    for (kind, secret) in (0..6).flat_map(|seed| samples::all(&mut seeded(seed))) {
        let (mut bytes, mut names) = (secret.into_bytes(), Vec::new());
        for _ in 0..rng.random_range(2..=4) {
            let choices = [TEXTUAL, WITH_MAGIC, if bytes.is_ascii() { &OF_TEXT[..1] } else { &[] }].concat();
            let (name, wrap) = choices.choose(rng).unwrap();
            bytes = wrap(&[prose(rng.random_range(0..9)).as_bytes(), &bytes].concat());
            names.push(*name);
        }
        assert_finds(kind, Part::Message(&bytes), &names.join(" in "));
    }
}

#[test]
fn a_finding_gives_the_encodings_and_the_place_but_not_the_value() {
    let token = samples::with_crc(&mut seeded(3), "ghp_");
    let bytes = [b"see ", &wrap::hex(&wrap::gzip(&wrap::base64(token.as_bytes())))[..]].concat();
    let found = findings(bytes).remove(0);
    assert_eq!(
        (found.offset, &found.encodings[..]),
        (4, &[Encoding::Hex, Encoding::Gzip, Encoding::Base64][..])
    );
    assert_eq!(found.to_string(), "secret github-token (in hex > gzip > base64)");
}

#[test]
fn a_finding_names_the_escape_that_hid_it() {
    let token = samples::with_crc(&mut seeded(3), "ghp_");
    for (escape, encoding) in
        [("%5F", Encoding::Percent), ("&#95;", Encoding::Html), ("\\u005f", Encoding::Json)]
    {
        let found = findings(format!("a%20b \\t {}", token.replace('_', escape))).remove(0);
        assert_eq!((found.offset, found.encodings), (9, vec![encoding]));
    }
}

#[test]
fn a_wrong_checksum_is_not_a_token() {
    for (kind, secret) in samples::all(&mut seeded(4)) {
        if ["github-token", "npm-token", "grafana-service-token", "age-secret-key"].contains(&kind) {
            let (head, last) = secret.split_at(secret.len() - 1);
            assert_eq!(findings(format!("{head}{}", if last == "2" { 3 } else { 2 })), [], "{kind}");
        }
    }
}

#[test]
fn a_token_is_found_when_glued_to_other_text() {
    let rng = &mut seeded(5);
    for token in
        [samples::with_crc(rng, "ghp_"), samples::fill(rng, "AKIA{z16}"), samples::fill(rng, "glpat-{w20}")]
    {
        assert_eq!(findings(format!("{0}{token}{0}", "x".repeat(100))).len(), 1, "{token}");
    }
}

#[test]
fn names_are_understood_however_they_are_written() {
    let rng = &mut seeded(6);
    for template in [
        "export SERVICE_API_KEY={h32}",
        "clientSecret: '{w40}'",
        "conf['auth-token'] = \"{a24}\"",
        ":secret_key => \"{h64}\"",
        "<apiKey>{h8}-{h4}-{h4}-{h4}-{h12}</apiKey>",
        "DEPLOY_TOKEN={a40}",
        "name=\"api_key\"\r\n\r\n{a32}\r\n",
        "user=app&password={a16}&next=1",
    ] {
        assert_eq!(findings(samples::fill(rng, template)).len(), 1, "{template}");
    }
}

#[test]
fn a_requests_own_authentication_is_no_finding_toward_its_issuer() {
    let value = format!("Bearer {}", samples::with_crc(&mut seeded(7), "ghp_"));
    let sent_to = |name, host| verdict(Part::Header { name, value: value.as_bytes(), host, is_listed: true });
    let sent_as = |name| sent_to(name, "api.github.com");
    assert_eq!(sent_to("Authorization", "api.example"), Some(Kind::Secret("github-token")));
    assert_eq!([sent_as("Authorization"), sent_as("x-api-key"), sent_as("cookie")], [None, None, None]);
    assert_eq!(sent_as("user-agent"), Some(Kind::Secret("github-token")));
}

#[test]
fn a_rule_may_carry_secrets() {
    let token = samples::with_crc(&mut seeded(8), "npm_");
    let options = Options { may_carry: &["secrets".into()], ..Options::default() };
    assert_eq!(Scanner::default().scan(Part::Message(token.as_bytes()), &options), None);
}

#[test]
fn a_rule_may_carry_one_kind_of_secret_and_no_other() {
    let other = samples::with_crc(&mut seeded(8), "npm_");
    for (kind, sample) in samples::all(&mut seeded(8)).into_iter().filter(|(kind, _)| *kind != "npm-token") {
        let options = Options { may_carry: &[kind.into()], ..Options::default() };
        let found = |scanner: &Scanner, text: &str| {
            scanner.scan(Part::Message(text.as_bytes()), &options).map(|finding| finding.kind)
        };
        assert_eq!(found(&Scanner::default(), &sample), None, "{kind}");
        let both = format!("{sample}\n{other}");
        assert_eq!(found(&Scanner::default(), &both), Some(Kind::Secret("npm-token")), "{kind}");

        let namesake = DataClass { name: kind.into(), pattern: Pattern::Iban, only_shown: false };
        assert_eq!(found(&Scanner::new([namesake]).unwrap(), &sample), Some(Kind::Secret(kind)));
    }
}

#[test]
fn every_gzip_member_and_its_file_name_are_read() {
    let token = samples::with_crc(&mut seeded(9), "ghp_");
    let members = [wrap::gzip(b"hello "), wrap::gzip(token.as_bytes())].concat();
    assert_finds("github-token", body(&members, "", "gzip"), "the second member");
    let named = flate2::GzBuilder::new().filename(token).write(Vec::new(), Default::default());
    assert_finds("github-token", body(&named.finish().unwrap(), "", "gzip"), "the file name");
}

/// Ordinary words of exactly this length, ending in a space.
fn prose(len: usize) -> String {
    let words = "and then we saw that ".repeat(len / 20 + 1);
    words[words.len() - len..].to_owned()
}

#[track_caller]
fn assert_finds(kind: &'static str, part: Part<'_>, place: &str) {
    let found = Scanner::default().scan_all(part, &Options::default());
    assert!(found.iter().any(|found| found.kind == Kind::Secret(kind)), "{kind} in {place}: {found:?}");
    assert!(verdict(part).is_some(), "{kind} in {place}");
}
