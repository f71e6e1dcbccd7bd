//! Tests of one line for what any parser could take it to start: a table, a fence or an HTML block.

use super::blocks::{list_marker, run, starts_like};

/// Whether the line could be the second of a table.
pub(super) fn is_delimiter_row(line: &[u8]) -> bool {
    line.iter().all(|byte| b"|:-> \t".contains(byte))
        && line.contains(&b'-')
        && line.iter().any(|byte| b"|:".contains(byte))
}

/// The length of the indentation and the quote, list and footnote marks that a line starts with,
/// and whether a footnote was among them.
pub(super) fn margin(line: &[u8]) -> (usize, bool) {
    let (mut at, mut footnote) = (0, false);
    loop {
        at += run(&line[at..], |byte| byte <= b' ' || byte == b'>');
        let rest = &line[at..];
        if let Some(label) = rest.starts_with(b"[^").then(|| memchr::memmem::find(rest, b"]:")).flatten() {
            footnote = true;
            at += label + 2;
        } else if list_marker(rest) > 0 {
            at += list_marker(rest);
        } else {
            return (at, footnote);
        }
    }
}

/// The length of the fence that this text would open, or 0.
pub(super) fn fence(content: &[u8]) -> usize {
    let Some(&mark @ (b'`' | b'~')) = content.first() else { return 0 };
    let length = run(content, |byte| byte == mark);
    if length < 3 || mark == b'`' && content[length..].contains(&b'`') { 0 } else { length }
}

pub(super) fn has_tab_after_mark(margin: &[u8]) -> bool {
    margin.trim_ascii_start().contains(&b'\t')
}

pub(super) fn ends_on_line(content: &[u8]) -> bool {
    content.starts_with(b"<!--") && content.len() > 7 && content.ends_with(b"-->")
}

/// Whether some parser starts an HTML block at a line that ours reads as part of a paragraph.
pub(super) fn may_start_html(content: &[u8]) -> bool {
    let Some(tag) = content.strip_prefix(b"<") else { return false };
    let name = tag.strip_prefix(b"/").unwrap_or(tag);
    let length = run(name, |byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let inline =
        ["a", "b", "i", "u", "s", "em", "strong", "code", "kbd", "span", "del", "sub", "sup", "img", "br"];
    let is_inline = inline.iter().any(|known| known.len() == length && starts_like(name, known));
    let alone = content.trim_ascii_end().ends_with(b">")
        && memchr::memchr(b'<', tag).is_none_or(|_| tag.contains(&b'='));
    let is_tag = length > 0 && name.get(length).is_none_or(|&byte| byte <= b' ' || b"/>".contains(&byte));
    tag.starts_with(b"!") || tag.starts_with(b"?") || is_tag && (alone || !is_inline)
}
