//! Judges whatever follows `](` or `]:`, and whatever stands between `<` and `>` without a space.

use std::ops::Range;

use super::blocks::{gap, is_escaped, run, run_back};
use super::destination::{is_inline_image, is_remote};
use super::output::Kind;
use super::pass::Pass;
use super::structure::holding;

impl Pass<'_> {
    pub(super) fn image_opening(&mut self, at: usize) {
        let Some(label) = self.text.as_bytes()[at..].strip_prefix(b"![") else { return };
        let label_end = at + 2 + run(label, |byte| !b"[]`<\\|$\n".contains(&byte));
        if self.structure.link_at(label_end).is_some_and(|link| link.image && link.range.start == at) {
            return;
        }
        self.loose_image = true;
        self.references.image = true;
        if self.references.allowed_definition {
            self.remove(at..at + 1, Kind::Image, "");
        }
    }

    pub(super) fn label_end(&mut self, at: usize) {
        match self.text.as_bytes().get(at + 1) {
            Some(b'(') => self.inline_link(at),
            Some(b':') if !is_escaped(self.text.as_bytes(), at) => self.definition(at),
            _ => {}
        }
    }

    /// Returns whether the `<` at `at` starts an autolink that was removed.
    pub(super) fn autolink(&mut self, at: usize) -> bool {
        let rest = &self.text[at + 1..];
        let length = run(rest.as_bytes(), |byte| byte > b' ' && byte != b'<' && byte != b'>');
        let (url, after) = rest.split_at(length);
        let scheme = run(url.as_bytes(), |byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
        let is_url = scheme >= 2 && url[scheme..].starts_with(':') && is_remote(url);
        let is_mailbox = url.split_once('@').is_some_and(|(name, host)| {
            !name.is_empty()
                && !name.contains(['"', ':'])
                && host.starts_with(|c: char| c.is_ascii_alphanumeric())
        });
        let allowed = self.options.allows_link(url) || self.options.is_stored(url);
        let remove = after.starts_with('>') && (is_url || is_mailbox) && !allowed;
        if remove {
            self.remove(at..at + length + 2, Kind::Autolink, url);
        }
        remove
    }

    fn inline_link(&mut self, at: usize) {
        let (url, end) = self.destination(at + 2, true);
        let written = &self.text[url.clone()];
        let link = self.structure.link_at(at);
        let image = link.is_some_and(|link| link.image);
        if !is_remote(written) || self.options.is_stored(written) || image && is_inline_image(written) {
            return;
        }
        let Some(link) = link else {
            // Our parser sees no link here, so only the destination is removed.
            let closed = self.text[end..].starts_with(')');
            return self.remove(if closed { at + 1..end + 1 } else { url }, Kind::Link, written);
        };
        if !image && !self.loose_image && self.options.allows_link(written) {
            return;
        }
        if let Some(stored) = self.options.stored(written).filter(|_| image) {
            return self.replace(url, stored);
        }
        self.replace(link.range.start..link.range.start + 1 + usize::from(image), "");
        self.remove(at..link.range.end, if image { Kind::Image } else { Kind::Link }, written);
    }

    fn definition(&mut self, at: usize) {
        let text = self.text.as_bytes();
        let mut brackets = memchr::memrchr2_iter(b'[', b']', &text[..at]);
        let Some(start) = brackets.find(|&at| !is_escaped(text, at)).filter(|&at| text[at] == b'[') else {
            return;
        };
        // Only the marks of quotes, lists, tasks and footnotes can come before a definition.
        let margin =
            run_back(&text[..start], |byte| byte != b'\n' && !byte.is_ascii_alphabetic() && byte != b'[');
        let before = &text[..start - margin];
        if !before.is_empty() && !before.ends_with(b"\n") && !text[before.len()..start].contains(&b']') {
            return;
        }
        let (url, end) = self.destination(at + 2, false);
        let written = &self.text[url.clone()];
        let after = text.get(end + run(&text[end..], |byte| byte <= b' ' && byte != b'\n'));
        let complete =
            after.is_none_or(|byte| b"\n\"'(".contains(byte)) || written.ends_with([']', '\\', '<']);
        if !complete || !is_remote(written) || self.options.is_stored(written) || is_inline_image(written) {
            return;
        }
        if let Some(stored) = self.options.stored(written) {
            return self.replace(url, stored);
        }
        if !self.references.image && self.options.allows_link(written) {
            self.references.allowed_definition = true;
            return;
        }
        let parsed = holding(&self.structure.definitions, at).map_or(end, |span| span.end.max(end));
        let end = parsed - run_back(&text[..parsed], |byte| byte.is_ascii_whitespace());
        let whole = text[start + 1] != b'^' && start >= self.free.start;
        self.remove(if whole { start..end } else { url }, Kind::Definition, written);
    }

    /// The destination that follows `from`, and its end with any closing `>`. One that runs into
    /// the next link is cut there, since its start is enough to show that it is remote.
    fn destination(&self, from: usize, in_parentheses: bool) -> (Range<usize>, usize) {
        let text = self.text.as_bytes();
        let first = from + gap(&text[from..]);
        let angled = text.get(first) == Some(&b'<');
        let start = first + usize::from(angled);
        let mut depth = 0_usize;
        for (at, &byte) in text.iter().enumerate().skip(start) {
            match byte {
                b'>' if angled => return (start..at, at + 1),
                b']' if matches!(text.get(at + 1), Some(b'(' | b':')) => return (start..at + 1, at + 1),
                b'\n' | b'\r' => return (start..at, at),
                _ if angled => {}
                b' ' | b'\t' => return (start..at, at),
                b')' if in_parentheses && depth == 0 => return (start..at, at),
                b')' => depth = depth.saturating_sub(1),
                b'(' => depth += 1,
                _ => {}
            }
        }
        (start..text.len(), text.len())
    }
}
