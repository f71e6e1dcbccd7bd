//! Picks the certificates out of a PEM file, which may also hold comments and private keys.

/// OpenSSL writes the second label for a root that has trust settings.
const LABELS: [&str; 2] = ["CERTIFICATE", "TRUSTED CERTIFICATE"];

/// Each certificate as a PEM block of its own, with a newline at its end.
pub fn certificates(file: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(file);
    let block = |rest: &str| {
        let (label, rest) = rest.split_once("-----").filter(|(label, _)| LABELS.contains(label))?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
        Some(format!("-----BEGIN {label}-----{body}-----END {label}-----\n"))
    };
    text.split("-----BEGIN ").skip(1).filter_map(block).collect()
}
