//! Decides whether a link's destination, as written, would take any browser off the page's origin.

use std::borrow::Cow;

use url::Url;

/// Tries the destination both as HTML reads it and as Markdown does, which also drops backslashes.
pub(super) fn is_remote(written: &str) -> bool {
    leaves_origin(&html_escape::decode_html_entities(written))
        || written.contains('\\') && leaves_origin(&decode(written))
}

/// Whether the destination is a raster image in a `data:` URL. SVG does not count, as it can refer to other files.
pub(super) fn is_inline_image(written: &str) -> bool {
    let kind = written.strip_prefix("data:image/").and_then(|rest| rest.split_once(";base64,"));
    kind.is_some_and(|(kind, _)| matches!(kind, "png" | "jpeg" | "gif" | "webp" | "avif"))
}

/// The text that Markdown shows for this source: entities and backslash escapes resolved.
pub(super) fn decode(written: &str) -> Cow<'_, str> {
    if !written.contains('\\') {
        return html_escape::decode_html_entities(written);
    }
    let mut plain = String::with_capacity(written.len());
    let mut letters = written.chars().peekable();
    while let Some(letter) = letters.next() {
        plain.push(letters.next_if(|next| letter == '\\' && next.is_ascii_punctuation()).unwrap_or(letter));
    }
    Cow::Owned(html_escape::decode_html_entities(&plain).into_owned())
}

/// The host that a browser would contact, which the removal names.
pub(super) fn host(written: &str) -> Option<String> {
    let decoded = html_escape::decode_html_entities(&written[..written.floor_char_boundary(1024)]);
    let text = decoded.trim_start();
    let host = match Url::parse(text) {
        Ok(url) if url.cannot_be_a_base() => return host_of_mailbox(url.path()),
        Ok(url) => url,
        Err(_) => Url::parse(&format!("https://{}", decode(text))).ok()?,
    };
    host.host_str().filter(|host| host.len() <= 254).map(str::to_ascii_lowercase)
}

fn host_of_mailbox(address: &str) -> Option<String> {
    host(&format!("https://{}", address.split_once('@')?.1))
}

fn leaves_origin(url: &str) -> bool {
    // Browsers drop leading blanks, and tabs and line ends anywhere. Some renderers trim more.
    let url = url.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    let is_slash = |c: char| c == '/' || c == '\\';
    let (slash, rest) = url.strip_prefix(is_slash).map_or((false, url), |rest| (true, rest));
    let in_scheme = |c: char| !slash && (c.is_ascii_alphanumeric() || "+-.".contains(c));
    let after = rest.trim_start_matches(|c: char| c.is_control() || in_scheme(c));
    // A browser may decode an entity that the library left alone, such as `&#58` without its semicolon.
    after.starts_with("&#")
        || slash && after.starts_with(is_slash)
        || url.starts_with(|c: char| c.is_ascii_alphabetic()) && after.starts_with(':')
}
