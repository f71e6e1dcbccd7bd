//! Adds entries to the text of a policy, and leaves every byte that is there, comments included.

use std::fmt;

use super::{Node, Value, read};

/// The text of a policy file. A path is the keys that lead to a value, such as `agents`, `bot`, `allow`.
pub struct PolicyText(String);

/// An item for a list, or with a `value` a key for a mapping. Both are YAML on one line.
pub struct NewEntry {
    pub item: String,
    pub value: Option<String>,
    /// Left out in a flow collection (`[...]` or `{...}`), where a comment would swallow the rest of the line.
    pub comment: Option<String>,
}

impl PolicyText {
    pub fn new(text: &str) -> PolicyText {
        PolicyText(text.trim_start_matches('\u{feff}').into())
    }

    /// The line of the last key of `path`, if the text has it.
    pub fn line(&self, path: &[&str]) -> Option<usize> {
        let root = read(&self.0).ok()?;
        let (key, _) = find(&root, path)?;
        Some(self.0.get(..key.offset(&self.0)?)?.matches('\n').count() + 1)
    }

    /// The text with entries added at `path`, whose last key is made if it is missing. A value that anchors
    /// share is changed for all who share it, so read the result again. `None` if the text cannot take them.
    pub fn with_entries(&self, path: &[&str], entries: &[NewEntry]) -> Option<PolicyText> {
        let Some(first) = entries.first() else { return Some(PolicyText(self.0.clone())) };
        let root = read(&self.0).ok()?;
        let Some((key, node)) = find(&root, path) else {
            return self.with_key(&root, path, first)?.with_entries(path, entries);
        };
        let (key_start, start) = (key.offset(&self.0)?, self.start(node)?);
        let is_list = matches!(node.value, Value::List(_)) || first.value.is_none();
        let child_indent = self.column(key_start) + 2;
        match &node.value {
            Value::Null => Some(self.with_lines(self.line_end(key_start), child_indent, is_list, entries)),
            Value::Text(_) | Value::Map(_) if is_list => {
                // A lone value stands for a list of one, and has to become one first.
                let dash = format!("{}{:child_indent$}- ", self.newline(), "");
                let list =
                    PolicyText([self.0[..start].trim_end_matches(' '), &dash, &self.0[start..]].concat());
                let root = read(&list.0).ok()?;
                matches!(find(&root, path)?.1.value, Value::List(_))
                    .then(|| list.with_entries(path, entries))?
            }
            _ if self.0[start..].starts_with(['[', '{']) => {
                let is_empty = node.items().is_empty() || node.entries().is_ok_and(<[_]>::is_empty);
                let added: Vec<String> = entries.iter().map(|entry| entry.text(is_list)).collect();
                let added = added.join(", ") + if is_empty { "" } else { ", " };
                Some(PolicyText([&self.0[..=start], &added, &self.0[start + 1..]].concat()))
            }
            _ => Some(self.with_lines(self.block_end(start, is_list), self.column(start), is_list, entries)),
        }
    }

    /// The text with these lines at its end.
    pub fn with_last_lines(&self, lines: &[String]) -> PolicyText {
        let end = self.0.trim_end_matches(['\r', '\n']).len();
        let lines = lines.iter().flat_map(|line| [self.newline(), line]);
        PolicyText([&self.0[..end]].into_iter().chain(lines).chain([self.newline()]).collect())
    }

    /// The text with the last key of `path` added, empty and ready to take entries like `sample`.
    fn with_key(&self, root: &Node, path: &[&str], sample: &NewEntry) -> Option<PolicyText> {
        let (name, parent_path) = path.split_last()?;
        let (_, parent) = find(root, parent_path)?;
        let empty = match (&parent.value, &sample.value) {
            (Value::Null, _) => "",
            _ if !self.0[self.start(parent)?..].starts_with('{') => "",
            (_, Some(_)) => "{}",
            (_, None) => "[]",
        };
        let key = NewEntry { item: (*name).into(), value: Some(empty.into()), comment: None };
        let text = self.with_entries(parent_path, &[key])?;
        find(&read(&text.0).ok()?, path).is_some().then_some(text)
    }

    fn with_lines(&self, at: usize, indent: usize, is_list: bool, entries: &[NewEntry]) -> PolicyText {
        let mut text = self.0[..at].to_owned();
        for entry in entries {
            let line = format!("{}{}", if is_list { "- " } else { "" }, entry.text(is_list));
            let line = match &entry.comment {
                Some(comment) => format!("{line:<34} # {comment}"),
                None => line,
            };
            text += &format!("{}{:indent$}{}", self.newline(), "", line.trim_end());
        }
        PolicyText(text + &self.0[at..])
    }

    /// Where a node's own text starts, after any anchor.
    fn start(&self, node: &Node) -> Option<usize> {
        let mut rest = self.0.get(node.offset(&self.0)?..)?;
        if rest.starts_with('&') {
            rest = rest.trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
            while rest.starts_with('#') {
                rest = rest.trim_start_matches(|c| c != '\n').trim_start();
            }
        }
        Some(self.0.len() - rest.len())
    }

    /// The end of the last line of the indented list or mapping that starts at `start`.
    fn block_end(&self, start: usize, is_list: bool) -> usize {
        let column = self.column(start);
        let mut end = self.line_end(start);
        let mut line_start = end;
        for line in self.0[end..].split_inclusive('\n') {
            let content = line.trim_start();
            if !content.is_empty() && !content.starts_with('#') {
                let indent = line.len() - content.len();
                // A list may have the same indent as its key, so at that indent only `-` continues it.
                if indent < column || indent == column && is_list && !content.starts_with('-') {
                    break;
                }
                end = self.line_end(line_start);
            }
            line_start += line.len();
        }
        end
    }

    fn column(&self, at: usize) -> usize {
        self.0[..at].chars().rev().take_while(|c| *c != '\n').count()
    }

    fn line_end(&self, at: usize) -> usize {
        self.0[at..].find(['\r', '\n']).map_or(self.0.len(), |length| at + length)
    }

    fn newline(&self) -> &'static str {
        if self.0.contains("\r\n") { "\r\n" } else { "\n" }
    }
}

impl fmt::Display for PolicyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl NewEntry {
    /// In a list a key stands alone, as `tools` may be a list of names.
    fn text(&self, in_list: bool) -> String {
        match &self.value {
            Some(value) if !in_list => format!("{}: {value}", self.item),
            _ => self.item.clone(),
        }
    }
}

/// The last key of `path` and its value.
fn find<'a>(node: &'a Node, path: &[&str]) -> Option<&'a (Node, Node)> {
    let (name, rest) = path.split_first()?;
    let entry =
        node.entries().ok()?.iter().find(|(key, _)| key.text().is_ok_and(|key| key.trim() == *name))?;
    if rest.is_empty() { Some(entry) } else { find(&entry.1, rest) }
}
