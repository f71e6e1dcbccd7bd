//! An agent's text, made safe for a policy file and for its comments.

use egress_policy::{ByteSize, Destination};

use super::seen::Use;
use crate::cli::policy::counted;

/// A YAML scalar that reads back as this text.
pub(super) fn scalar(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && !text.eq_ignore_ascii_case("null")
        && !text.ends_with(':')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:/".contains(&byte));
    if plain {
        return text.into();
    }
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

pub(super) fn tally(used: &Use) -> String {
    let mut parts = vec![counted(used.calls, "call")];
    parts.extend((used.bytes > 0).then(|| format!("{} sent", ByteSize(used.bytes))));
    let processes: Vec<String> = used.processes.iter().map(|process| defanged(process)).collect();
    parts.extend((!processes.is_empty()).then(|| format!("by {}", processes.join(" and "))));
    parts.join(", ")
}

/// Text that cannot end a comment, or do anything on a terminal.
pub(super) fn defanged(text: &str) -> String {
    if text.starts_with('[') && text.parse::<Destination>().is_ok_and(|place| place.to_string() == text) {
        return scalar(text);
    }
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || " .-_:/".contains(*c);
    text.chars().take(300).map(|c| Some(c).filter(is_plain).unwrap_or('?')).collect()
}
