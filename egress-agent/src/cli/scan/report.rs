//! One file's findings, with their line numbers, for people and as JSON.

use std::io::{self, Write};

use egress_audit::inert;
use egress_content::scan::{MAX_FINDINGS, Options, Part, Scanner};
use egress_gateway::inspect::max_payload;
use egress_policy::Scan;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Row<'a> {
    file: &'a str,
    line: usize,
    offset: usize,
    finding: &'static str,
    /// The kind of secret or the name of the data class.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    encodings: Vec<&'static str>,
    message: String,
}

pub(super) fn rows<'a>(file: &'a str, bytes: &[u8], scanner: &Scanner, limits: Scan) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    if let Some(most) = limits.max_payload.filter(|&most| bytes.len() as u64 > most) {
        let message = format!("{} bytes, more than max_payload ({most})", bytes.len());
        let finding = "payload_too_large";
        rows.push(Row { file, line: 1, offset: 0, finding, kind: None, encodings: Vec::new(), message });
    }
    let max_base64 = limits.max_base64.and_then(|most| most.try_into().ok());
    let options = Options { max_base64, max_decoded: max_payload(limits), ..Options::default() };
    let findings = scanner.scan_all(Part::Message(bytes), &options);
    if findings.len() == MAX_FINDINGS {
        eprintln!("egress: stopped after {MAX_FINDINGS} findings in \"{}\"", inert(file));
    }
    let (mut line, mut counted) = (1, 0);
    for found in findings {
        line += bytes[counted..found.offset].iter().filter(|&&byte| byte == b'\n').count();
        counted = found.offset;
        rows.push(Row {
            file,
            line,
            offset: found.offset,
            finding: found.kind.code(),
            kind: found.kind.name().map(str::to_owned),
            encodings: found.encodings.iter().map(|encoding| encoding.name()).collect(),
            message: found.to_string(),
        });
    }
    rows
}

impl Row<'_> {
    pub(super) fn write(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
        if json {
            writeln!(out, "{}", serde_json::to_string(self)?)
        } else {
            writeln!(out, "{}:{}: {}", inert(self.file), self.line, inert(&self.message))
        }
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    fn printed(file: &str, text: &str, limits: Scan, json: bool) -> String {
        let mut out = Vec::new();
        for row in rows(file, text.as_bytes(), &Scanner::default(), limits) {
            row.write(&mut out, json).unwrap();
        }
        String::from_utf8(out).unwrap()
    }

    fn token() -> String {
        format!("dop_v1_{}", hex::encode(Sha256::digest("a seed")))
    }

    #[test]
    fn a_row_gives_the_line_and_the_kind_but_not_the_secret() {
        let text = format!("one\r\n{}\r\n\r\nsee {}", token(), hex::encode(token()));
        let expected = "a:2: secret digitalocean-token\na:4: secret digitalocean-token (in hex)\n";
        assert_eq!(printed("a", &text, Scan::default(), false), expected);
        let row: serde_json::Value = printed("a", &token(), Scan::default(), true).parse().unwrap();
        let expected = serde_json::json!({
            "file": "a", "line": 1, "offset": 0, "finding": "secret", "kind": "digitalocean-token",
            "encodings": [], "message": "secret digitalocean-token",
        });
        assert_eq!(row, expected);
    }

    #[test]
    fn the_limits_of_the_policy_apply() {
        let limits = Scan { max_payload: Some(50), max_base64: Some(40) };
        let expected = "a:1: 60 bytes, more than max_payload (50)\na:1: more base64 than max_base64\n";
        assert_eq!(printed("a", &"eHl6".repeat(15), limits, false), expected);
    }

    #[test]
    fn a_file_name_cannot_drive_the_terminal() {
        let line = printed("a\n\x1b[2J", &token(), Scan::default(), false);
        assert!(line.contains("digitalocean") && !line.trim_end().contains(char::is_control));
    }
}
