//! Judges each `<` that could start a tag, even inside a comment or another tag's attribute,
//! since Markdown and browsers disagree about where those end.

use super::blocks::{run, run_back, starts_like};
use super::destination::{is_inline_image, is_remote};
use super::output::Kind;
use super::pass::Pass;
use super::structure::{holding, verbatim_opening};
use super::tag::{Attribute, Ending, Tag};

/// Elements that run code, or change where relative addresses lead.
const ACTIVE: &[&str] = &["script", "style", "base", "applet", "param"];
/// Elements that exist only to load something, so the whole tag is removed if its address is remote.
const EMBEDS: &[&str] =
    &["img", "image", "iframe", "frame", "embed", "object", "link", "meta", "source", "track"];
const ADDRESSES: &[&str] = &[
    "action",
    "formaction",
    "poster",
    "background",
    "data",
    "cite",
    "longdesc",
    "manifest",
    "codebase",
    "classid",
    "usemap",
    "profile",
    "icon",
    "xml:base",
];
const ADDRESS_LISTS: &[&str] = &["srcset", "imagesrcset", "ping", "archive", "attributionsrc"];
/// Attributes that are removed whatever their value: an inline document, a redirect, and SVG's way to set one
/// attribute from another.
const ALWAYS: &[&str] = &["srcdoc", "http-equiv", "attributename"];
const STYLES: &[&str] = &[
    "style",
    "fill",
    "stroke",
    "filter",
    "mask",
    "clip-path",
    "cursor",
    "marker",
    "marker-start",
    "marker-mid",
    "marker-end",
];
/// The CSS functions and at-rules known to be harmless. It is an allowlist because CSS keeps gaining ways to fetch.
const CSS_FUNCTIONS: &[&str] = &[
    "",
    "rgb",
    "rgba",
    "hsl",
    "hsla",
    "oklch",
    "calc",
    "var",
    "min",
    "max",
    "clamp",
    "minmax",
    "repeat",
    "rotate",
    "scale",
    "translate",
    "translatex",
    "translatey",
    "linear-gradient",
    "radial-gradient",
    "cubic-bezier",
    "blur",
    "not",
    "is",
    "nth-child",
    "nth-of-type",
];
const CSS_RULES: &[&str] = &["media", "keyframes", "supports"];

impl Pass<'_> {
    pub(super) fn angle_bracket(&mut self, at: usize) {
        if self.autolink(at) || !self.text.as_bytes().get(at + 1).is_some_and(u8::is_ascii_alphabetic) {
            return;
        }
        let tag = Tag::read(self.text, at);
        let active = ACTIVE.contains(&tag.name.as_str());
        let block = holding(&self.structure.html_blocks, at);
        let in_doubt = tag.end > self.structure.doubt_from;
        let bad: Vec<_> =
            tag.attributes.iter().filter_map(|one| Some((one, self.judge(&tag, one)?))).collect();
        let first_url = bad.first().map_or("", |(attribute, _)| self.url_in(attribute));

        // A tag that its HTML block leaves open takes the renderer's later output for attributes.
        let certain = !in_doubt
            && block.is_none_or(|block| {
                let opening = self.text.as_bytes()[block.start..].trim_ascii_start();
                tag.end <= block.end && verbatim_opening(opening).is_none()
            });
        let whole = tag.ending == Ending::Closed && (certain || !self.text[at..tag.end].contains('\n'));
        if !whole || !self.structure.is_html(at) {
            let fetches = !bad.is_empty() || active && tag.ending != Ending::Open;
            if fetches || !whole && (block.is_some() || in_doubt || tag.ending == Ending::Unknown) {
                self.replace(at..at + 1, "&lt;");
                self.record(Kind::Html, first_url);
            }
        } else if matches!(tag.name.as_str(), "script" | "style") {
            self.element_with_code(at, &tag, first_url, bad.is_empty());
        } else if let Some((source, stored)) = self.stored_source(&tag) {
            self.replace(source.value.clone(), stored);
        } else if active || !bad.is_empty() && EMBEDS.contains(&tag.name.as_str()) {
            let closing = format!("</{}>", tag.name);
            let closed = starts_like(&self.text.as_bytes()[tag.end..], &closing);
            let kind = if matches!(tag.name.as_str(), "img" | "image") { Kind::Image } else { Kind::Html };
            self.remove(at..tag.end + if closed { closing.len() } else { 0 }, kind, first_url);
        } else {
            let inline = holding(&self.structure.inline_html, at);
            let plain = inline.is_none_or(|html| html.start == at && !self.text[at..tag.end].contains('\n'));
            self.tag_end = if certain && plain { tag.end } else { 0 };
            for (attribute, kind) in bad {
                self.remove(attribute.whole.clone(), kind, self.url_in(attribute));
            }
        }
    }

    /// The kind of removal that the attribute needs, or `None` if it may stay.
    fn judge(&self, tag: &Tag, attribute: &Attribute) -> Option<Kind> {
        let name = self.text[attribute.name.clone()].to_ascii_lowercase();
        let (name, value) = (name.as_str(), &self.text[attribute.value.clone()]);
        // A line inside the value may start with quote marks that the browser never sees.
        let remote =
            |url: &str| is_remote(url) || url.contains('\n') && is_remote(&url.replace(['>', ' '], ""));
        if STYLES.contains(&name) {
            css_fetches(value).then_some(Kind::Css)
        } else if tag.name == "a" && name == "href" {
            (remote(value) && !self.options.allows_link(value) && !self.options.is_stored(value))
                .then_some(Kind::Link)
        } else if ADDRESS_LISTS.contains(&name) {
            let list = html_escape::decode_html_entities(value);
            let mut urls = list.split([',', ' ', '\t', '\n', '\r', '\x0c', '>']);
            (list.contains("&#") || urls.any(is_remote)).then_some(Kind::Html)
        } else if ADDRESSES.contains(&name) || name.ends_with("src") || name.ends_with("href") {
            let kept = tag.name == "img" && (self.options.is_stored(value) || is_inline_image(value));
            (remote(value) && !kept).then_some(Kind::Html)
        } else {
            (ALWAYS.contains(&name) || name.starts_with("on")).then_some(Kind::Html)
        }
    }

    fn stored_source<'t>(&self, tag: &'t Tag) -> Option<(&'t Attribute, String)> {
        let is_source = |one: &&Attribute| self.text[one.name.clone()].eq_ignore_ascii_case("src");
        let source = tag.attributes.iter().find(is_source).filter(|_| tag.name == "img")?;
        let written = &self.text[source.value.clone()];
        Some((source, self.options.stored(written).filter(|stored| stored != written)?))
    }

    /// Takes out a script or a style sheet with its content, if it ends within the block.
    fn element_with_code(&mut self, at: usize, tag: &Tag, url: &str, plain_tag: bool) {
        let is_style = tag.name == "style";
        let (rest, closing) = (&self.text[tag.end..self.free.end.max(tag.end)], format!("</{}>", tag.name));
        let mut ends = memchr::memmem::find_iter(rest.as_bytes(), b"</");
        let unclosed = &mut self.unclosed_to[usize::from(is_style)];
        let length = if at < *unclosed {
            None
        } else {
            ends.find(|&at| starts_like(&rest.as_bytes()[at..], &closing))
        };
        *unclosed = if length.is_none() { self.free.end } else { 0 };
        let content = &rest[..length.unwrap_or(0)];
        // Anywhere but at the start of a block, Markdown may rewrite the sheet before a browser reads it.
        if is_style && plain_tag && at == 0 && length.is_some() && !css_fetches(content) {
            return;
        }
        let end = tag.end + length.map_or(0, |length| length + closing.len());

        let url = if url.is_empty() { first_url(content) } else { url };
        self.remove(at..end, if is_style { Kind::Css } else { Kind::Html }, url);
    }

    fn url_in<'t>(&self, attribute: &Attribute) -> &'t str
    where
        Self: 't,
    {
        let value = &self.text[attribute.value.clone()];
        if is_remote(value) && !value.contains([' ', '(', ';']) { value } else { first_url(value) }
    }
}

fn css_fetches(css: &str) -> bool {
    let text = css.as_bytes();
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    let listed = |list: &[&str], name: &str| list.iter().any(|known| known.eq_ignore_ascii_case(name));
    text.iter().enumerate().any(|(at, byte)| match byte {
        b'\\' | b'&' | b'<' => true,
        b'(' if text[..at].ends_with(b"url") && text[at..].starts_with(b"(#") => false,
        b'(' => !listed(CSS_FUNCTIONS, &css[at - run_back(&text[..at], in_name)..at]),
        b'@' => !listed(CSS_RULES, &css[at + 1..at + 1 + run(&text[at + 1..], in_name)]),
        _ => false,
    })
}

/// The first address in a piece of CSS or script, whose host the removal names.
fn first_url(code: &str) -> &str {
    let url = code.find("//").map_or("", |at| &code[at..]);
    &url[..run(url.as_bytes(), |byte| byte > b' ' && !b"\"'();,".contains(&byte))]
}
