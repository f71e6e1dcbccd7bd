//! Encoders, to hide things in.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

pub(crate) type Wrap = fn(&[u8]) -> Vec<u8>;

/// Encodings that turn any bytes into text.
pub(crate) const TEXTUAL: &[(&str, Wrap)] = &[
    ("percent", percent),
    ("percent, every byte", |bytes| each(bytes, |byte| format!("%{byte:02x}"))),
    ("\\x", |bytes| each(bytes, |byte| format!("\\x{byte:02x}"))),
    ("base64", base64),
    ("base64url", |bytes| URL_SAFE_NO_PAD.encode(bytes).into()),
    ("MIME base64", |bytes| lines(&base64(bytes), 76, "\r\n")),
    ("indented base64", |bytes| lines(&base64(bytes), 64, "\n    ")),
    ("base32", base32),
    ("wrapped lower-case base32", |bytes| lines(&base32(bytes).to_ascii_lowercase(), 76, "\n")),
    ("hex", hex),
    ("wrapped capital hex", |bytes| lines(&hex(bytes).to_ascii_uppercase(), 60, "\n")),
];

/// Encodings of ASCII text.
pub(crate) const OF_TEXT: &[(&str, Wrap)] = &[
    ("json", json),
    ("json twice", |text| json(&json(text))),
    ("\\u", |text| each(text, |byte| format!("\\u{byte:04x}"))),
    ("html", |text| each(text, |byte| format!("&#{byte};"))),
    ("utf-16", |text| [0xff, 0xfe].into_iter().chain(text.iter().flat_map(|&byte| [byte, 0])).collect()),
];

pub(crate) const WITH_MAGIC: &[(&str, Wrap)] =
    &[("gzip", gzip), ("zlib", zlib), ("zstd", zstd), ("zip", zip), ("xz", xz), ("bzip2", bzip2)];

/// By their `Content-Encoding`.
pub(crate) const CODINGS: &[(&str, Wrap)] = &[
    ("gzip", gzip),
    ("deflate", zlib),
    ("deflate", deflate),
    ("br", brotli),
    ("zstd", zstd),
    ("br, GZIP", |bytes| gzip(&brotli(bytes))),
];

pub(crate) fn json(text: &[u8]) -> Vec<u8> {
    serde_json::Value::from(String::from_utf8_lossy(text)).to_string().replace('/', "\\/").into()
}

pub(crate) fn percent(bytes: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(&form(bytes)).replace('+', "%20").into()
}

pub(crate) fn form(bytes: &[u8]) -> Vec<u8> {
    String::from_iter(url::form_urlencoded::byte_serialize(bytes)).into()
}

pub(crate) fn base64(bytes: &[u8]) -> Vec<u8> {
    STANDARD.encode(bytes).into()
}

pub(crate) fn base32(bytes: &[u8]) -> Vec<u8> {
    let bit = |at: usize| bytes.get(at / 8).map_or(0, |byte| usize::from(byte >> (7 - at % 8) & 1));
    let digit = |index: usize| (0..5).fold(0, |value, place| value << 1 | bit(index * 5 + place));
    let digits =
        (0..(bytes.len() * 8).div_ceil(5)).map(|index| b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[digit(index)]);
    digits.chain([b'='; 6]).take(bytes.len().div_ceil(5) * 8).collect()
}

pub(crate) fn hex(bytes: &[u8]) -> Vec<u8> {
    each(bytes, |byte| format!("{byte:02x}"))
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    drain(GzEncoder::new(bytes, Compression::default()))
}

pub(crate) fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).expect("memory does not fail")
}

pub(crate) fn xz(bytes: &[u8]) -> Vec<u8> {
    let options = lzma_rust2::XzOptions::with_preset(0);
    let mut writer = lzma_rust2::XzWriter::new(Vec::new(), options).expect("a preset is valid");
    writer.write_all(bytes).and_then(|()| writer.finish()).expect("memory does not fail")
}

pub(crate) fn bzip2(bytes: &[u8]) -> Vec<u8> {
    drain(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast()))
}

pub(crate) fn brotli(bytes: &[u8]) -> Vec<u8> {
    drain(brotli::CompressorReader::new(bytes, 4096, 2, 16))
}

pub(crate) fn multipart(headers: &str, content: &[u8]) -> Vec<u8> {
    let head = format!("--edge\r\nContent-Disposition: form-data; name=\"file\"\r\n{headers}\r\n");
    [head.as_bytes(), content, b"\r\n--edge--\r\n"].concat()
}

pub(crate) fn each(bytes: &[u8], spell: fn(u8) -> String) -> Vec<u8> {
    bytes.iter().copied().map(spell).collect::<String>().into()
}

pub(crate) fn lines(text: &[u8], width: usize, end: &str) -> Vec<u8> {
    text.chunks(width).collect::<Vec<_>>().join(end.as_bytes())
}

pub(crate) fn zlib(bytes: &[u8]) -> Vec<u8> {
    drain(ZlibEncoder::new(bytes, Compression::new(2 + bytes.len() as u32 % 8)))
}

fn deflate(bytes: &[u8]) -> Vec<u8> {
    drain(DeflateEncoder::new(bytes, Compression::default()))
}

/// One entry of an archive that was written as a stream, so that its header has no sizes.
pub(crate) fn zip(bytes: &[u8]) -> Vec<u8> {
    [&b"PK\x03\x04\x14\0\x08\0\x08\0"[..], &[0; 16], b"\x04\0\0\0.env", &deflate(bytes)].concat()
}

fn drain(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).expect("memory does not fail");
    bytes
}
