//! Cuts a stream into blocks: runs of lines that no link, tag, quote or list reaches out of.
//!
//! A block ends after a blank line. If it may hold a list item or a footnote, it goes on for as
//! long as what follows is indented. The cuts depend on the bytes alone, never on how they arrive.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Cutter {
    /// Where the current line starts, and how far it has been searched for a line ending.
    line: usize,
    searched: usize,
    has_list: bool,
    after_blank: bool,
}

impl Cutter {
    /// The length of the block at the start of `text`. After `None`, call again with the same text
    /// and more.
    pub(super) fn next(&mut self, text: &[u8], at_end: bool) -> Option<usize> {
        let length = self.find(text).or((at_end && !text.is_empty()).then_some(text.len()))?;
        *self = Self::default();
        Some(length)
    }

    fn find(&mut self, text: &[u8]) -> Option<usize> {
        loop {
            if self.after_blank && is_at_margin(&text[self.line..]) {
                return Some(self.line);
            }
            let found = memchr::memchr2(b'\n', b'\r', &text[self.searched..]);
            self.searched = found.map_or(text.len(), |at| self.searched + at);
            let next = match text[self.searched..] {
                [] | [b'\r'] => return None,
                [b'\r', b'\n', ..] => self.searched + 2,
                _ => self.searched + 1,
            };
            let line = &text[self.line..self.searched];
            self.after_blank = is_blank(line);
            self.has_list |= may_open_list(line);
            if self.after_blank && !self.has_list {
                return Some(next);
            }
            (self.line, self.searched) = (next, next);
        }
    }
}

/// Whether the line has text too far left to belong to any list item above it.
pub(super) fn is_at_margin(line: &[u8]) -> bool {
    line.strip_prefix(b" ").unwrap_or(line).first().is_some_and(|byte| !b" \t\r\n".contains(byte))
}

pub(super) fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| b" \t\r\n".contains(byte))
}

pub(super) fn may_open_list(line: &[u8]) -> bool {
    let line = &line[run(line, |byte| matches!(byte, b' ' | b'\t'))..];
    line.starts_with(b"[^") || list_marker(line) > 0
}

/// The length of the `-` or `1.` that the text starts with, or 0.
pub(super) fn list_marker(text: &[u8]) -> usize {
    let digits = run(text, |byte| byte.is_ascii_digit());
    match (digits, &text[digits..]) {
        (0, [b'-' | b'+' | b'*', rest @ ..]) | (1.., [b'.' | b')', rest @ ..])
            if rest.first().is_none_or(|&byte| byte <= b' ') =>
        {
            digits + 1
        }
        _ => 0,
    }
}

/// Each line, without its ending.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let line = start..start + memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        start = line.end + if text[line.end..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(line)
    })
}

/// How many bytes at the start of `text` are `wanted`.
pub(super) fn run(text: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    text.iter().position(|&byte| !wanted(byte)).unwrap_or(text.len())
}

/// How many bytes at the end of `text` are `wanted`.
pub(super) fn run_back(text: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    text.iter().rev().position(|&byte| !wanted(byte)).unwrap_or(text.len())
}

/// The length of the white space that `text` starts with, counting the `>` of a quote's next line.
pub(super) fn gap(text: &[u8]) -> usize {
    let mut new_line = false;
    let in_gap = |byte: &&u8| {
        new_line |= **byte == b'\n';
        byte.is_ascii_whitespace() || **byte == 0x0b || new_line && **byte == b'>'
    };
    text.iter().take_while(in_gap).count()
}

pub(super) fn starts_like(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

pub(super) fn is_escaped(text: &[u8], at: usize) -> bool {
    run_back(&text[..at], |byte| byte == b'\\') % 2 == 1
}
