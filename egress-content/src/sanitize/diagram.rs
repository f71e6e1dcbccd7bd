//! Judges the lines of fences that pages draw as diagrams, such as Mermaid's, and so are not inert like other code.
//!
//! Each language has its own links, images and escapes. A line that could hold one is emptied whole, which leaves
//! the rest of the diagram valid where cutting out the address would not.

use std::ops::Range;

use super::blocks::{lines, run};
use super::line::{fence, margin};
use super::output::Kind;
use super::pass::Pass;

const LANGUAGES: [&str; 9] =
    ["d2", "dot", "graphviz", "mermaid", "mmd", "plantuml", "puml", "vega", "vegalite"];
/// Statements that make a link of their argument.
const LINK_STATEMENTS: [&str; 3] = ["click ", "link ", "links "];
const CSS_FETCHES: [&str; 5] = ["url(", "image-set(", "src(", "@import", "<style"];
/// How an address on another origin starts, to a browser.
const REMOTE_STARTS: [&str; 8] = ["http:", "https:", "javascript:", "mailto:", "//", r"\\", r"/\", r"\/"];

/// The diagram language that a fence's info string names.
pub(super) fn language(info: &str) -> Option<&'static str> {
    let word = info.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    let word = &word[..run(word.as_bytes(), |byte| byte.is_ascii_alphanumeric())];
    LANGUAGES.into_iter().find(|language| language.eq_ignore_ascii_case(word))
}

impl Pass<'_> {
    /// `from` is where the block starts, after the line that reopens a fence.
    pub(super) fn diagrams(&mut self, from: usize) {
        let (text, structure) = (self.text, self.structure);
        for block in &structure.diagrams {
            for line in lines(&text.as_bytes()[block.clone()]).skip(1) {
                self.diagram_line(block.start + line.start..block.start + line.end);
            }
        }
        if self.options.include_code {
            return;
        }
        // Where renderers disagree on what a fence holds, none of them may draw it.
        let start = structure.doubt_from.max(from);
        for line in lines(&text.as_bytes()[start..]) {
            let line = start + line.start..start + line.end;
            let content = line.start + margin(text[line.clone()].as_bytes()).0;
            let info = content + fence(&text.as_bytes()[content..line.end]);
            if info > content && language(&super::destination::decode(&text[info..line.end])).is_some() {
                self.remove(info..line.end, Kind::Html, "");
            }
        }
    }

    fn diagram_line(&mut self, line: Range<usize>) {
        let start = line.start + run(self.text[line.clone()].as_bytes(), |byte| b" \t>".contains(&byte));
        let written = &self.text[start..line.end];
        let plain = resolve_entities(written);
        let spaced = plain.to_ascii_lowercase().replace(char::is_control, " ");
        // A browser drops the tabs and line ends in an address.
        let lower = plain.to_ascii_lowercase().replace(char::is_control, "");
        let unescaped = lower.replace('\\', "");
        let is_link = spaced
            .split(';')
            .any(|statement| LINK_STATEMENTS.iter().any(|word| statement.trim_start().starts_with(word)));
        // Only a link's own quoted address may lead to an allowed host, since any other could be an image's.
        let address = remote_address(&lower).filter(|_| {
            let is_harmless = |text: &str| self.options.allows_link(text) || remote_address(text).is_none();
            !(is_link && !written.contains(';') && lower.split('"').all(is_harmless))
        });
        let kind = if has_key(&unescaped, "img") {
            Kind::Image
        } else if CSS_FETCHES.iter().any(|fetch| unescaped.contains(fetch)) {
            Kind::Css
        } else if has_attributes(&spaced) || has_coded_escape(&lower) {
            Kind::Html
        } else if is_link && (address.is_some() || lower.matches('"').count() % 2 == 1) {
            Kind::Link
        } else if address.is_some() {
            Kind::Url
        } else {
            return;
        };
        let url = address.and_then(|at| lower[at..].split(['"', '\'', ')', '>', ']', ' ']).next());
        self.remove(start..line.end, kind, url.unwrap_or_default());
    }
}

/// Resolves HTML's entities and Mermaid's, which are written `#58;` and `#colon;`.
fn resolve_entities(written: &str) -> String {
    let mut as_html = String::with_capacity(written.len());
    for (at, letter) in written.char_indices() {
        let rest = &written.as_bytes()[at + 1..];
        let name = if letter == '#' { run(rest, |byte| byte.is_ascii_alphanumeric()) } else { 0 };
        if name > 0 && rest.get(name) == Some(&b';') && !as_html.ends_with('&') {
            as_html.push_str(if rest[0].is_ascii_digit() { "&#" } else { "&" });
        } else {
            as_html.push(letter);
        }
    }
    html_escape::decode_html_entities(&as_html).into_owned()
}

/// Where the first thing that could be a remote address starts. `//` may also be a comment, if a space follows.
fn remote_address(lower: &str) -> Option<usize> {
    let starts = REMOTE_STARTS.iter().flat_map(|start| lower.match_indices(start));
    starts.filter(|(at, start)| !lower[at + start.len()..].starts_with(' ')).map(|(at, _)| at).min()
}

fn has_key(lower: &str, key: &str) -> bool {
    let is_key = |(at, _)| lower[at + key.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':');
    // `img:::name` gives a class to a node that is called `img`.
    lower.match_indices(key).any(|found| is_key(found) && !lower[found.0 + key.len()..].starts_with(":::"))
}

/// Whether a tag has attributes, or is left open so that the next line could give it some.
fn has_attributes(lower: &str) -> bool {
    let last_close = lower.rfind('>');
    let last_equals = lower.rfind('=');
    lower.match_indices('<').any(|(at, _)| {
        let tag = &lower.as_bytes()[at + 1..];
        let name = run(tag, |byte| byte.is_ascii_alphanumeric());
        let goes_on = match tag[name..] {
            [b'/', b'>', ..] | [b' ', b'/', b'>', ..] => false,
            [] | [..=b' ' | b'/', ..] => true,
            _ => false,
        };
        tag.first().is_some_and(u8::is_ascii_alphabetic)
            && goes_on
            && (last_close < Some(at) || last_equals > Some(at))
    })
}

/// Whether an escape of YAML, JSON or CSS gives a character by its number, or joins this line to the next.
fn has_coded_escape(lower: &str) -> bool {
    lower.match_indices('\\').any(|(at, _)| {
        matches!(lower.as_bytes()[at + 1..], [] | [b'0'..=b'9', ..] | [b'x' | b'u', b'0'..=b'9', ..])
    })
}
