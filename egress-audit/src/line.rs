//! The bytes of one record: a chain position and a body go in, one line of printable ASCII comes out.

use std::fmt;
use std::io::{self, Write};
use std::time::SystemTime;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};
use sha2::{Digest, Sha256};

/// No line is longer, its newline included.
pub(crate) const MAX_LINE: usize = 1 << 20;
/// The records that the log writes of itself, and signs.
pub(crate) const SIGNED_EVENTS: [&str; 5] = ["file", "seal", "key", "repair", "retention"];
/// A string takes at most this many bytes in a line, not counting its quotes and the mark of a cut.
const MAX_STRING: usize = 2048;
const SIGNED_PREFIX: &[u8] = b"egress-audit-1 record\n";
const SIG_FIELD: &[u8] = b",\"sig\":\"";

pub(crate) type Hash = [u8; 32];

/// The fields of one seal. Kept off the host, it shows any later truncation or rewriting of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub seq: u64,
    pub time: String,
    pub prev: String,
    pub key: String,
    pub sig: String,
}

impl Checkpoint {
    /// Puts its seal's line together again, which is never long.
    pub(crate) fn is_signed_by(&self, signer: &VerifyingKey) -> bool {
        let Self { seq, time, prev, key, sig } = self;
        let line = format!(
            r#"{{"v":1,"seq":{seq},"time":"{time}","prev":"{prev}","event":"seal","key":"{key}","sig":"{sig}"}}"#
        );
        line.len() <= 512 && is_signed_by(line.as_bytes(), signer)
    }
}

/// The last record of a chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) seq: u64,
    pub(crate) hash: Hash,
}

/// A moment as records spell it: UTC, to the microsecond, of fixed width.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub(crate) Timestamp);

/// Fills `line` with the record that follows `head`, without its newline.
pub(crate) fn encode(line: &mut Vec<u8>, head: Head, time: Time, body: &impl Serialize) -> io::Result<()> {
    join(line, head, time, &encode_body(body)?)
}

/// A JSON object with the fields of a record that do not depend on its place in the chain.
pub(crate) fn encode_body(body: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    body.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Ascii::default()))?;
    Ok(bytes)
}

/// Like [`encode`], for a body that is encoded already.
pub(crate) fn join(line: &mut Vec<u8>, head: Head, time: Time, body: &[u8]) -> io::Result<()> {
    line.clear();
    write!(line, r#"{{"v":1,"seq":{},"time":"{time}","prev":""#, head.seq.saturating_add(1))?;
    line.extend_from_slice(&hex_of(&head.hash));
    line.extend_from_slice(b"\",");
    line.extend_from_slice(body.strip_prefix(b"{").ok_or(io::ErrorKind::InvalidData)?);
    Ok(())
}

/// Adds `sig` as the last field, over all the bytes before it.
pub(crate) fn sign(line: &mut Vec<u8>, key: &SigningKey) {
    line.pop();
    let signature = key.sign(&[SIGNED_PREFIX, line].concat());
    line.extend_from_slice(SIG_FIELD);
    line.extend_from_slice(hex::encode(signature.to_bytes()).as_bytes());
    line.extend_from_slice(b"\"}");
}

/// Whether `line` ends in exactly the `sig` field that `key` would have given it.
pub(crate) fn is_signed_by(line: &[u8], key: &VerifyingKey) -> bool {
    let check = || {
        let (rest, digits) = line.strip_suffix(b"\"}")?.split_last_chunk::<128>()?;
        let signed = [SIGNED_PREFIX, rest.strip_suffix(SIG_FIELD)?].concat();
        key.verify_strict(&signed, &signature(digits)?).ok()
    };
    check().is_some()
}

/// Takes lower case only: nothing covers the last seal's signature, so it must have one spelling.
pub(crate) fn signature(digits: &[u8]) -> Option<Signature> {
    let bytes = hex::FromHex::from_hex(digits).ok()?;
    (!digits.iter().any(u8::is_ascii_uppercase)).then(|| Signature::from_bytes(&bytes))
}

pub(crate) fn hash(line: &[u8]) -> Hash {
    Sha256::digest(line).into()
}

pub(crate) fn hex_of(hash: &Hash) -> [u8; 64] {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut digits = [0; 64];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(hash) {
        *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]];
    }
    digits
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        let time = Timestamp::try_from(time.max(SystemTime::UNIX_EPOCH)).unwrap_or(Timestamp::MAX);
        Time(Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.0)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Writes JSON strings as printable ASCII, cut to [`MAX_STRING`] bytes and then ended with an ellipsis.
#[derive(Default)]
struct Ascii {
    wanted: usize,
}

impl Ascii {
    fn has_room(&mut self, bytes: usize) -> bool {
        self.wanted += bytes;
        self.wanted <= MAX_STRING
    }
}

impl Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if self.wanted + text.len() <= MAX_STRING && text.bytes().fold(0, u8::max) < 0x7f {
            self.wanted += text.len();
            return out.write_all(text.as_bytes());
        }
        for c in text.chars() {
            let plain = c < '\x7f';
            if !self.has_room(if plain { 1 } else { 6 * c.len_utf16() }) {
                break;
            } else if plain {
                out.write_all(&[c as u8])?;
            } else {
                c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            }
        }
        Ok(())
    }

    fn write_char_escape<W: ?Sized + Write>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        let width = if matches!(escape, CharEscape::AsciiControl(_)) { 6 } else { 2 };
        if self.has_room(width) { CompactFormatter.write_char_escape(out, escape) } else { Ok(()) }
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        let cut = std::mem::take(&mut self.wanted) > MAX_STRING;
        out.write_all(if cut { b"\\u2026\"" } else { b"\"" })
    }
}
