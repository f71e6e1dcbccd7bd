//! Policy text to a bounded tree of numbered nodes, and a node's number back to its line.
//!
//! serde gives positions only with errors, so a line is found by reading the text again and
//! failing on purpose at that node. A valid policy is read once.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::{Node, NodeError, Value};
use crate::error::quote;

/// The largest policy file that is read.
pub const MAX_POLICY_BYTES: usize = 16 << 20;

/// Reads the text into a tree, or gives a line and a cause.
pub(crate) fn read(text: &str) -> Result<Node, (usize, String)> {
    if text.len() > MAX_POLICY_BYTES {
        return Err((1, "the policy is larger than 16MiB".into()));
    }
    // The scanner is quadratic in the depth of brackets, and runs before serde's own limit.
    let mut depth = 0usize;
    for (index, line) in text.lines().enumerate() {
        if line.chars().any(|c| c.is_control() && !c.is_whitespace()) {
            return Err((index + 1, "there is a control character; save the file as plain UTF-8".into()));
        }
        // YAML reads a no-break space as a letter, and then reports another line or no error at all.
        let code = line.split(['#', '"', '\'']).next().unwrap_or(line);
        if code.contains(":\u{a0}") || code.trim_start_matches([' ', '-']).starts_with('\u{a0}') {
            return Err((index + 1, "there is a no-break space, as web pages have; use plain spaces".into()));
        }
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_BRACKETS {
                return Err((index + 1, "brackets are nested too deeply".into()));
            }
        }
    }
    walk(text, None).map_err(|error| {
        if error.location().is_none()
            && let Some(line) = second_document(text)
        {
            return (line, "a policy is one YAML document; remove this `---`".into());
        }
        let line = error.location().map_or(1, |location| location.line());
        let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        (line, format!("{}{}", error.to_string().replace(char::is_control, " "), advice(source)))
    })
}

impl NodeError {
    pub(crate) fn line(&self, text: &str) -> usize {
        walk(text, Some(self.number)).err().and_then(|error| error.location()).map_or(1, |at| at.line())
    }
}

impl Node {
    /// The byte of `text` at which it starts.
    pub(super) fn offset(&self, text: &str) -> Option<usize> {
        Some(walk(text, Some(self.number)).err()?.location()?.index())
    }
}

const MAX_BRACKETS: usize = 500;
/// Limits on the tree once aliases are expanded.
const MAX_NODES: usize = 2_000_000;
const MAX_TEXT: usize = 2 * MAX_POLICY_BYTES;

fn walk(text: &str, stop_at: Option<usize>) -> Result<Node, serde_yaml::Error> {
    let tree = TreeBuilder { nodes: Cell::new(0), text: Cell::new(0), stop_at };
    (&tree).deserialize(serde_yaml::Deserializer::from_str(text))
}

/// The line of the first `---` that follows some content.
fn second_document(text: &str) -> Option<usize> {
    let is_preamble = |line: &str| line.trim().is_empty() || line.starts_with(['#', '%', '-']);
    let mut content = text.lines().zip(1..).skip_while(|(line, _)| is_preamble(line));
    content.find(|(line, _)| line.starts_with("---")).map(|(_, number)| number)
}

/// A hint for the commonest YAML syntax errors.
fn advice(line: &str) -> &'static str {
    if line.contains('\t') {
        "; indent with spaces, not tabs"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if line.contains(" *.") || line.contains("[*.") {
        "; put a wildcard in quotes, as in \"*.example.com\""
    } else if line.contains("]:") {
        "; put an IPv6 address in quotes, as in \"[2001:db8::1]:443\""
    } else {
        ""
    }
}

struct TreeBuilder {
    nodes: Cell<usize>,
    text: Cell<usize>,
    stop_at: Option<usize>,
}

impl TreeBuilder {
    fn number<E: de::Error>(&self) -> Result<usize, E> {
        let number = self.nodes.replace(self.nodes.get() + 1);
        if self.stop_at == Some(number) || number > MAX_NODES || self.text.get() > MAX_TEXT {
            return Err(E::custom("the policy is too large once its aliases are expanded"));
        }
        Ok(number)
    }

    fn scalar<E: de::Error>(&self, value: impl ToString) -> Result<Node, E> {
        let text = value.to_string();
        self.text.set(self.text.get() + text.len());
        Ok(Node { number: self.number()?, value: Value::Text(text) })
    }
}

impl<'de> DeserializeSeed<'de> for &TreeBuilder {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty,)*) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> { self.scalar(value) })*
    };
}

impl<'de> Visitor<'de> for &TreeBuilder {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value with no `!` tag")
    }

    scalars! {
        visit_bool bool, visit_i64 i64, visit_u64 u64, visit_i128 i128, visit_u128 u128, visit_str &str,
    }

    /// Keeps the point, so that `1.000` cannot pass for the whole number 1.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.scalar(format_args!("{value:?}"))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node { number: self.number()?, value: Value::Null })
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let number = self.number()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node { number, value: Value::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let number = self.number()?;
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(key) = map.next_key_seed(Key { tree: self, seen: &mut seen })? {
            let value = map.next_value_seed(self)?;
            if key.text().is_ok_and(|key| key == "<<") {
                for source in value.items() {
                    merged
                        .extend_from_slice(source.entries().map_err(|error| de::Error::custom(error.cause))?);
                }
            } else {
                entries.push((key, value));
            }
        }
        entries.extend(
            merged.into_iter().filter(|(key, _)| key.text().is_ok_and(|key| seen.insert(key.into()))),
        );
        Ok(Node { number, value: Value::Map(entries) })
    }
}

/// Reads a key and refuses a duplicate at once, so that the error has that key's line.
struct Key<'a> {
    tree: &'a TreeBuilder,
    seen: &'a mut HashSet<String>,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Node, E> {
        if !self.seen.insert(key.into()) {
            return Err(E::custom(format!("duplicate key {}; join the two into one", quote(key))));
        }
        self.tree.scalar(key)
    }
}
