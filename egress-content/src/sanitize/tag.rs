//! Reads the start tag at a `<` as a browser would.

use std::ops::Range;

use super::blocks::{gap, run};

pub(super) struct Tag {
    pub(super) name: String,
    pub(super) attributes: Vec<Attribute>,
    /// Just past the `>`, or where reading stopped.
    pub(super) end: usize,
    pub(super) ending: Ending,
}

pub(super) struct Attribute {
    /// The attribute's name and value, with the space before them.
    pub(super) whole: Range<usize>,
    pub(super) name: Range<usize>,
    pub(super) value: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Closed,
    /// Markdown takes it for text, unless it stands in an HTML block.
    Open,
    /// It may be a tag even so: it has a `<` in quotes, or a `>` that could be a quote mark.
    Unknown,
}

impl Tag {
    /// Reading stops at the next `<`, so that each byte is read for one tag only.
    pub(super) fn read(source: &str, start: usize) -> Self {
        let limit =
            memchr::memchr(b'<', &source.as_bytes()[start + 1..]).map_or(source.len(), |at| start + 1 + at);
        let text = &source.as_bytes()[..limit];
        let in_name = |byte: u8| !byte.is_ascii_whitespace() && !b"/>\x0b".contains(&byte);
        let mut at = start + 1 + run(&text[start + 1..], in_name);
        let name = source[start + 1..at].to_ascii_lowercase();
        let (mut attributes, mut open) = (Vec::new(), Ending::Open);
        let mut skip = |at: usize| {
            let length = gap(&text[at..]);
            open = if text[at..at + length].contains(&b'>') { Ending::Unknown } else { open };
            at + length
        };
        loop {
            let from = at;
            at = skip(at);
            match text.get(at) {
                None => return Self { name, attributes, end: at, ending: open },
                Some(b'>') => return Self { name, attributes, end: at + 1, ending: Ending::Closed },
                Some(b'/') => {
                    at += 1;
                    continue;
                }
                Some(_) => {}
            }
            let key = at..at + 1 + run(&text[at + 1..], |byte| in_name(byte) && byte != b'=');
            at = key.end;
            if text.get(skip(at)) != Some(&b'=') {
                continue;
            }
            let equals = skip(at);
            at = skip(equals + 1);
            let value = if let Some(&quote @ (b'"' | b'\'')) = text.get(at) {
                let Some(length) = memchr::memchr(quote, &text[at + 1..]) else {
                    let ending = if limit < source.len() { Ending::Unknown } else { open };
                    return Self { name, attributes, end: limit, ending };
                };
                at += length + 2;
                at - length - 1..at - 1
            } else {
                let length = run(&text[at..], |byte| !byte.is_ascii_whitespace() && byte != b'>');
                at += length;
                at - length..at
            };
            attributes.push(Attribute { whole: from..at, name: key, value });
        }
    }
}
