//! Parses one block as CommonMark, and works out how far every renderer agrees with that reading.

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};

use super::blocks::run;
use super::structure::{CodeBlock, Link, Structure, verbatim_opening};
use super::{diagram, doubt, spans};

/// Appended to the block before parsing. A fence or HTML block that covers this text was left open.
pub(super) const SENTINEL: &str = "x";

/// `source` is the block's `length` bytes, and then [`SENTINEL`] if it ends in a blank line.
pub(super) fn structure(source: &str, length: usize, in_doubt: bool) -> Structure {
    // A fault in the parser must not take the process down. Without it, nothing counts as code.
    let parsed = std::panic::catch_unwind(|| commonmark(source, length)).ok();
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

fn commonmark(source: &str, length: usize) -> Structure {
    let mut events = Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter();
    let mut found = Structure::default();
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
