//! Reads a git configuration, and changes single settings while the rest of its text stays as it is. What git might
//! read in another way is not read at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use egress_system::held::Held;

pub(crate) const MAX_CONFIG: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Config(Vec<Piece>);

/// The section and the key are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub(crate) section: String,
    pub(crate) subsection: Option<String>,
    pub(crate) key: String,
}

/// A key that stands alone has no value.
type Value = Option<String>;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Piece {
    /// With the space before it.
    text: String,
    meaning: Meaning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Meaning {
    Nothing,
    /// Its name has no key.
    Header(Name),
    Setting(Name, Value),
}

impl Config {
    /// `file` must lead through no link.
    pub(crate) fn read(file: &Path) -> Option<Self> {
        Self::parse(&Held::real(file).ok()?.text(MAX_CONFIG).ok()?)
    }

    pub(crate) fn parse(mut text: &str) -> Option<Self> {
        let (mut pieces, mut section) = (Vec::new(), Name::default());
        if text.contains('\0') {
            return None;
        }
        while !text.is_empty() {
            let start = if pieces.is_empty() { text.strip_prefix('\u{feff}').unwrap_or(text) } else { text };
            let start = start.trim_start_matches([' ', '\t', '\r', '\n']);
            let (meaning, rest) = match start.chars().next() {
                None | Some('#' | ';') => (Meaning::Nothing, after_line(start)),
                Some('[') => {
                    let rest;
                    (section, rest) = header(&start[1..])?;
                    (Meaning::Header(section.clone()), line_end(rest).unwrap_or(rest))
                }
                Some(_) => {
                    let (key, value, rest) = setting(start)?;
                    (Meaning::Setting(Name { key, ..section.clone() }, value), rest)
                }
            };
            pieces.push(Piece { text: text[..text.len() - rest.len()].into(), meaning });
            text = rest;
        }
        Some(Self(pieces))
    }

    pub(crate) fn settings(&self) -> impl Iterator<Item = (&Name, Option<&str>)> {
        self.0.iter().filter_map(|piece| match &piece.meaning {
            Meaning::Setting(name, value) => Some((name, value.as_deref())),
            _ => None,
        })
    }

    /// The names whose values differ from those in `old`, each with its values here.
    pub(crate) fn changes_from(&self, old: &Self) -> Vec<(Name, Vec<Value>)> {
        let [new, old] = [self, old].map(|config| {
            let mut values = BTreeMap::<_, Vec<_>>::new();
            config
                .settings()
                .for_each(|(name, value)| values.entry(name).or_default().push(value.map(String::from)));
            values
        });
        let names = BTreeSet::from_iter(new.keys().chain(old.keys()));
        let changed = names.into_iter().filter(|name| new.get(*name) != old.get(*name));
        changed.map(|name| ((*name).clone(), new.get(name).cloned().unwrap_or_default())).collect()
    }

    /// Gives a name these values and no others. A section that this empties goes too.
    pub(crate) fn set(&mut self, name: &Name, values: &[Value]) {
        let section = Name { key: String::new(), ..name.clone() };
        self.0.retain(|piece| !matches!(&piece.meaning, Meaning::Setting(other, _) if other == name));
        let header = Meaning::Header(section.clone());
        let start = self.0.iter().rposition(|piece| piece.meaning == header).unwrap_or_else(|| {
            let subsection = section
                .subsection
                .iter()
                .map(|name| format!(" \"{}\"", name.replace('\\', r"\\").replace('"', "\\\"")));
            self.0.push(Piece {
                text: format!("[{}{}]\n", section.section, String::from_iter(subsection)),
                meaning: header,
            });
            self.0.len() - 1
        });
        let length = self.0[start + 1..]
            .iter()
            .take_while(|piece| !matches!(piece.meaning, Meaning::Header(_)))
            .count();
        let added = values.iter().map(|value| {
            let text = format!(
                "\t{}{}\n",
                name.key,
                String::from_iter(value.iter().map(|value| format!(" = {}", quoted(value))))
            );
            Piece { text, meaning: Meaning::Setting(name.clone(), value.clone()) }
        });
        let end = start + 1 + length;
        self.0.splice(end..end, added);
        if length == 0 && values.is_empty() {
            self.0.remove(start);
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, piece) in self.0.iter().enumerate() {
            // What was last in the file may lack its newline, and would swallow what has been added after it.
            let needs_newline = index + 1 < self.0.len()
                && !piece.text.ends_with('\n')
                && !matches!(piece.meaning, Meaning::Header(_));
            write!(f, "{}{}", piece.text, if needs_newline { "\n" } else { "" })?;
        }
        Ok(())
    }
}

impl Name {
    pub(crate) fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.key == key
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.section].into_iter().chain(&self.subsection).chain([&self.key]);
        f.write_str(&Vec::from_iter(parts.map(String::as_str)).join("."))
    }
}

/// Reads what follows a `[`.
fn header(text: &str) -> Option<(Name, &str)> {
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c))?);
    let name = name.to_ascii_lowercase();
    if let Some(rest) = rest.strip_prefix(']') {
        let (section, subsection) =
            name.split_once('.').map_or((&*name, None), |(section, sub)| (section, Some(sub.into())));
        return Some((Name { section: section.into(), subsection, key: String::new() }, rest));
    }
    let mut rest = rest.strip_prefix([' ', '\t'])?.trim_start_matches([' ', '\t']).strip_prefix('"')?.chars();
    let mut subsection = String::new();
    loop {
        match rest.next()? {
            '"' => break,
            '\\' => subsection.push(rest.next()?),
            other => subsection.push(other),
        }
    }
    let is_plain = !subsection.contains(char::is_control) && !name.contains('.');
    is_plain.then_some((
        Name { section: name, subsection: Some(subsection), key: String::new() },
        rest.as_str().strip_prefix(']')?,
    ))
}

fn setting(text: &str) -> Option<(String, Value, &str)> {
    let (key, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(text.len()));
    let (key, rest) = (key.to_ascii_lowercase(), rest.trim_start_matches([' ', '\t']));
    if !key.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return None;
    } else if let Some(rest) = line_end(rest) {
        return Some((key, None, rest));
    }
    let (mut rest, mut value, mut space, mut is_quoted) =
        (rest.strip_prefix('=')?, String::new(), String::new(), false);
    loop {
        if let Some(after) = line_end(rest) {
            return (!is_quoted).then_some((key, Some(value), after));
        }
        let mut characters = rest.chars();
        let (character, after) = (characters.next()?, characters.as_str());
        rest = after;
        match character {
            '#' | ';' if !is_quoted => return Some((key, Some(value), after_line(rest))),
            ' ' | '\t' | '\r' if !is_quoted => space.extend((!value.is_empty()).then_some(character)),
            _ => {
                value.extend(space.drain(..));
                match (character, line_end(rest).filter(|_| !rest.is_empty())) {
                    ('"', _) => is_quoted = !is_quoted,
                    ('\\', Some(next_line)) => rest = next_line,
                    ('\\', None) => {
                        let escaped = characters.next()?;
                        value.push(
                            [('n', '\n'), ('t', '\t'), ('b', '\x08'), ('"', '"'), ('\\', '\\')]
                                .iter()
                                .find(|(name, _)| *name == escaped)?
                                .1,
                        );
                        rest = characters.as_str();
                    }
                    _ => value.push(character),
                }
            }
        }
    }
}

/// What follows, if the line ends here.
fn line_end(text: &str) -> Option<&str> {
    text.strip_prefix('\n').or(text.strip_prefix("\r\n")).or(text.is_empty().then_some(text))
}

fn after_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

fn quoted(value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\t', r"\t");
    if value.contains([' ', '#', ';', '\r']) { format!("\"{escaped}\"") } else { escaped }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// What git reads, in the form of its `--list --null`.
    fn by_git(text: &str) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let output = Command::new("git")
            .args(["config", "--list", "--null", "--file"])
            .arg(file.path())
            .output()
            .unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn listing(config: &Config) -> String {
        config
            .settings()
            .map(|(name, value)| {
                format!("{name}{}\0", String::from_iter(value.map(|value| format!("\n{value}"))))
            })
            .collect()
    }

    #[test]
    fn it_reads_what_git_reads_before_and_after_a_change() {
        let name =
            Name { section: "remote".into(), subsection: Some("a \"b\" \\".into()), key: "url".into() };
        for text in [
            "\u{feff}[Core]\r\n\tBare\r\n\tpager = \"a #\" b ; note\r\n",
            "[core] fsmonitor = x[user]name=y\n[a.B]c=\n# [core]\\\nd = e\\\n  f\\n\\\"",
            "[remote \"a \\\"b\\\" \\\\\"]url=old\n[x]\n y = z # no newline",
            "[a]\n b = c\r[core]fsmonitor=d\n;\r[core]\ne=f",
        ] {
            let mut config = Config::parse(text).unwrap();
            assert_eq!(config.to_string(), text);
            assert_eq!(
                Some(listing(&config).replace('\r', " ")),
                by_git(text).map(|read| read.replace('\r', " ")),
                "{text:?}"
            );
            config.set(&name, &[Some(" x\"\n[core]\nfsmonitor=y;\\".into()), None]);
            assert_eq!(
                Some(listing(&config).replace('\r', " ")),
                by_git(&config.to_string()).map(|read| read.replace('\r', " "))
            );
            config.set(&name, &[]);
            assert!(!config.to_string().contains("remote"));
        }
    }

    #[test]
    fn what_is_odd_is_not_read() {
        for text in ["[a]\nb = \"c\n", "[a\n\"b\"]c=d", "[a]\nb=c\\", "[a]\n1=2", "[a]b=\0", "[a.b \"c\"]d=e"]
        {
            assert_eq!(Config::parse(text), None, "{text:?}");
        }
    }
}
