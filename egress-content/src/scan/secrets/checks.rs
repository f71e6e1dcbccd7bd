//! What tells a token from text of the same shape: checksums, structure and randomness.

use std::ops::Range;

use super::alphabet::Set;
use crate::scan::bytes::{after, follows, leading, trailing};

#[derive(Clone, Copy)]
pub(super) enum Check {
    /// The last six characters are the CRC-32 of the rest of the body, in base 62.
    Crc32Base62,
    /// The last eight are the CRC-32 of all that stands before the `_` before them, in little-endian hex.
    Crc32Hex,
    Bech32,
    /// The prefix is the start of the second part; a header stands before it.
    Jwt,
    /// A key id that is not the public half of a presigned URL or a signed request.
    AwsKeyId,
    /// The prefix follows a bot's number.
    BotNumber,
}

impl Check {
    /// Whether passing this check is too unlikely to be chance, wherever the token stands.
    pub(super) fn is_proof(self, lenient: bool) -> bool {
        match self {
            Self::Crc32Base62 | Self::Crc32Hex | Self::Bech32 => !lenient,
            Self::Jwt | Self::BotNumber => true,
            Self::AwsKeyId => false,
        }
    }

    /// Where the token with its prefix at `at` starts, if it passes.
    pub(super) fn start(self, text: &[u8], at: usize, body: Range<usize>, lenient: bool) -> Option<usize> {
        let (token, body) = (&text[at..body.end], &text[body]);
        let passes = match self {
            Self::Crc32Base62 | Self::Crc32Hex | Self::Bech32 if lenient => true,
            Self::Crc32Base62 => {
                let (random, sum) = body.split_at(body.len() - 6);
                from_base62(sum) == u64::from(crc32fast::hash(random))
            }
            Self::Crc32Hex => {
                let sum = crc32fast::hash(&token[..token.len() - 9]).swap_bytes();
                token.ends_with(format!("{sum:08x}").as_bytes())
            }
            Self::Bech32 => is_bech32(&token[..token.len() - body.len() - 1], body),
            Self::AwsKeyId => {
                let signs = follows(text, at, 24, "credential") && b"/%\\".contains(&after(text, at + 20));
                let presigned = signs || follows(text, at, 20, "AWSAccessKeyId");
                !presigned && body.iter().all(|byte| !b"0189".contains(byte)) && !is_name(body, lenient)
            }
            Self::BotNumber => {
                let digits = trailing(&text[..at], 12, |byte| byte.is_ascii_digit());
                return (digits >= 8).then_some(at - digits);
            }
            Self::Jwt => {
                let header = &text[at - trailing(&text[..at], usize::MAX, is_url)..at];
                let brace = header.windows(3).position(|start| start.eq_ignore_ascii_case(b"eyJ"))?;
                let start = at - header.len() + brace;
                let presigned = [("jwt=", "sig="), ("jwt%3D", "sig%3D")].iter().any(|(name, signature)| {
                    text[..start].ends_with(name.as_bytes()) && follows(text, start, 1024, signature)
                });
                return (!presigned).then_some(start);
            }
        };
        passes.then_some(at)
    }
}

pub(super) fn starts_jwt(text: &[u8]) -> bool {
    text.starts_with(b"eyJ") && text[leading(text, 4096, is_url)..].starts_with(b".eyJ")
}

/// Whether there are too many different characters for a stand-in such as `xxxxxxxx`.
pub(super) fn is_varied(body: &[u8]) -> bool {
    let seen = body.iter().fold(0_u128, |seen, byte| seen | 1 << (byte & 127));
    seen.count_ones() as usize >= (body.len() / 3).min(7)
}

/// Whether `body` reads as words, like `your-api-key-goes-here` or `Sha256WithRsaEncryption`.
pub(super) fn is_wordy(body: &[u8]) -> bool {
    digit_groups(body) <= 2 && is_mostly_words(body)
}

/// Like [`is_wordy`], but with any count of numbers among the words.
pub(super) fn is_mostly_words(body: &[u8]) -> bool {
    let same_word = |a: &u8, b: &u8| {
        (a.is_ascii_alphabetic() && b.is_ascii_lowercase())
            || (a.is_ascii_uppercase() && b.is_ascii_uppercase())
    };
    let is_word = |word: &&[u8]| {
        let one_case =
            word[1..].iter().all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase);
        word.len() >= 3 && one_case && vowels(word) * 5 >= word.len()
    };
    let in_words: usize = body.chunk_by(same_word).filter(is_word).map(<[u8]>::len).sum();
    let letters = body.iter().filter(|byte| byte.is_ascii_alphabetic()).count();
    let has_non_hex = body.iter().any(|byte| byte.is_ascii_alphabetic() && !byte.is_ascii_hexdigit());
    has_non_hex && in_words * 4 >= letters * 3 && vowels(body) * 4 >= letters
}

/// Whether a value with no prefix to vouch for it looks generated.
pub(super) fn is_random(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let humps = value.windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let changes = humps.count() + 2 * digit_groups(value);
    let counts_up = || value.windows(2).filter(|pair| pair[0].wrapping_add(1) == pair[1]).count();
    let is_type = || {
        ["Key", "Secret", "Token"].iter().any(|word| memchr::memmem::find(value, word.as_bytes()).is_some())
    };
    changes >= 4
        && has(u8::is_ascii_alphabetic)
        && (has(u8::is_ascii_digit) || !is_type())
        && counts_up() * 2 < value.len()
        && is_varied(value)
        && !is_wordy(value)
}

/// Whether the rest of a key id is plain words, as in `asiapacificregion`.
fn is_name(body: &[u8], lenient: bool) -> bool {
    lenient && body.iter().all(u8::is_ascii_lowercase) && vowels(body) >= 6
}

fn vowels(text: &[u8]) -> usize {
    text.iter().filter(|byte| matches!(*byte | 0x20, b'a' | b'e' | b'i' | b'o' | b'u' | b'y')).count()
}

fn digit_groups(text: &[u8]) -> usize {
    text.split(|byte| !byte.is_ascii_digit()).filter(|group| !group.is_empty()).count()
}

fn is_url(byte: u8) -> bool {
    Set::Url.has(byte, false)
}

fn from_base62(digits: &[u8]) -> u64 {
    let value = |digit: u8| match digit {
        b'0'..=b'9' => digit - b'0',
        b'A'..=b'Z' => digit - b'A' + 10,
        _ => digit.wrapping_sub(b'a' - 36),
    };
    digits.iter().fold(0, |number, &digit| number * 62 + u64::from(value(digit)))
}

/// The checksum of BIP 173.
fn is_bech32(label: &[u8], data: &[u8]) -> bool {
    const DIGITS: &[u8] = b"QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L";
    const GENERATOR: [u32; 5] = [0x3b6a_57b2, 0x2650_8e6d, 0x1ea1_19fa, 0x3d42_33dd, 0x2a14_62b3];
    let label = label.iter().map(|byte| u32::from(byte.to_ascii_lowercase()));
    let data = data.iter().map(|byte| DIGITS.iter().position(|digit| digit == byte).unwrap_or(32) as u32);
    let values =
        label.clone().map(|byte| byte >> 5).chain([0]).chain(label.map(|byte| byte & 31)).chain(data);
    let sum = values.fold(1, |sum: u32, value| {
        let taps = GENERATOR.iter().enumerate().filter(|(bit, _)| sum >> (25 + bit) & 1 == 1);
        taps.fold((sum & 0x1ff_ffff) << 5 ^ value, |sum, (_, tap)| sum ^ tap)
    });
    sum == 1
}
