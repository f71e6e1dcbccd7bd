//! Finds the offset in a block from which renderers may disagree about what is code.
//!
//! Code is left alone, so text that one parser takes for code and another renders is a way out.
//! Extensions, versions of the specification and bugs all make such text. It is rare in honest
//! writing, and from where it starts nothing counts as code.

use std::ops::Range;

use super::blocks::{is_blank, lines, list_marker, run};
use super::line::{ends_on_line, fence, has_tab_after_mark, is_delimiter_row, margin, may_start_html};
use super::structure::{CodeBlock, Structure, holding, verbatim_opening};

/// Returns where doubt starts, or the text's length, and whether it outlasts the block. It does
/// when a fence is in question, because every later fence may then be read the other way round.
pub(super) fn find(text: &[u8], structure: &Structure) -> (usize, bool) {
    let mut reader = Reader { text, structure, before: Before::default() };
    let mut blocks = structure.code_blocks.iter().peekable();
    let mut from = None;
    for range in lines(text) {
        while blocks.next_if(|block| block.range.end <= range.start).is_some() {}
        let (length, footnote) = margin(&text[range.clone()]);
        let (margin, content) = text[range.clone()].split_at(length);
        let code = blocks.peek().copied().filter(|block| block.range.start < range.end);
        let line = Line { range, margin, content, footnote, code };
        match reader.judge(&line, from.is_some()) {
            Doubt::None => {}
            Doubt::Block => from = from.or(Some(line.range.start)),
            Doubt::Lasting => return (from.unwrap_or(line.range.start), true),
        }
        reader.pass(&line);
    }
    (from.unwrap_or(text.len()), reader.before.formula.is_some())
}

/// The longest fence that is trusted, since cmark caps the length that it counts.
const MAX_FENCE: usize = 80;

enum Doubt {
    None,
    Block,
    Lasting,
}

struct Line<'a> {
    range: Range<usize>,
    margin: &'a [u8],
    content: &'a [u8],
    footnote: bool,
    code: Option<&'a CodeBlock>,
}

struct Reader<'a> {
    text: &'a [u8],
    structure: &'a Structure,
    before: Before<'a>,
}

/// What the earlier lines of the block hold.
#[derive(Default)]
struct Before<'a> {
    previous: &'a [u8],
    in_html: bool,
    /// Whether a line had a quote or list mark, and whether a list mark had a tab after it.
    marks: bool,
    tab_after_mark: bool,
    /// Parsers differ on whether a list may start where a table, a definition or indented code ends.
    after_leaf: bool,
    /// The margin and the dollars of the `$$` that is open. To some renderers it is a fence.
    formula: Option<(&'a [u8], usize)>,
}

impl<'a> Reader<'a> {
    fn judge(&mut self, line: &Line<'a>, in_doubt: bool) -> Doubt {
        let Line { range, margin, content, code, .. } = line;
        let opens = code.is_some_and(|block| block.range.start >= range.start);
        match code {
            Some(block) if block.fenced && !opens => {
                return if is_unsure_closer(self.text, block, line) { Doubt::Lasting } else { Doubt::None };
            }
            Some(block)
                if !block.fenced
                    && !block.nested
                    && !in_doubt
                    && margin.starts_with(b"    ")
                    && (!opens || is_blank(self.before.previous)) =>
            {
                return Doubt::None;
            }
            _ => {}
        }
        let html = holding(&self.structure.html_blocks, range.start + margin.len());
        let lists = &self.structure.lists;
        let starts_list =
            lists.get(lists.partition_point(|&at| at < range.start)).is_some_and(|&at| at < range.end);
        let unsure = self.is_formula(line)
            || in_doubt
            || line.footnote
            || self.text[range.clone()].iter().any(|byte| matches!(byte, 0 | 0x0b | 0x0c))
            || self.has_unsure_tab(margin)
            || self.hides_a_list(line, html)
            || starts_list && self.before.after_leaf
            || code.is_some_and(|block| !block.fenced && opens && !self.follows_blank(block, margin))
            || code.is_none() && html.is_none() && may_start_html(content);
        let inside_html = html.is_some_and(|block| block.start < range.start) && !ends_on_line(content);
        let fence = fence(content);
        if fence > MAX_FENCE
            || fence > 0 && (unsure || code.is_none())
            || verbatim_opening(content).is_some() && (unsure || inside_html)
        {
            Doubt::Lasting
        } else if unsure {
            Doubt::Block
        } else {
            Doubt::None
        }
    }

    fn is_formula(&mut self, line: &Line<'a>) -> bool {
        let dollars = run(line.content, |byte| byte == b'$');
        let rest = &line.content[dollars..];
        match self.before.formula {
            Some(opening) if opening == (line.margin, dollars) && is_blank(rest) => {
                self.before.formula = None
            }
            None if dollars >= 2 && !rest.contains(&b'$') => {
                self.before.formula = Some((line.margin, dollars))
            }
            _ => {}
        }
        self.before.formula.is_some()
    }

    /// Parsers count the columns of a tab differently after a mark. Tabs alone line up for all of them.
    fn has_unsure_tab(&self, margin: &[u8]) -> bool {
        let rest = &margin[run(margin, |byte| byte == b'\t')..];
        let only_tabs = rest.is_empty() || list_marker(rest) > 0 && rest.len() <= list_marker(rest) + 1;
        margin.contains(&b'\t') && margin.contains(&b'>')
            || (self.before.tab_after_mark || has_tab_after_mark(margin)) && !only_tabs
    }

    /// Whether a renderer with HTML turned off, which reads a paragraph here, may nest what follows differently.
    fn hides_a_list(&self, line: &Line<'_>, html: Option<&Range<usize>>) -> bool {
        let touches = self.before.marks && !is_blank(self.before.previous);
        match html {
            Some(block) => !is_blank(line.margin) || touches && block.start >= line.range.start,
            None => touches && self.before.in_html && !line.content.is_empty(),
        }
    }

    fn follows_blank(&self, block: &CodeBlock, margin: &[u8]) -> bool {
        let marks = self.before.previous.trim_ascii_end();
        marks.is_empty()
            || block.quoted && marks.iter().all(|byte| b" >".contains(byte)) && margin.starts_with(marks)
    }

    fn pass(&mut self, line: &Line<'a>) {
        self.before.previous = &self.text[line.range.clone()];
        self.before.in_html =
            holding(&self.structure.html_blocks, line.range.start + line.margin.len()).is_some();
        if line.code.is_none_or(|block| block.range.start >= line.range.start) {
            self.before.marks |= !is_blank(line.margin);
            self.before.tab_after_mark |= has_tab_after_mark(line.margin);
        }
        let defines = line.content.starts_with(b"[") && line.content.windows(2).any(|pair| pair == b"]:");
        self.before.after_leaf = match line.code {
            Some(block) => !block.fenced,
            None if is_blank(self.before.previous) => false,
            None => self.before.after_leaf || defines || is_delimiter_row(line.content),
        };
    }
}

/// Whether a line inside a fence ends it for some parsers only.
fn is_unsure_closer(text: &[u8], block: &CodeBlock, line: &Line<'_>) -> bool {
    let opening = &text[block.range.start..];
    let (before, content) = (line.margin, line.content);
    let marks = &before[..memchr::memrchr(b'>', before).unwrap_or(0)];
    if block.quoted && marks.contains(&b'\t') {
        return true;
    }
    let length = run(content, |byte| Some(&byte) == opening.first());
    if length < 3 || length < fence_length(opening) {
        return false;
    }
    let after = String::from_utf8_lossy(&content[length..]);
    if !after.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}').is_empty() {
        return false;
    }
    let closes = block.range.end <= line.range.end;
    let plainly_content = !block.nested && (before.starts_with(b"    ") || !is_blank(before));
    after.bytes().any(|byte| byte != b' ') || !closes && !plainly_content
}

fn fence_length(opening: &[u8]) -> usize {
    run(&opening[..opening.len().min(MAX_FENCE)], |byte| Some(&byte) == opening.first())
}
