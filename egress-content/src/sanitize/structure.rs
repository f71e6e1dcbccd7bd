//! Parses one block as CommonMark, and lists where its code, links, HTML and definitions are.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};

use super::blocks::{run, starts_like};
use super::{diagram, doubt, spans};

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

/// Appended to the block before parsing. A fence or HTML block that covers this text was left open.
pub(super) const SENTINEL: &str = "x";

/// HTML blocks that blank lines do not end. The longer of two like openings comes first.
const VERBATIM: &[&str] = &["<pre", "<script", "<style", "<textarea", "<!--", "<?", "<![CDATA[", "<!"];

impl Structure {
    /// `source` is the block's `length` bytes, and then [`SENTINEL`] if it ends in a blank line.
    pub(super) fn read(source: &str, length: usize, in_doubt: bool) -> Self {
        // A fault in the parser must not take the process down. Without it, nothing counts as code.
        let parsed = std::panic::catch_unwind(|| Self::parse(source, length)).ok();
        let in_doubt = in_doubt || parsed.is_none();
        let mut structure = parsed.unwrap_or_default();
        let text = &source.as_bytes()[..length];
        (structure.doubt_from, structure.lasting_doubt) =
            if in_doubt { (0, true) } else { doubt::find(text, &structure) };
        if structure.lasting_doubt {
            structure.reopen.clear();
        }
        structure.inert = spans::inert(text, &structure);
        structure
    }

    pub(super) fn link_at(&self, label_end: usize) -> Option<&Link> {
        self.links.binary_search_by_key(&label_end, |link| link.label_end).ok().map(|at| &self.links[at])
    }

    pub(super) fn is_html(&self, at: usize) -> bool {
        holding(&self.html_blocks, at).or(holding(&self.inline_html, at)).is_some()
    }

    fn parse(source: &str, length: usize) -> Self {
        let mut events = Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter();
        let mut found = Self::default();
        let (mut items, mut quotes, mut reached) = (0_usize, 0_usize, 0);
        for (event, range) in &mut events {
            let open = range.end > length && range.start < length;
            let rest = &source.as_bytes()[range.start..];
            let within = range.start..range.end.min(length);
            let mut next = range.end;
            match event {
                Event::Start(Tag::CodeBlock(kind)) => {
                    let fenced = matches!(kind, CodeBlockKind::Fenced(_));
                    let language = match &kind {
                        CodeBlockKind::Fenced(info) => diagram::language(info),
                        CodeBlockKind::Indented => None,
                    };
                    found.diagrams.extend(language.map(|_| within.clone()));
                    if open && fenced {
                        let fence = &source[range.start..][..run(rest, |byte| Some(&byte) == rest.first())];
                        found.reopen = format!("{fence}{}\n", language.unwrap_or_default());
                    }
                    found.code_blocks.push(CodeBlock {
                        range: within,
                        fenced,
                        nested: items + quotes > 0,
                        quoted: quotes > 0,
                    });
                }
                Event::Start(Tag::HtmlBlock) => {
                    if let Some(opening) = verbatim_opening(rest.trim_ascii_start()).filter(|_| open) {
                        found.reopen = format!("{opening}{}\n", if opening == "<!" { "A" } else { "" });
                    }
                    found.html_blocks.push(within);
                }
                Event::Start(Tag::List(_)) => found.lists.push(range.start),
                Event::Start(Tag::Item) => items += 1,
                Event::End(TagEnd::Item) => items -= 1,
                Event::Start(Tag::BlockQuote(_)) => quotes += 1,
                Event::End(TagEnd::BlockQuote(_)) => quotes -= 1,
                Event::Start(Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. }) => {
                    found.inline_html.push(within);
                }
                Event::Start(Tag::Link { .. } | Tag::Image { .. }) => next = range.start,
                Event::End(end @ (TagEnd::Link | TagEnd::Image)) if source[..range.end].ends_with(')') => {
                    let tail = source.as_bytes().get(reached..range.end).unwrap_or_default();
                    let label_end = memchr::memchr(b']', tail).map(|at| reached + at);
                    let image = end == TagEnd::Image;
                    found.links.extend(label_end.map(|label_end| Link { range, label_end, image }));
                }
                Event::Code(_) => found.code_spans.push(within),
                Event::InlineHtml(_) => found.inline_html.push(within),
                _ => {}
            }
            reached = next;
        }
        found.definitions = events.reference_definitions().iter().map(|(_, one)| one.span.clone()).collect();
        found.definitions.sort_by_key(|range| range.start);
        found
    }
}

pub(super) fn verbatim_opening(text: &[u8]) -> Option<&'static str> {
    VERBATIM.iter().copied().find(|opening| starts_like(text, opening))
}

/// The range that contains `at`. `ranges` must be sorted and disjoint.
pub(super) fn holding(ranges: &[Range<usize>], at: usize) -> Option<&Range<usize>> {
    ranges.get(ranges.partition_point(|range| range.end <= at)).filter(|range| range.start <= at)
}
