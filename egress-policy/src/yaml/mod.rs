//! A YAML document as a tree whose nodes can be read as types, and whose errors know their line.

mod edit;
mod reader;

use std::fmt;

pub use edit::{NewEntry, PolicyText};
pub use reader::MAX_POLICY_BYTES;
pub(crate) use reader::read;

use crate::error::{Invalid, quote, unknown};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Its position in reading order, from which the reader can find its line.
    number: usize,
    pub(crate) value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    /// Any other scalar. The key that holds it says how it is read.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// What is wrong with one node.
#[derive(Debug)]
pub(crate) struct NodeError {
    number: usize,
    pub(crate) cause: String,
}

impl Node {
    pub(crate) fn error(&self, cause: impl fmt::Display) -> NodeError {
        NodeError { number: self.number, cause: cause.to_string() }
    }

    pub(crate) fn text(&self) -> Result<&str, NodeError> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch("a single value")),
        }
    }

    /// Reads a scalar, without the space around it.
    pub(crate) fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, NodeError> {
        read(self.text()?.trim()).map_err(|invalid| self.error(invalid))
    }

    /// The items of a list. A lone value is a list of one, and nothing is an empty list.
    pub(crate) fn items(&self) -> &[Node] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn entries(&self) -> Result<&[(Node, Node)], NodeError> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.mismatch("`key: value` pairs")),
        }
    }

    /// Converts each entry of a mapping, and collects the results.
    pub(crate) fn map<'a, T, C: FromIterator<T>>(
        &'a self,
        convert: impl Fn(&'a Node, &'a Node) -> Result<T, NodeError>,
    ) -> Result<C, NodeError> {
        self.entries()?.iter().map(|(key, value)| convert(key, value)).collect()
    }

    pub(crate) fn check_keys(&self, known: &[&str]) -> Result<(), NodeError> {
        self.map(|key, _| match key.text()? {
            name if known.contains(&name) => Ok(()),
            name => Err(key.error(unknown("key", name, known))),
        })
    }

    /// The value of `key`, if this is a mapping that has it.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        let is_key = |node: &Node| matches!(&node.value, Value::Text(text) if text == key);
        self.entries().ok()?.iter().find(|(node, _)| is_key(node)).map(|(_, value)| value)
    }

    pub(crate) fn items_at(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Node::items)
    }

    /// An error on the line of the value of `key`.
    pub(crate) fn error_at(&self, key: &str, cause: impl fmt::Display) -> NodeError {
        self.get(key).unwrap_or(self).error(cause)
    }

    pub(crate) fn missing(&self, key: &str) -> NodeError {
        self.error(format!("`{key}` is missing"))
    }

    /// Refuses a list that is written but has no items.
    pub(crate) fn refuse_empty(&self, key: &str, consequence: &str) -> Result<(), NodeError> {
        match self.get(key).filter(|list| list.items().is_empty()) {
            Some(list) => Err(list.error(format!("`{key}` is empty, so {consequence}"))),
            None => Ok(()),
        }
    }

    fn mismatch(&self, expected: &str) -> NodeError {
        let found = match &self.value {
            Value::Null => "nothing".into(),
            Value::Text(text) => quote(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "`key: value` pairs".into(),
        };
        self.error(format!("expected {expected}, found {found}"))
    }
}
