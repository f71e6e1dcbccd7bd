//! Where the code, links, HTML and definitions of one block are.

use std::ops::Range;

use super::blocks::starts_like;

/// Every list is in the order of the text.
#[derive(Default)]
pub(super) struct Structure {
    /// The ranges that no renderer reads as markup: code, escapes and plain link destinations.
    pub(super) inert: Vec<Range<usize>>,
    pub(super) code_blocks: Vec<CodeBlock>,
    /// The code blocks that pages draw as diagrams.
    pub(super) diagrams: Vec<Range<usize>>,
    pub(super) code_spans: Vec<Range<usize>>,
    /// Inline links and images, in the order of their `label_end`.
    pub(super) links: Vec<Link>,
    pub(super) html_blocks: Vec<Range<usize>>,
    pub(super) inline_html: Vec<Range<usize>>,
    pub(super) definitions: Vec<Range<usize>>,
    /// Where lists start.
    pub(super) lists: Vec<usize>,
    /// The offset from which renderers may disagree about what is code or HTML.
    pub(super) doubt_from: usize,
    /// Whether renderers may go on disagreeing in later blocks.
    pub(super) lasting_doubt: bool,
    /// A line that reopens the fence or HTML block which the next block starts in.
    pub(super) reopen: String,
}

pub(super) struct CodeBlock {
    pub(super) range: Range<usize>,
    pub(super) fenced: bool,
    /// Inside a list or a quote.
    pub(super) nested: bool,
    pub(super) quoted: bool,
}

pub(super) struct Link {
    pub(super) range: Range<usize>,
    /// The `]` before the destination.
    pub(super) label_end: usize,
    pub(super) image: bool,
}

/// HTML blocks that blank lines do not end. The longer of two like openings comes first.
const VERBATIM: &[&str] = &["<pre", "<script", "<style", "<textarea", "<!--", "<?", "<![CDATA[", "<!"];

impl Structure {
    pub(super) fn link_at(&self, label_end: usize) -> Option<&Link> {
        self.links.binary_search_by_key(&label_end, |link| link.label_end).ok().map(|at| &self.links[at])
    }

    pub(super) fn is_html(&self, at: usize) -> bool {
        holding(&self.html_blocks, at).or(holding(&self.inline_html, at)).is_some()
    }
}

pub(super) fn verbatim_opening(text: &[u8]) -> Option<&'static str> {
    VERBATIM.iter().copied().find(|opening| starts_like(text, opening))
}

/// The range that contains `at`. `ranges` must be sorted and disjoint.
pub(super) fn holding(ranges: &[Range<usize>], at: usize) -> Option<&Range<usize>> {
    ranges.get(ranges.partition_point(|range| range.end <= at)).filter(|range| range.start <= at)
}
