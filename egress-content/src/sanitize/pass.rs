//! Cleans one block, by repeating passes over it until a pass removes nothing.

use std::borrow::Cow;
use std::ops::Range;

use super::blocks::{Cutter, is_at_margin, is_blank, lines, may_open_list, run, run_back, starts_like};
use super::structure::{SENTINEL, Structure};
use super::{Kind, Options, Removal, Sanitized, bare, destination};

/// Honest text needs two passes. The bound keeps the work linear when each removal uncovers another.
const MAX_PASSES: usize = 6;

/// The state carried from one block to the next. It depends on the output alone, so that sanitising
/// that output again changes nothing.
pub(super) struct Cleaner {
    pub(super) options: Options,
    /// See [`Structure::reopen`] and [`Structure::lasting_doubt`].
    reopen: String,
    in_doubt: bool,
    started: bool,
    after_list: bool,
    references: References,
    scratch: String,
}

/// Whether an allowed definition or a reference-style image has been kept. An image may use a definition from
/// anywhere in the text, so keeping one rules out the other.
#[derive(Clone, Copy, Default)]
pub(super) struct References {
    pub(super) image: bool,
    pub(super) allowed_definition: bool,
}

/// One reading of one block. `links`, `html` and `bare` add the methods that judge what it meets.
pub(super) struct Pass<'a> {
    pub(super) text: &'a str,
    pub(super) structure: &'a Structure,
    pub(super) options: &'a Options,
    pub(super) references: References,
    /// Whether a `![` has come that some renderer might pair with a later destination.
    pub(super) loose_image: bool,
    /// The range around the current offset that is neither inert nor already judged.
    pub(super) free: Range<usize>,
    /// How far words have been checked for escapes.
    pub(super) decoded_to: usize,
    /// The end of the last URL that stays because its host is allowed.
    pub(super) allowed_to: usize,
    /// How far the text has been searched in vain for `</script>`, and for `</style>`.
    pub(super) unclosed_to: [usize; 2],
    /// The end of the last tag that stays and that every parser takes for one.
    pub(super) tag_end: usize,
    edits: Vec<(Range<usize>, Cow<'static, str>)>,
    removals: &'a mut Vec<Removal>,
}

impl Cleaner {
    pub(super) fn new(options: Options) -> Self {
        let (reopen, scratch, references) = Default::default();
        Self {
            in_doubt: options.include_code,
            options,
            reopen,
            started: false,
            after_list: false,
            references,
            scratch,
        }
    }

    pub(super) fn clean(&mut self, block: &str, passes: usize, output: &mut Sanitized) {
        let block = self.align(block);
        let edited = if !self.needs_parser(block.as_bytes()) {
            None
        } else if passes == MAX_PASSES {
            self.pass(&block, &mut Vec::new()).map(|edited| {
                output.removals.push(Removal { kind: Kind::Tangle, host: None });
                blank_triggers(&edited)
            })
        } else {
            self.pass(&block, &mut output.removals)
        };
        let Some(edited) = edited else {
            let text = block.as_bytes();
            self.started |= !text.is_empty();
            if !is_blank(text) {
                self.after_list = lines(text).any(|line| may_open_list(&text[line]));
            }
            return output.text.push_str(&block);
        };
        // An edit can empty a line, where a second run would end the block, so the edited text is cut again.
        let (mut cutter, mut rest) = (Cutter::default(), edited.as_str());
        while let Some(length) = cutter.next(rest.as_bytes(), true) {
            self.clean(&rest[..length], (passes + 1).min(MAX_PASSES), output);
            rest = &rest[length..];
        }
    }

    /// Adjusts the start of the block so that it parses the same after the earlier output as it does alone.
    fn align<'a>(&self, mut block: &'a str) -> Cow<'a, str> {
        // Only some renderers skip a byte order mark, which matters if it stands before markup.
        if let Some(rest) = block.strip_prefix('\u{feff}').filter(|_| !self.started) {
            let heading = rest.starts_with('#') && !rest.contains(['`', '<', '~']);
            if !heading && !rest.starts_with(|c: char| c.is_alphabetic() || c == '{') {
                block = rest.trim_start_matches('\u{feff}');
            }
        }
        // Indentation that a removal uncovered would join the block to the list above.
        let text = block.as_bytes();
        let first = run(text, |byte| b" \t\r\n".contains(&byte));
        let line = first - run_back(&text[..first], |byte| matches!(byte, b' ' | b'\t'));
        if self.after_list && first < text.len() && !is_at_margin(&text[line..]) {
            return Cow::Owned([&block[..line], " ", &block[first..]].concat());
        }
        Cow::Borrowed(block)
    }

    fn needs_parser(&self, text: &[u8]) -> bool {
        let has = |needle: &[u8]| memchr::memmem::find(text, needle).is_some();
        match self.reopen.as_bytes() {
            [] => {
                has_trigger(text)
                    || memchr::memchr3(b'`', b'~', b'$', text).is_some()
                        && (has(b"```") || has(b"~~~") || has(b"$$"))
            }
            // An HTML block, or a fence that names its diagram's language.
            [b'<', ..] | [.., b'0'..=b'9' | b'a'..=b'z', b'\n'] => true,
            [mark, ..] => memchr::memchr(*mark, text).is_some(),
        }
    }

    /// Returns the edited block. If the block is clean, returns `None` and updates the state for the next block.
    fn pass(&mut self, block: &str, removals: &mut Vec<Removal>) -> Option<String> {
        let (start, length) = (self.reopen.len(), self.reopen.len() + block.len());
        self.fill_scratch(block);
        let structure = Structure::read(&self.scratch, length, self.in_doubt);
        let mut pass = Pass {
            text: &self.scratch[..length],
            structure: &structure,
            options: &self.options,
            references: self.references,
            loose_image: false,
            free: start..length,
            decoded_to: 0,
            allowed_to: 0,
            unclosed_to: [0; 2],
            tag_end: 0,
            edits: Vec::new(),
            removals,
        };
        pass.scan();
        pass.diagrams(start);
        if pass.edits.is_empty() {
            self.references = pass.references;
            (self.reopen, self.in_doubt) = (structure.reopen, structure.lasting_doubt);
            return None;
        }
        pass.edits.sort_by_key(|(range, _)| range.start);
        let (mut edited, mut at) = (String::with_capacity(block.len()), 0);
        for (range, replacement) in &pass.edits {
            edited.push_str(&block[at..(range.start - start).max(at)]);
            edited.push_str(replacement);
            at = at.max(range.end - start);
        }
        Some(edited + &block[at..])
    }

    fn fill_scratch(&mut self, block: &str) {
        self.scratch.clone_from(&self.reopen);
        // The parser does not always end a line at a lone CR, as renderers do.
        let mut at = 0;
        for end in
            memchr::memchr_iter(b'\r', block.as_bytes()).filter(|at| !block[at + 1..].starts_with('\n'))
        {
            self.scratch.extend([&block[at..end], "\n"]);
            at = end + 1;
        }
        self.scratch.push_str(&block[at..]);
        let last = self.scratch.strip_suffix('\n').map(|text| text.trim_end_matches([' ', '\t', '\r']));
        if last.is_some_and(|text| text.ends_with('\n')) {
            self.scratch.push_str(SENTINEL);
        }
    }
}

impl Pass<'_> {
    pub(super) fn replace(&mut self, range: Range<usize>, with: impl Into<Cow<'static, str>>) {
        self.free.start = self.free.start.max(range.end);
        self.edits.push((range, with.into()));
    }

    /// Deletes `range` and records it with the host that `url` names.
    pub(super) fn remove(&mut self, range: Range<usize>, kind: Kind, url: &str) {
        self.replace(range, "");
        self.record(kind, url);
    }

    pub(super) fn record(&mut self, kind: Kind, url: &str) {
        self.removals.push(Removal { kind, host: destination::host(url) });
    }

    fn scan(&mut self) {
        let (text, structure) = (self.text.as_bytes(), self.structure);
        for inert in structure.inert.iter().chain([&(text.len()..text.len())]) {
            self.free.end = inert.start;
            let mut at = self.free.start;
            while let Some(found) = text.get(at..inert.start).and_then(|free| free.iter().position(is_mark)) {
                at += found;
                match text[at] {
                    b'!' => self.image_opening(at),
                    b']' => self.label_end(at),
                    b'<' => self.angle_bracket(at),
                    b'\\' | b'&' => self.escaped_word(at),
                    _ => self.bare(at),
                }
                at = self.free.start.max(at + 1);
            }
            self.free.start = self.free.start.max(inert.end);
        }
    }
}

pub(super) const fn byte_set(bytes: &[u8]) -> [bool; 256] {
    let (mut set, mut at) = ([false; 256], 0);
    while at < bytes.len() {
        set[bytes[at] as usize] = true;
        at += 1;
    }
    set
}

/// Whether the byte is one of those without which no link, image, tag or address can be written.
fn is_mark(byte: &u8) -> bool {
    const MARKS: [bool; 256] = byte_set(b"!]<\\&:/.@");
    MARKS[usize::from(*byte)]
}

/// Whether a pass could find anything, whatever the structure.
fn has_trigger(text: &[u8]) -> bool {
    text.iter().enumerate().filter(|(_, byte)| is_mark(byte)).any(|(at, byte)| {
        match (byte, text.get(at + 1)) {
            (b'!', next) => next == Some(&b'['),
            (b']', next) => matches!(next, Some(b'(' | b':')),
            (b':' | b'/', next) => next == Some(&b'/'),
            (b'.', _) => at >= 3 && starts_like(&text[at - 3..], "www") || bare::host_end(text, at).is_some(),
            _ => true,
        }
    })
}

/// Blanks every byte that [`has_trigger`] looks for, so that no later pass has anything to do.
fn blank_triggers(block: &str) -> String {
    let www = |at: usize| at >= 3 && starts_like(&block.as_bytes()[at - 3..], "www.");
    block.char_indices().map(|(at, c)| if "[]<\\&/@?".contains(c) || www(at) { ' ' } else { c }).collect()
}
