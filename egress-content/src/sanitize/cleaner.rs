//! Cleans one block, by repeating passes over it until a pass removes nothing.

use std::borrow::Cow;

use super::blocks::{Cutter, is_at_margin, is_blank, lines, may_open_list, run, run_back, starts_like};
use super::options::Options;
use super::output::{Kind, Removal, Sanitized};
use super::parse::SENTINEL;
use super::pass::{Pass, References, byte_set};
use super::{bare, parse};

/// Honest text needs two passes. The bound keeps the work linear when each removal uncovers another.
const MAX_PASSES: usize = 6;

/// The state carried from one block to the next. It depends on the output alone, so that sanitising
/// that output again changes nothing.
pub(super) struct Cleaner {
    pub(super) options: Options,
    /// The `reopen` and `lasting_doubt` of the last block's `Structure`.
    reopen: String,
    in_doubt: bool,
    started: bool,
    after_list: bool,
    references: References,
    scratch: String,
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
        let structure = parse::structure(&self.scratch, length, self.in_doubt);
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
        scan(&mut pass);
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

/// Has the pass judge each mark that is not inert.
fn scan(pass: &mut Pass<'_>) {
    let (text, structure) = (pass.text.as_bytes(), pass.structure);
    for inert in structure.inert.iter().chain([&(text.len()..text.len())]) {
        pass.free.end = inert.start;
        let mut at = pass.free.start;
        while let Some(found) = text.get(at..inert.start).and_then(|free| free.iter().position(is_mark)) {
            at += found;
            match text[at] {
                b'!' => pass.image_opening(at),
                b']' => pass.label_end(at),
                b'<' => pass.angle_bracket(at),
                b'\\' | b'&' => pass.escaped_word(at),
                _ => pass.bare(at),
            }
            at = pass.free.start.max(at + 1);
        }
        pass.free.start = pass.free.start.max(inert.end);
    }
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
