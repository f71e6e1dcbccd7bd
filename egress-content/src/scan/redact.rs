//! Masks a known credential in a response, chunk by chunk, without changing the response's length.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::decode::hex_byte;

const MASK: u8 = b'*';
/// Encoded forms shorter than this would match by chance.
const MIN_ENCODED: usize = 8;
/// The longest way to write one byte, as in `\u0041`.
const MAX_ESCAPE: usize = 6;

/// The forms in which a server might echo a credential. Build it once; clones share it.
#[derive(Clone)]
pub struct Credential(Arc<Forms>);

/// Masks one response. It must get plain bytes: undo any `Content-Encoding` first.
pub struct Redactor {
    credential: Credential,
    held: Vec<u8>,
}

impl Credential {
    /// `secret` is the credential alone, without a prefix such as `Bearer `.
    pub fn new(secret: &[u8]) -> Self {
        let hex: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
        let mut forms = vec![hex.to_uppercase().into_bytes(), hex.into_bytes()];
        for shift in 0..3 {
            let shifted = [&[0; 2][..shift], secret].concat();
            // Keeps only the base64 digits that do not depend on the bytes around the secret.
            let own = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
            for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                forms.extend(engine.encode(&shifted).as_bytes().get(own.clone()).map(<[u8]>::to_vec));
            }
        }
        forms.retain(|form| form.len() >= MIN_ENCODED);
        forms.extend((!secret.is_empty()).then(|| secret.to_vec()));
        forms.dedup();
        let mut starts = [[0; 256]; 2];
        let mut allow = |bit: usize, first: &[u8], second: &[u8]| {
            for (table, bytes) in starts.iter_mut().zip([first, second]) {
                bytes.iter().for_each(|&byte| table[usize::from(byte)] |= 1 << bit);
            }
        };
        for (bit, form) in forms.iter().enumerate() {
            match form[..] {
                [b' ', ..] | [_] => allow(bit, &[form[0], b'+'], &Vec::from_iter(0..=255)),
                _ => allow(bit, &form[..1], &[form[1], b'%', b'\\', b'+']),
            }
            allow(14, b"%", format!("{0:x}{0:X}", form[0] >> 4).as_bytes());
            allow(15, b"\\", &[b'u', form[0]]);
        }
        let in_word =
            |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_%\\".contains(&byte) || secret.contains(&byte);
        let in_word = std::array::from_fn(|byte| in_word(byte as u8));
        Self(Arc::new(Forms { forms, starts, in_word }))
    }

    /// The most bytes that one echo can take, with every character escaped.
    pub fn longest_echo(&self) -> usize {
        self.0.longest()
    }

    pub fn redactor(&self) -> Redactor {
        Redactor { credential: self.clone(), held: Vec::new() }
    }

    /// Masks something whole, such as a header's value.
    pub fn redact<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.mask(Cow::Borrowed(bytes), true).0
    }
}

impl Redactor {
    /// The bytes to pass on now: all but an unfinished word. If only true starts of the credential waited,
    /// an agent could have a server return its guesses, and learn the credential from where the chunks end.
    pub fn feed<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let text = if self.held.is_empty() { chunk.into() } else { [&self.held, chunk].concat().into() };
        let (text, clear) = self.credential.0.mask(text, false);
        let clear = clear.min(self.credential.0.last_word(&text));
        self.held = text[clear..].to_vec();
        match text {
            Cow::Borrowed(text) => text[..clear].into(),
            Cow::Owned(mut text) => {
                text.truncate(clear);
                text.into()
            }
        }
    }

    /// The bytes still held when the response, or one message of it, ends.
    pub fn finish(&mut self) -> Vec<u8> {
        self.credential.0.mask(std::mem::take(&mut self.held).into(), true).0.into_owned()
    }
}

struct Forms {
    forms: Vec<Vec<u8>>,
    /// A match can begin with two bytes if their entries in the two tables share a bit.
    starts: [[u16; 256]; 2],
    /// Every byte that a match can have, and all letters and digits.
    in_word: [bool; 256],
}

enum Match {
    Whole(usize),
    /// The text matches as far as it goes, but ends before the form does.
    Begun,
    No,
}

impl Forms {
    fn longest(&self) -> usize {
        MAX_ESCAPE * self.forms.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// Where the word at the end of `text` starts, as far back as a match could reach.
    fn last_word(&self, text: &[u8]) -> usize {
        let reach = self.longest();
        text.len()
            - text.iter().rev().take(reach).take_while(|&&byte| self.in_word[usize::from(byte)]).count()
    }

    fn next_start(&self, text: &[u8]) -> Option<usize> {
        let [first, second] = &self.starts;
        let begins = |pair: &[u8]| first[usize::from(pair[0])] & second[usize::from(pair[1])] != 0;
        text.windows(2).position(begins).or(text.len().checked_sub(1))
    }

    /// Masks `text`, and says how much of it no later byte can make part of a match.
    fn mask<'a>(&self, mut text: Cow<'a, [u8]>, complete: bool) -> (Cow<'a, [u8]>, usize) {
        let mut at = 0;
        while let Some(skipped) = self.next_start(&text[at..]) {
            at += skipped;
            let (mut longest, mut begun) = (0, false);
            for form in &self.forms {
                match compare(&text[at..], form, complete) {
                    Match::Whole(len) => longest = longest.max(len),
                    Match::Begun => begun = true,
                    Match::No => {}
                }
            }
            if begun && !complete {
                return (text, at);
            }
            if longest > 0 {
                text.to_mut()[at..at + longest].fill(MASK);
            }
            at += longest.max(1);
        }
        let len = text.len();
        (text, len)
    }
}

/// Compares the start of `text` with `form`, any byte of which may be escaped.
fn compare(text: &[u8], form: &[u8], complete: bool) -> Match {
    if text.first() == form.first() && text.starts_with(form) {
        return Match::Whole(form.len());
    }
    let mut at = 0;
    for &byte in form {
        at += match (escaped(&text[at..], byte), text.get(at)) {
            (Match::Whole(len), _) => len,
            (Match::Begun, _) if !complete => return Match::Begun,
            (_, Some(&next)) if next == byte || (next, byte) == (b'+', b' ') => 1,
            _ if text.len() < form.len() && form.starts_with(text) => return Match::Begun,
            _ => return Match::No,
        };
    }
    Match::Whole(at)
}

/// Compares the start of `text` with the percent and JSON escapes of `byte`.
fn escaped(text: &[u8], byte: u8) -> Match {
    let lead: &[u8] = match text {
        [b'\\', next @ (b'/' | b'"' | b'\\'), ..] if *next == byte => return Match::Whole(2),
        [b'\\', ..] => b"\\u00",
        [b'%', ..] | [] => b"%",
        _ => return Match::No,
    };
    match text.strip_prefix(lead) {
        Some(digits) if hex_byte(digits) == Some(byte) => Match::Whole(lead.len() + 2),
        Some([]) => Match::Begun,
        Some(&[high]) if hex_byte(&[high, b'0']) == Some(byte & 0xf0) => Match::Begun,
        None if lead.starts_with(text) => Match::Begun,
        _ => Match::No,
    }
}
