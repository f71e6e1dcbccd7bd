//! The state of one pass over a block, and the edits that it has decided on.

use std::borrow::Cow;
use std::ops::Range;

use super::destination;
use super::options::Options;
use super::output::{Kind, Removal};
use super::structure::Structure;

/// Whether an allowed definition or a reference-style image has been kept. An image may use a definition from
/// anywhere in the text, so keeping one rules out the other.
#[derive(Clone, Copy, Default)]
pub(super) struct References {
    pub(super) image: bool,
    pub(super) allowed_definition: bool,
}

/// One reading of one block. `links`, `html` and `bare` add the methods that judge what it meets.
pub(super) struct Pass<'a> {
    pub(super) text: &'a str,
    pub(super) structure: &'a Structure,
    pub(super) options: &'a Options,
    pub(super) references: References,
    /// Whether a `![` has come that some renderer might pair with a later destination.
    pub(super) loose_image: bool,
    /// The range around the current offset that is neither inert nor already judged.
    pub(super) free: Range<usize>,
    /// How far words have been checked for escapes.
    pub(super) decoded_to: usize,
    /// The end of the last URL that stays because its host is allowed.
    pub(super) allowed_to: usize,
    /// How far the text has been searched in vain for `</script>`, and for `</style>`.
    pub(super) unclosed_to: [usize; 2],
    /// The end of the last tag that stays and that every parser takes for one.
    pub(super) tag_end: usize,
    pub(super) edits: Vec<(Range<usize>, Cow<'static, str>)>,
    pub(super) removals: &'a mut Vec<Removal>,
}

impl Pass<'_> {
    pub(super) fn replace(&mut self, range: Range<usize>, with: impl Into<Cow<'static, str>>) {
        self.free.start = self.free.start.max(range.end);
        self.edits.push((range, with.into()));
    }

    /// Deletes `range` and records it with the host that `url` names.
    pub(super) fn remove(&mut self, range: Range<usize>, kind: Kind, url: &str) {
        self.replace(range, "");
        self.record(kind, url);
    }

    pub(super) fn record(&mut self, kind: Kind, url: &str) {
        self.removals.push(Removal { kind, host: destination::host(url) });
    }
}

pub(super) const fn byte_set(bytes: &[u8]) -> [bool; 256] {
    let (mut set, mut at) = ([false; 256], 0);
    while at < bytes.len() {
        set[bytes[at] as usize] = true;
        at += 1;
    }
    set
}
