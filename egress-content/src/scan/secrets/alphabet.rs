//! The characters of which tokens are made, and how strictly they are held to them.

use crate::scan::bytes::is_base64;

#[derive(Clone, Copy)]
pub(super) enum Set {
    Digit,
    Hex,
    /// Capitals and digits.
    Upper,
    Alnum,
    /// Letters, digits, `-` and `_`.
    Url,
    /// Either base64 alphabet, and padding.
    Base64,
}

impl Set {
    pub(super) fn has(self, byte: u8, any_case: bool) -> bool {
        match self {
            Self::Digit => byte.is_ascii_digit(),
            Self::Hex => byte.is_ascii_hexdigit(),
            Self::Upper if !any_case => byte.is_ascii_uppercase() | byte.is_ascii_digit(),
            Self::Upper | Self::Alnum => byte.is_ascii_alphanumeric(),
            Self::Url => byte.is_ascii_alphanumeric() | (byte == b'-') | (byte == b'_'),
            Self::Base64 => is_base64(byte) | (byte == b'='),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::scan) enum Strictness {
    Exact,
    /// For text that may have been lower-cased: case and checksums are not held against a token.
    Lenient,
}
