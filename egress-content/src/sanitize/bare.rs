//! Judges the addresses that renderers link without any markup: `https://`, `//`, `www.`, e-mail, and a
//! host with a path or a query, which chat clients link and fetch for a preview.

use std::ops::Range;

use super::blocks::{run, run_back, starts_like};
use super::destination::decode;
use super::output::Kind;
use super::pass::Pass;
use super::structure::holding;

/// Punctuation that renderers do not count as part of a bare URL when it comes last.
const TRAILING: &[char] = &['?', '!', '.', ',', ':', ';', '*', '_', '~', '\'', '"'];
/// The longest URL that can be allowed. It bounds the work on one word that holds many URLs.
const MAX_ALLOWED: usize = 2048;
/// Endings of file names that are no top-level domain, so that `Node.js/Deno` is not taken for an address.
const NOT_DOMAINS: [&str; 40] = [
    "aspx", "cfg", "cgi", "conf", "cpp", "cs", "css", "csv", "exe", "gif", "git", "go", "gz", "hpp", "htm",
    "html", "ini", "ipynb", "jpeg", "jpg", "js", "json", "jsp", "jsx", "lock", "log", "mjs", "pdf", "php",
    "png", "rb", "sql", "svg", "toml", "ts", "tsx", "txt", "xml", "yaml", "yml",
];

impl Pass<'_> {
    pub(super) fn bare(&mut self, at: usize) {
        let base = self.free.start;
        let Some((kind, head)) = find(&self.text.as_bytes()[base..], at - base) else { return };
        let head = base + head.start..base + head.end;
        if kind == Kind::Email {
            let address = &self.text[head.clone()];
            let in_markup = at < self.tag_end
                || at < self.structure.doubt_from && holding(&self.structure.definitions, at).is_some();
            let file =
                [".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"].iter().any(|end| address.ends_with(end));
            // `logo@2x.png` as the address of an image is not text, so nothing links it.
            if !(in_markup && file) {
                self.remove(head.clone(), kind, &self.text[at + 1..head.end]);
            }
        } else if at < self.allowed_to && host_end(self.text.as_bytes(), at) == Some(head.end) {
            // A name in the path or query of an allowed URL is part of that link.
        } else if let Some(host_end) = self.allowed(head.start) {
            if host_end > self.allowed_to {
                let rest = &self.text[host_end..self.text.floor_char_boundary(host_end + MAX_ALLOWED)];
                self.allowed_to = host_end + extent(rest);
            }
            self.free.start = host_end.max(at + 1);
        } else {
            let end = head.end + extent(&self.text[head.end..self.free.end.max(head.end)]);
            self.remove(head.start..end, kind, &self.text[head.start..end]);
        }
    }

    /// Some renderers look for addresses after resolving escapes, as in `https&#58;//`.
    pub(super) fn escaped_word(&mut self, at: usize) {
        if at < self.decoded_to {
            return;
        }
        let text = self.text.as_bytes();
        let in_word = |byte: u8| byte > b' ' && !b"<>\"".contains(&byte);
        let word =
            at - run_back(&text[self.free.start..at], in_word)..at + run(&text[at..self.free.end], in_word);
        self.decoded_to = word.end;
        let written = &self.text[word.clone()];
        let decoded = decode(written);
        let count = |text: &str| (0..text.len()).filter_map(|at| find(text.as_bytes(), at)).count();
        if decoded != written && count(&decoded) > count(written) {
            let mut found = (0..decoded.len()).filter_map(|at| find(decoded.as_bytes(), at));
            if let Some((kind, head)) = found.next() {
                self.remove(word, kind, &decoded[head.start..]);
            }
        }
    }

    /// If the URL at `start` has an allowed host wherever a renderer ends it, where that host ends.
    fn allowed(&self, start: usize) -> Option<usize> {
        let rest = Some(&self.text[start..]).filter(|_| self.options.allows_any())?;
        let length = rest.bytes().take(MAX_ALLOWED).position(|byte| byte.is_ascii_whitespace());
        let word = &rest[..length.or((rest.len() < MAX_ALLOWED).then_some(rest.len()))?];
        let slashes = word.find("://").filter(|&at| at <= 5).map_or(0, |at| at + 3);
        let authority = word[slashes..].split('/').next()?;
        // No host name contains these characters, so a link that runs past them leads nowhere.
        let url = word.split(['<', '>', ']', '|']).next()?;
        let url = url.trim_end_matches(|c| TRAILING.contains(&c) || c == ')');
        let allowed = match slashes {
            // Non-ASCII letters just before the name would make it another host.
            0 => {
                url.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && !self.text[..start].ends_with(|c: char| !c.is_ascii() && c.is_alphanumeric())
                    && self.options.allows_link(&format!("http://{url}"))
            }
            _ => self.options.allows_link(url) || self.options.is_stored(url.split([')', '"']).next()?),
        };
        let host = run(authority.as_bytes(), |byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        (allowed && !authority.contains('@')).then_some(start + slashes + host)
    }
}

/// The address that the mark at `at` belongs to: all of an e-mail address, or the start of a URL.
fn find(text: &[u8], at: usize) -> Option<(Kind, Range<usize>)> {
    let (before, after) = (&text[..at], &text[at + 1..]);
    let goes_on = |rest: &[u8]| rest.first().is_some_and(|byte| !byte.is_ascii_whitespace());
    let head = match text[at] {
        b':' if after.starts_with(b"//") && goes_on(&after[2..]) => {
            let scheme = run_back(before, |byte| byte.is_ascii_alphanumeric());
            let digits = run(&before[at - scheme..], |byte| byte.is_ascii_digit());
            (scheme > digits).then_some(at - scheme + digits..at + 3)?
        }
        b'/' if after.starts_with(b"/")
            && !before.last().is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'/') =>
        {
            let host = &after[1..][..run(&after[1..], in_domain)];
            let dotted = host.windows(3).any(|three| three[1] == b'.' && three[2].is_ascii_alphanumeric());
            dotted.then_some(at..at + 2)?
        }
        b'.' if ends_in_www(before) && !after.is_empty() => at - 3..at + 1,
        b'.' => bare_host(text, at)?,
        b'@' => return Some((Kind::Email, mailbox(text, at)?)),
        _ => return None,
    };
    Some((Kind::Url, head))
}

/// Where a host ends, if the dot at `at` stands before its last label, and a path or a query follows.
pub(super) fn host_end(text: &[u8], at: usize) -> Option<usize> {
    let in_label = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || !byte.is_ascii();
    if text[at] != b'.' || !text[..at].last().is_some_and(|&byte| in_label(byte)) {
        return None;
    }
    let label = &text[at + 1..][..run(&text[at + 1..], in_label)];
    let mut end = at + 1 + label.len();
    end += usize::from(text[end..].starts_with(b"."));
    if let [b':', port @ ..] = &text[end..] {
        end += 1 + run(port, |byte| byte.is_ascii_digit());
    }
    let path = match &text[end..] {
        [b'/' | b'?', path @ ..] => &path[..run(&path[..path.len().min(64)], |byte| byte > b' ')],
        _ => return None,
    };
    let is_host = if label.iter().all(u8::is_ascii_digit) {
        // An IPv4 address, but not a range such as `10.0.0.0/8`.
        let address = &text[at - run_back(&text[..at], |byte| byte.is_ascii_digit() || byte == b'.')..=at];
        let is_range = matches!(run(path, |byte| byte.is_ascii_digit()), 1 | 2)
            && path.iter().filter(|byte| byte.is_ascii_alphanumeric()).count() <= 2;
        !label.is_empty() && memchr::memchr_iter(b'.', address).count() == 3 && !is_range
    } else {
        let is_word =
            label.len() >= 2 && str::from_utf8(label).is_ok_and(|word| word.chars().all(char::is_alphabetic));
        let is_file = NOT_DOMAINS.iter().any(|ending| label.eq_ignore_ascii_case(ending.as_bytes()));
        is_word && !is_file || starts_like(label, "xn--")
    };
    // In a script without spaces, what follows a question mark is the next sentence.
    let has_data =
        path.iter().any(|byte| byte.is_ascii_alphanumeric() || text[end] == b'/' && !byte.is_ascii());
    (is_host && has_data).then_some(end)
}

/// A host with no scheme before it. After a slash it is a folder, and clients do not link it.
fn bare_host(text: &[u8], at: usize) -> Option<Range<usize>> {
    let end = host_end(text, at)?;
    let start = at - run_back(&text[..at], in_domain);
    let emphasis = run(&text[start..at], |byte| byte == b'_');
    (!text[..start].ends_with(b"/")).then_some(start + emphasis..end)
}

fn ends_in_www(text: &[u8]) -> bool {
    let word = &text[text.len().saturating_sub(4)..];
    word[word.len() - run_back(word, |byte| byte.is_ascii_alphanumeric())..].eq_ignore_ascii_case(b"www")
}

fn mailbox(text: &[u8], at: usize) -> Option<Range<usize>> {
    let name = at - run_back(&text[..at], |byte| in_domain(byte) || byte == b'+');
    let has_scheme =
        |scheme: &&str| name >= scheme.len() && starts_like(&text[name - scheme.len()..], scheme);
    let scheme = ["mailto:", "xmpp:"].into_iter().find(has_scheme).unwrap_or("");
    let rest = &text[at + 1..];
    let domain = &rest[..run(rest, |byte| in_domain(byte) || byte == b'/' && scheme == "xmpp:")];
    let dot = domain.windows(2).position(|pair| pair[0] == b'.' && pair[1].is_ascii_alphanumeric())?;
    // A version such as `react@18.2.0` ends in a digit, and is not linked.
    let ends_here = |end: &usize| match &domain[*end + 1..] {
        [b'.', next, ..] => !next.is_ascii_alphanumeric(),
        [next, ..] => !next.is_ascii_alphanumeric() && *next != b'-',
        [] => true,
    };
    let last = (dot..domain.len()).rev().filter(|&end| domain[end].is_ascii_alphabetic()).find(ends_here)?;
    let start = name - scheme.len();
    // An underscore on both sides is emphasis.
    let start = start
        + if domain[last + 1..].starts_with(b"_") { run(&text[start..at], |byte| byte == b'_') } else { 0 };
    (name - scheme.len() < at).then_some(start..at + last + 2)
}

fn in_domain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._".contains(&byte)
}

/// How much of `rest` belongs to the URL. What is left is only text, so stopping early is safe.
fn extent(rest: &str) -> usize {
    let mut depth = 0_usize;
    let end = rest.find(|c: char| match c {
        '(' | '[' => {
            depth += 1;
            false
        }
        ')' | ']' => depth.checked_sub(1).map(|less| depth = less).is_none(),
        '<' | '>' | '"' | '`' | '|' | '、' | '。' | '，' | '）' | '”' => true,
        _ => c.is_whitespace(),
    });
    rest[..end.unwrap_or(rest.len())].trim_end_matches(TRAILING).len()
}
