//! Removes everything remote from Markdown, and leaves the rest as it is.
//!
//! ```text
//! bytes ─▶ blocks ───▶ parse ───▶ links, html, bare ─▶ edits ─┬▶ none: the block is output
//!            ▲     (the parser, less what      │              │
//!            │      `doubt` and `spans` doubt) ▼              │
//!            │                             removals           │
//!            └────────────── the edited block ◀───────────────┘
//! ```
//!
//! The parser says what is code and where links begin and end. Safety does not rest on renderers
//! agreeing with it about the rest: outside code, whatever could be a destination or a tag in any
//! reading is judged. A block leaves only when a pass over it finds nothing, so no removal can
//! splice a new link together, and a second run has nothing to do.

mod bare;
mod blocks;
mod cleaner;
mod destination;
mod diagram;
mod doubt;
mod fields;
mod html;
mod line;
mod links;
mod options;
mod output;
mod parse;
mod pass;
mod spans;
mod structure;
mod tag;

pub use fields::sanitize_fields;
pub use options::{ImageMapError, Options};
pub use output::{Kind, Removal, Sanitized};

use blocks::Cutter;
use cleaner::Cleaner;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("one paragraph, list or table is longer than the limit of {0} bytes")]
    BlockTooLarge(usize),
    #[error("the text is not UTF-8 at byte {0}")]
    NotUtf8(usize),
    #[error("a field lies in JSON inside a string, which cannot be read in exactly one way")]
    NestedJson,
}

/// Sanitises a whole text.
pub fn sanitize(text: &str, options: &Options) -> Result<Sanitized, Error> {
    let mut output = Sanitized { text: String::with_capacity(text.len()), removals: Vec::new() };
    let mut sanitizer = Sanitizer::new(options.clone());
    sanitizer.push(text.as_bytes(), &mut output)?;
    sanitizer.finish(&mut output)?;
    Ok(output)
}

/// Sanitises a stream, holding back only the block that is not finished yet.
pub struct Sanitizer {
    cleaner: Cleaner,
    cutter: Cutter,
    pending: Vec<u8>,
    /// How many bytes came before `pending`.
    offset: usize,
    failed: Option<Error>,
}

impl Sanitizer {
    pub fn new(options: Options) -> Self {
        let cleaner = Cleaner::new(options);
        Self { cleaner, cutter: Cutter::default(), pending: Vec::new(), offset: 0, failed: None }
    }

    /// Takes the next bytes, which may end anywhere, and appends each finished block to `output`.
    /// After an error, what `output` holds is still safe, and every later call fails the same way.
    pub fn push(&mut self, bytes: &[u8], output: &mut Sanitized) -> Result<(), Error> {
        for part in bytes.chunks(64 << 10) {
            if self.failed.is_none() {
                self.pending.extend_from_slice(part);
                self.failed = self.drain(false, output).err();
            }
        }
        self.failed.map_or(Ok(()), Err)
    }

    /// Ends the stream and appends its last block.
    pub fn finish(mut self, output: &mut Sanitized) -> Result<(), Error> {
        self.failed.map_or_else(|| self.drain(true, output), Err)
    }

    fn drain(&mut self, at_end: bool, output: &mut Sanitized) -> Result<(), Error> {
        let limit = self.cleaner.options.max_block;
        let mut start = 0;
        while let Some(length) = self.cutter.next(&self.pending[start..], at_end) {
            if length > limit {
                return Err(Error::BlockTooLarge(limit));
            }
            let block = str::from_utf8(&self.pending[start..start + length])
                .map_err(|error| Error::NotUtf8(self.offset + start + error.valid_up_to()))?;
            self.cleaner.clean(block, 0, output);
            start += length;
        }
        self.pending.drain(..start);
        self.offset += start;
        // It takes up to two bytes of the next line to see that a list has ended.
        if self.pending.len().saturating_sub(2) > limit { Err(Error::BlockTooLarge(limit)) } else { Ok(()) }
    }
}
