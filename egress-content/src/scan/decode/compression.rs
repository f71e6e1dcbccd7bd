//! Compressed bytes go in, in any chunks, and plain bytes come out in small blocks, up to a limit.

use super::error::DecodeError;
use super::stage::{STREAMED_WINDOW, Stage};
use crate::scan::finding::Encoding;

const MAX_CODINGS: usize = 4;

/// Undoes a `Content-Encoding` as the bytes arrive.
pub struct Decoder {
    /// Outermost first.
    stages: Vec<Stage>,
}

impl Decoder {
    pub fn new(content_encoding: Option<&str>) -> Result<Self, DecodeError> {
        let mut stages = Vec::new();
        for coding in content_encoding.unwrap_or("").rsplit(',') {
            let encoding = match coding.trim().to_ascii_lowercase().as_str() {
                // S3's framing is taken off by `AwsChunked`. Some stores repeat its name on a plain download.
                "" | "identity" | "aws-chunked" => continue,
                _ if stages.len() == MAX_CODINGS => return Err(DecodeError::UnknownCoding),
                "gzip" | "x-gzip" => Encoding::Gzip,
                "deflate" => Encoding::Deflate,
                "br" => Encoding::Brotli,
                "zstd" => Encoding::Zstd,
                _ => return Err(DecodeError::UnknownCoding),
            };
            stages.push(Stage::new(encoding, STREAMED_WINDOW));
        }
        Ok(Self { stages })
    }

    /// Whether bytes pass through unchanged.
    pub fn is_identity(&self) -> bool {
        self.stages.is_empty()
    }

    /// Gives `sink` all that `chunk` lets it decode, unless decompressing makes more than `most` bytes.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut most: usize,
        mut sink: impl FnMut(&[u8]),
    ) -> Result<(), DecodeError> {
        feed(&mut self.stages, chunk, &mut most, &mut sink)
    }

    /// Checks that the input did not stop in the middle of a stream.
    pub fn finish(&self) -> Result<(), DecodeError> {
        if self.stages.iter().any(Stage::is_within_stream) { Err(DecodeError::Truncated) } else { Ok(()) }
    }

    pub(in crate::scan) fn encodings(&self) -> impl Iterator<Item = Encoding> {
        self.stages.iter().map(Stage::encoding)
    }
}

/// As much of one compressed stream as could be decoded.
pub(in crate::scan) struct Extracted {
    pub plain: Vec<u8>,
    pub read: usize,
    pub outcome: Result<(), DecodeError>,
}

/// Decodes the stream at the start of `text`.
pub(in crate::scan) fn extract(text: &[u8], encoding: Encoding, most: usize) -> Extracted {
    let (mut plain, mut rest) = (Vec::new(), text);
    // No window grows past the output, which `most` bounds.
    let outcome = Stage::new(encoding, usize::MAX).pump(&mut rest, &mut |block| {
        plain.extend_from_slice(block);
        if plain.len() > most { Err(DecodeError::TooLarge) } else { Ok(()) }
    });
    let outcome = outcome.and_then(|ended| if ended { Ok(()) } else { Err(DecodeError::Truncated) });
    Extracted { plain, read: text.len() - rest.len(), outcome }
}

fn feed(
    stages: &mut [Stage],
    mut chunk: &[u8],
    most: &mut usize,
    sink: &mut dyn FnMut(&[u8]),
) -> Result<(), DecodeError> {
    let Some((stage, inner)) = stages.split_first_mut() else {
        sink(chunk);
        return Ok(());
    };
    while !chunk.is_empty() {
        // Only gzip members and zstd frames may follow one another.
        if stage.has_ended() && !matches!(stage.encoding(), Encoding::Gzip | Encoding::Zstd) {
            return Err(DecodeError::Damaged);
        }
        stage.pump(&mut chunk, &mut |block| {
            *most = most.checked_sub(block.len()).ok_or(DecodeError::TooLarge)?;
            feed(inner, block, most, sink)
        })?;
    }
    Ok(())
}
