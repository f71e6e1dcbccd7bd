//! The framing in which S3's clients send a body: chunks that may each be signed, and then a checksum.

use memchr::memmem;

/// The longest line before a chunk, and the longest that the trailers may be in all.
const MAX_FRAMING: usize = 512;

/// A body taken apart. Not every client declares the framing, so it is known by its form.
pub struct AwsChunked {
    pub data: Vec<u8>,
    /// The lengths, signatures and trailers, which leave as well.
    pub(in crate::scan) framing: Vec<u8>,
}

impl AwsChunked {
    /// `None` unless all of `body` is framed, with nothing but signatures and `x-amz-` trailers beside the data.
    pub fn parse(mut body: &[u8]) -> Option<Self> {
        let (mut data, mut framing) = (Vec::new(), Vec::new());
        loop {
            let digits = body.iter().take(16).position(|byte| !byte.is_ascii_hexdigit())?;
            let (length, rest) = body.split_at(digits);
            let length = usize::from_str_radix(str::from_utf8(length).ok()?, 16).ok()?;
            let rest = match rest.strip_prefix(b";chunk-signature=") {
                Some(signed) => {
                    let end = memmem::find(&signed[..signed.len().min(MAX_FRAMING)], b"\r\n")?;
                    // Signatures of SigV4a are padded with stars.
                    signed[..end]
                        .iter()
                        .all(|byte| byte.is_ascii_hexdigit() || *byte == b'*')
                        .then_some(&signed[end..])?
                }
                None => rest,
            };
            let rest = rest.strip_prefix(b"\r\n")?;
            framing.extend_from_slice(&body[..body.len() - rest.len()]);
            if length == 0 {
                let is_trailer = |line: &[u8]| line.is_empty() || line.starts_with(b"x-amz-");
                let mut lines = rest.split(|byte| matches!(byte, b'\r' | b'\n'));
                return (rest.len() <= MAX_FRAMING && lines.all(is_trailer)).then(|| {
                    framing.extend_from_slice(rest);
                    Self { data, framing }
                });
            }
            let (chunk, rest) = rest.split_at_checked(length)?;
            body = rest.strip_prefix(b"\r\n")?;
            data.reserve(chunk.len() + body.len());
            data.extend_from_slice(chunk);
        }
    }
}
