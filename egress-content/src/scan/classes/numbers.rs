//! Payment cards, phone numbers and IBANs, found in runs of digits and their punctuation.

use std::ops::Range;

use super::Value;
use crate::scan::bytes::{after, before, follows, leading, trailing};

type Found<'a> = dyn FnMut(Value<'_>) + 'a;

/// Phone numbers are compared by this many final digits, so that `+44 20…` and `020…` are one.
const PHONE_TAIL: usize = 9;

pub(super) fn cards(text: &[u8], run: Range<usize>, found: &mut Found<'_>) {
    if run.len() < 13 {
        return;
    }
    for first in groups(text, run.clone()) {
        let is_fraction = before(text, first.start) == b'.' && first.len() > 4 && first.start > run.start;
        if first.len() < 4 || !matches!(text[first.start], b'2'..=b'6') || is_fraction {
            continue;
        }
        let mut digits = Digits::default();
        for group in groups(text, first.start..run.end) {
            if !digits.push(&text[group.clone()]) || digits.len > 19 {
                break;
            }
            let range = first.start..group.end;
            if is_card(digits.get()) && stands_alone(text, &range) {
                found(Value { range, normal: digits.get(), evident: true });
            }
            if group.len() < 4 {
                break;
            }
        }
    }
}

pub(super) fn phones(text: &[u8], run: Range<usize>, found: &mut Found<'_>) {
    let mut recent: [Range<usize>; 8] = Default::default();
    for (count, last) in groups(text, run).enumerate() {
        recent[count % 8] = last.clone();
        if after(text, last.end).is_ascii_alphabetic() {
            continue;
        }
        // Each number that ends with this group, from the shortest to the longest.
        let (mut lengths, mut total) = ([0; 8], 0);
        let mut best: Option<(usize, usize, bool)> = None;
        for back in 0..=count.min(7) {
            let first = &recent[(count - back) % 8];
            lengths[7 - back] = first.len();
            total += first.len();
            if total > 15 {
                break;
            }
            if total >= 8 && !before(text, first.start).is_ascii_alphabetic() {
                let evident = is_phone(text, first.start..last.end, &lengths[7 - back..], total);
                if evident || best.is_none_or(|(_, total, _)| total < PHONE_TAIL) {
                    best = Some((first.start, total, evident));
                }
            }
        }
        if let Some((start, _, evident)) = best {
            let mut digits = Digits::default();
            groups(text, start..last.end).all(|group| digits.push(&text[group]));
            let normal = &digits.get()[digits.len.saturating_sub(PHONE_TAIL)..];
            found(Value { range: start..last.end, normal, evident });
        }
    }
}

/// The IBAN that has this run as its first long stretch of digits.
pub(super) fn iban(text: &[u8], run: Range<usize>, found: &mut Found<'_>) {
    let is_part = |byte: u8| byte.is_ascii_alphanumeric() || byte == b' ' || byte == b'-';
    for start in run.start - trailing(&text[..run.start], 24, is_part)..run.start {
        let [a, b, b'0'..=b'9', b'0'..=b'9', ..] = text[start..] else { continue };
        if !a.is_ascii_alphabetic() || before(text, start).is_ascii_alphanumeric() {
            continue;
        }
        let Some(len) = iban_length([a, b].map(|letter| letter.to_ascii_uppercase())) else { continue };
        let mut normal = Digits::default();
        let mut end = start;
        while normal.len < len && end < text.len().min(start + 2 * len) && is_part(text[end]) {
            if text[end].is_ascii_alphanumeric() {
                normal.push(&[text[end].to_ascii_uppercase()]);
            }
            end += 1;
        }
        if normal.len == len && !after(text, end).is_ascii_alphanumeric() && is_mod_97(normal.get()) {
            found(Value { range: start..end, normal: normal.get(), evident: true });
        }
    }
}

/// Up to the 34 characters of the longest IBAN.
struct Digits {
    bytes: [u8; 34],
    len: usize,
}

impl Default for Digits {
    fn default() -> Self {
        Self { bytes: [0; 34], len: 0 }
    }
}

impl Digits {
    /// Appends the digits, and returns whether they fitted.
    fn push(&mut self, more: &[u8]) -> bool {
        let Some(free) = self.bytes.get_mut(self.len..self.len + more.len()) else { return false };
        free.copy_from_slice(more);
        self.len += more.len();
        true
    }

    fn get(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

fn groups(text: &[u8], mut rest: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = rest.find(|&at| text[at].is_ascii_digit())?;
        rest.start = start + leading(&text[start..rest.end], usize::MAX, |byte| byte.is_ascii_digit());
        Some(start..rest.start)
    })
}

fn stands_alone(text: &[u8], range: &Range<usize>) -> bool {
    !before(text, range.start).is_ascii_alphanumeric() && !after(text, range.end).is_ascii_alphanumeric()
}

/// Whether the digits have a card network's prefix and length, and pass the Luhn check.
fn is_card(digits: &[u8]) -> bool {
    let issued = match digits {
        [b'4', ..] => matches!(digits.len(), 13 | 16 | 19),
        [b'5', b'1'..=b'5', ..] | [b'2', b'2'..=b'7', ..] => digits.len() == 16,
        [b'3', b'4' | b'7', ..] => digits.len() == 15,
        [b'3', b'0' | b'6' | b'8' | b'9', ..] => matches!(digits.len(), 14 | 16),
        [b'3', b'5', ..] | [b'6', b'0' | b'2' | b'4' | b'5' | b'7', ..] => matches!(digits.len(), 16 | 19),
        _ => false,
    };
    let weigh = |(place, digit): (usize, &u8)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    };
    issued && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

/// Whether digits in groups of these lengths are written, or labelled, as a phone number is.
fn is_phone(text: &[u8], range: Range<usize>, lengths: &[usize], total: usize) -> bool {
    let start = range.start - usize::from(before(text, range.start) == b'(');
    let (first, lead) = (text[range.start], before(text, start));

    let continues = |sign: u8, next: u8| b" .-".contains(&sign) && next.is_ascii_digit();
    let (left, right) = (before(text, start.wrapping_sub(1)), after(text, range.end + 1));
    let goes_on = continues(after(text, range.end), right);
    if lead == b'+' {
        return first != b'0' && !left.is_ascii_alphanumeric() && (total >= 10 || !goes_on);
    }
    if continues(lead, left) || goes_on {
        return false;
    }
    let is_dated = matches!(lengths, [2, 2, 4, ..] | [4, 2, 2, ..]) && total != 10 || lengths == [2, 2, 4, 2];
    match lengths {
        [3, 3, 4] if first >= b'2' => true,
        [1, 3, 3, 4] if first == b'1' => true,
        [2..=5, _, ..] if first == b'0' && matches!(total, 10 | 11) && !is_dated => true,
        _ => {
            let label_end = start - trailing(&text[..start], 8, |byte| !byte.is_ascii_alphanumeric());
            let labels = [("phone", 13), ("mobile", 13), ("tel", 3), ("cell", 4), ("fax", 3)];
            before(text, label_end).is_ascii_alphabetic()
                && labels.iter().any(|&(word, reach)| follows(text, label_end, reach, word))
        }
    }
}

fn iban_length(country: [u8; 2]) -> Option<usize> {
    const LENGTHS: [(usize, &str); 18] = [
        (15, "NO"),
        (16, "BE"),
        (18, "DKFIFKFOGLNLSD"),
        (19, "MKSI"),
        (20, "ATBAEEKZLTLUMNXK"),
        (21, "CHHRLILV"),
        (22, "BGBHCRDEGBGEIEMERSVA"),
        (23, "AEGIILIQOMSOTL"),
        (24, "ADCZESMDPKROSASESKTNVG"),
        (25, "LYPTST"),
        (26, "ISTR"),
        (27, "BIDJFRGRITMCMRSM"),
        (28, "ALAZBYCYDOGTHNHULBNIPLSV"),
        (29, "BREGPSQAUA"),
        (30, "JOKWMUYE"),
        (31, "MTSC"),
        (32, "LC"),
        (33, "RU"),
    ];
    LENGTHS.iter().find(|(_, codes)| codes.as_bytes().as_chunks().0.contains(&country)).map(|&(len, _)| len)
}

fn is_mod_97(iban: &[u8]) -> bool {
    let remainder = iban[4..].iter().chain(&iban[..4]).fold(0, |remainder, &byte| match byte {
        b'0'..=b'9' => (remainder * 10 + u32::from(byte - b'0')) % 97,
        _ => (remainder * 100 + u32::from(byte - b'A') + 10) % 97,
    });
    remainder == 1
}
