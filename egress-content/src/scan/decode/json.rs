//! Undoes all the escapes of a JSON document in one pass.
//!
//! Text with an escape on every line would otherwise be searched twice, as it is and as it decodes.
//! In JSON only the second reading is meant.

use std::cell::OnceCell;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::Dropped;
use super::escapes::Escape;

/// A shorter document is cheap to search twice, so it is not unescaped here.
const MIN_LEN: usize = 4096;

pub(in crate::scan) struct Document<'a> {
    pub plain: Vec<u8>,
    source: &'a [u8],
    /// The map back to the source, built only when a hit needs its offset.
    dropped: OnceCell<Dropped>,
}

impl<'a> Document<'a> {
    /// `None` unless `source` starts as JSON does, is UTF-8, and has escapes, all of them well formed.
    pub(in crate::scan) fn unescape(source: &'a [u8]) -> Option<Self> {
        if source.len() < MIN_LEN || !b"{[\"".contains(source.trim_ascii_start().first()?) {
            return None;
        }
        memchr::memchr(b'\\', source)?;
        simdutf8::basic::from_utf8(source).ok()?;
        let plain = unescape(source, |_, _| {})?;
        Some(Self { plain, source, dropped: OnceCell::new() })
    }

    /// Where a range of `plain` came from.
    pub(in crate::scan) fn place(&self, at: Range<usize>) -> Range<usize> {
        let trace = || {
            let mut dropped = Dropped::default();
            unescape(self.source, |read, written| dropped.catch_up(read, written));
            dropped
        };
        self.dropped.get_or_init(trace).source(at)
    }
}

fn unescape(source: &[u8], escaped: impl FnMut(usize, usize)) -> Option<Vec<u8>> {
    dispatch!(Level::new(), simd => unescape_blocks(simd, source, escaped))
}

/// Copies a whole block, and then goes on from its first escape, which is quicker than copying a line's length.
#[inline(always)]
fn unescape_blocks<S: Simd>(
    simd: S,
    source: &[u8],
    mut escaped: impl FnMut(usize, usize),
) -> Option<Vec<u8>> {
    let (mut plain, mut read, mut written) = (vec![0; source.len() + 64], 0, 0);
    let mut padded;
    while read < source.len() {
        let rest = &source[read..];
        let block = match rest.first_chunk() {
            Some(block) => block,
            None => {
                padded = [0; 64];
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        plain[written..written + 64].copy_from_slice(block);
        let backslashes = u8x64::from_slice(simd, block).simd_eq(b'\\').to_bitmask();
        let copied = rest.len().min(backslashes.trailing_zeros() as usize);
        (read, written) = (read + copied, written + copied);
        if backslashes != 0 {
            let escape = Escape::read(&source[read..])?;
            (read, written) = (read + escape.len, written + escape.write(&mut plain[written..]));
            escaped(read, written);
        }
    }
    plain.truncate(written);
    Some(plain)
}
