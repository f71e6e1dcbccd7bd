//! Masks the secrets in a host name or a path, so that it can be written to the audit log.

use std::borrow::Cow;

use super::bytes::{MIN_TOKEN, is_base64, leading};
use super::classes::Purpose;
use super::finding::Kind;
use super::prefilter::Prefilter;
use super::secrets::Strictness;
use super::walk::{Goal, Walk, What};

const MASK: &str = "[masked]";
const MAX_DECODED: usize = 64 << 10;

/// Replaces each secret, encoded or not, with `[masked]`. Case and checksums are not held against a token,
/// since host names arrive in lower case.
pub fn mask(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let has_marks = bytes.iter().any(|byte| matches!(byte, b'%' | b'\\' | b'&' | b'@' | b'=' | b':'));
    if !has_marks && Prefilter::of(bytes).tokens().next().is_none() {
        return Cow::Borrowed(text);
    }
    let goal = Goal {
        secrets: Some(Strictness::Lenient),
        carried_kinds: &[],
        classes: &[],
        purpose: Purpose::Refuse(None),
        max_base64: None,
        max_decoded: Some(MAX_DECODED),
        limit: usize::MAX,
    };
    let mut hits = Walk::text(goal, bytes);
    if hits.is_empty() {
        return Cow::Borrowed(text);
    }
    if hits.iter().any(|hit| !matches!(hit.what, What::Other(Kind::Secret(_)))) {
        // The search may have stopped early, so nothing is known to be clean.
        return Cow::Borrowed(MASK);
    }
    hits.sort_by_key(|hit| hit.range.start);
    let (mut masked, mut copied) = (String::new(), 0);
    for hit in hits {
        let start = text.floor_char_boundary(hit.range.start);
        if start > copied || masked.is_empty() {
            masked.push_str(&text[copied..start]);
            masked.push_str(MASK);
        }
        if hit.range.end > copied {
            copied = text.ceil_char_boundary(past_continuation(bytes, hit.range.end));
        }
    }
    Cow::Owned(masked + &text[copied..])
}

/// A token too long for one label of a name goes on in the next ones.
fn past_continuation(text: &[u8], mut end: usize) -> usize {
    while let [b'.', rest @ ..] = &text[end..] {
        match leading(rest, usize::MAX, |byte| is_base64(byte) && byte != b'/') {
            ..MIN_TOKEN => break,
            label => end += 1 + label,
        }
    }
    end
}
