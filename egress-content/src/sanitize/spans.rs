//! Picks, from the code, escapes and links that the parser found, those that every renderer reads alike.
//!
//! Backticks pair from the left, so one that a table cell, a formula, a label or a bare URL takes
//! for itself turns the rest of a paragraph inside out. After such a place, no span is trusted.

use std::ops::Range;

use super::blocks::{gap, is_escaped, lines, run, starts_like};
use super::line::{is_delimiter_row, margin};
use super::structure::{Link, Structure, holding};

pub(super) fn inert(text: &[u8], structure: &Structure) -> Vec<Range<usize>> {
    let any_line = |test: fn(&[u8]) -> bool| {
        !structure.code_spans.is_empty() && lines(text).any(|line| test(&text[line]))
    };
    let has_table = any_line(is_delimiter_row);
    // Parsers differ on where a paragraph ends beside a table or a quote.
    let lines_may_part = has_table || any_line(|line| line[..margin(line).0].contains(&b'>'));
    let mut blocks = structure.code_blocks.iter().map(|block| &block.range).peekable();
    let mut spans = structure.code_spans.iter().peekable();
    let (mut inert, mut before, mut at) = (Vec::new(), Before::default(), 0);
    while at < structure.doubt_from {
        let mut keep = None;
        if let Some(block) = blocks.next_if(|block| block.start <= at) {
            (keep, at, before) = (Some(block.clone()), block.end.max(at), Before::default());
        } else if let Some(span) = spans.next_if(|span| span.start <= at) {
            before.unsure |= !before.leaves_alone(&text[span.clone()], has_table, lines_may_part);
            (keep, at) = ((!before.unsure).then(|| span.clone()), span.end.max(at));
        } else {
            let next = [blocks.peek(), spans.peek()].into_iter().flatten().map(|range| range.start).min();
            let next = next.unwrap_or(text.len()).min(structure.doubt_from);
            while at < next && keep.is_none() {
                if MATTERS[usize::from(text[at])] || before.in_url {
                    keep = before.read(text, at, structure);
                }
                at += 1;
            }
        }
        inert.extend(keep.map(|range| range.start..range.end.min(structure.doubt_from)));
    }
    inert
}

const MATTERS: [bool; 256] = super::pass::byte_set(b"`$[]<\n:.");
/// Longer runs of backticks are not code to every parser.
const MAX_BACKTICKS: usize = 16;

/// The markup seen earlier in the paragraph, outside code, which decides whether the next span is trusted.
#[derive(Default)]
struct Before {
    unsure: bool,
    dollar: bool,
    /// Inside `[`, and inside a `[` that may be a reference, a footnote or a wiki link.
    in_brackets: bool,
    in_label: bool,
    in_url: bool,
    /// The offset of the last bracket, if it was a `[` that can only start a link's text.
    opening: Option<usize>,
}

impl Before {
    fn read(&mut self, text: &[u8], at: usize, structure: &Structure) -> Option<Range<usize>> {
        let (rest, previous) = (&text[at + 1..], at.checked_sub(1).map(|at| text[at]));
        match text[at] {
            b'\n' if rest.get(run(rest, |byte| b" \t\r".contains(&byte))) == Some(&b'\n') => {
                *self = Self::default()
            }
            b'\n' | b' ' | b'\t' => self.in_url = false,
            b':' => self.in_url |= rest.starts_with(b"//"),
            b'.' => self.in_url |= at >= 3 && starts_like(&text[at - 3..], "www"),
            b'`' => self.unsure |= self.in_url || !is_escaped(text, at) || rest.starts_with(b"`"),
            b'$' => self.dollar = true,
            b'[' => {
                let label = matches!(previous, Some(b']' | b'[')) || rest.starts_with(b"^");
                self.opening = (!label && !self.in_url).then_some(at);
                (self.in_brackets, self.in_label) = (true, self.in_label || label);
            }
            b']' if !is_escaped(text, at) => {
                let opening = self.opening.take();
                (self.in_brackets, self.in_label) = (false, false);
                let link = structure.link_at(at);
                self.unsure |= link.is_none() && rest.starts_with(b"(");
                let link = link.filter(|link| opening == Some(link.range.start + usize::from(link.image)));
                return plain_destination(text, link.filter(|_| !self.unsure && !self.dollar)?);
            }
            b'<' if holding(&structure.html_blocks, at).is_some() => {}
            b'<' if is_escaped(text, at) => return (!self.unsure && !self.in_url).then_some(at..at + 1),
            b'<' => {
                self.in_url = false;
                self.unsure |=
                    may_take_a_backtick(rest) && (rest.starts_with(b"!") || !structure.is_html(at));
            }
            _ => {}
        }
        None
    }

    fn leaves_alone(&self, span: &[u8], has_table: bool, lines_may_part: bool) -> bool {
        let splits_cell = |at: usize| !span[..at].ends_with(b"\\") || span[..at].ends_with(b"\\\\");
        let goes_on = |at: usize| match &span[at + gap(&span[at..])..] {
            [b'-', b'-', next, ..] | [b'-', next, ..] | [next, ..] => next.is_ascii_alphabetic(),
            [] => false,
        };
        !(self.in_url
            || run(span, |byte| byte == b'`') > MAX_BACKTICKS
            || self.dollar && span.contains(&b'$')
            || self.in_label && span.contains(&b']')
            || self.in_brackets && span.windows(2).any(|pair| pair == b"]:")
            || has_table && memchr::memchr_iter(b'|', span).any(splits_cell)
            || memchr::memchr_iter(b'\n', span).any(|at| lines_may_part || !goes_on(at)))
    }
}

/// Whether the text after a `<` could be a tag, a comment or an autolink with a backtick in it.
fn may_take_a_backtick(rest: &[u8]) -> bool {
    let inside = &rest[..run(rest, |byte| byte != b'<')];
    let word = &inside[..run(inside, |byte| byte > b' ' && byte != b'>')];
    match rest.first() {
        Some(b'!') if rest.starts_with(b"!--") => {
            let body = &inside[3..];
            !body[run(body, |byte| byte != b'`' && byte != b'>').saturating_sub(2)..].starts_with(b"-->")
        }
        Some(b'!' | b'?') => true,
        first => {
            word.contains(&b'`') && word.iter().any(|byte| b":@".contains(byte))
                || first.is_some_and(u8::is_ascii_alphabetic)
                    && inside[..run(inside, |byte| byte != b'`' && byte != b'>')].contains(&b'=')
        }
    }
}

/// The destination of a link so simple that no renderer takes it for text, such as `logo@2x.png`.
fn plain_destination(text: &[u8], link: &Link) -> Option<Range<usize>> {
    let start = link.label_end + 2;
    let end = start + run(text.get(start..)?, |byte| byte > b' ' && !b"()<>[]\\`\"'$|\x7f".contains(&byte));
    let title = text.get(end..link.range.end - 1)?;
    let plain_title = title.is_empty() || title.starts_with(b" \"") && title.ends_with(b"\"");
    let one_cell = !text[link.range.clone()].iter().any(|byte| b"\n|<\\$".contains(byte));
    (plain_title && one_cell).then_some(start..end)
}
