//! Decompression and redaction give the same result however their input is cut: the same bytes, or a refusal
//! both ways. The first byte chooses the coding and the size of the pieces.
#![no_main]

use egress_content::scan::{Credential, DecodeError, Decoder};

const CODINGS: [&str; 6] = ["gzip", "deflate", "br", "zstd", "br, gzip", "identity"];
const MOST: usize = 1 << 20;

fn decode(coding: &str, bytes: &[u8], chunk: usize) -> Result<Vec<u8>, DecodeError> {
    let (mut decoder, mut plain) = (Decoder::new(Some(coding)).unwrap(), Vec::new());
    for chunk in bytes.chunks(chunk) {
        let left = MOST.saturating_sub(plain.len());
        decoder.feed(chunk, left, |block| plain.extend_from_slice(block))?;
    }
    decoder.finish().map(|()| plain)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&how, bytes)) = input.split_first() else { return };
    let (coding, chunk) = (CODINGS[usize::from(how) % CODINGS.len()], 1 + usize::from(how) / CODINGS.len());
    match [usize::MAX, chunk].map(|chunk| decode(coding, bytes, chunk)) {
        [Ok(whole), Ok(pieces)] => assert!(whole == pieces, "other bytes in pieces"),
        [Err(_), Err(_)] => {}
        // The limit is for one call, and also counts the bytes between two codings, which `decode` cannot see.
        [Err(DecodeError::TooLarge), Ok(_)] if coding.contains(',') => {}
        // zstd decodes a small frame that arrives whole without a window, and so does not check the window's size.
        [Ok(_), Err(DecodeError::Damaged)] if coding == "zstd" => {}
        [Err(error), Ok(_)] => panic!("refused whole, accepted in pieces: {error}"),
        [Ok(_), Err(error)] => panic!("accepted whole, refused in pieces: {error}"),
    }

    const SECRET: &[u8] = b"held/by+the/gateway";
    let credential = Credential::new(SECRET);
    let (mut redactor, mut streamed) = (credential.redactor(), Vec::new());
    bytes.chunks(chunk).for_each(|chunk| streamed.extend_from_slice(&redactor.feed(chunk)));
    streamed.extend(redactor.finish());
    assert_eq!(streamed, *credential.redact(bytes));
    assert!(streamed.len() == bytes.len() && !streamed.windows(SECRET.len()).any(|window| window == SECRET));
});
