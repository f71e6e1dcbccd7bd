//! A YAML document as a tree whose nodes can be read as types, and blamed.

mod edit;
mod reader;

use std::fmt;

pub use edit::{NewEntry, PolicyText};
pub use reader::MAX_POLICY_BYTES;
pub(crate) use reader::read;

use crate::error::{Invalid, quote, unknown};

#[derive(Clone, Debug)]
pub(crate) struct Node {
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
pub(crate) struct Fault {
    number: usize,
    pub(crate) cause: String,
}

/// A mapping whose keys are all known.
pub(crate) struct Fields<'a> {
    node: &'a Node,
    pub(crate) entries: &'a [(Node, Node)],
}

impl Node {
    pub(crate) fn fault(&self, cause: impl fmt::Display) -> Fault {
        Fault { number: self.number, cause: cause.to_string() }
    }

    pub(crate) fn text(&self) -> Result<&str, Fault> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch("a single value")),
        }
    }

    /// Reads a scalar, without the space around it.
    pub(crate) fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, Fault> {
        read(self.text()?.trim()).map_err(|invalid| self.fault(invalid))
    }

    /// The items of a list. A lone value is a list of one, and nothing is an empty list.
    pub(crate) fn items(&self) -> &[Node] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn entries(&self) -> Result<&[(Node, Node)], Fault> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.mismatch("`key: value` pairs")),
        }
    }

    pub(crate) fn fields(&self, known: &[&str]) -> Result<Fields<'_>, Fault> {
        let entries = self.entries()?;
        for (key, _) in entries {
            let name = key.text()?;
            if !known.contains(&name) {
                return Err(key.fault(unknown("key", name, known)));
            }
        }
        Ok(Fields { node: self, entries })
    }

    fn mismatch(&self, expected: &str) -> Fault {
        let found = match &self.value {
            Value::Null => "nothing".into(),
            Value::Text(text) => quote(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "`key: value` pairs".into(),
        };
        self.fault(format!("expected {expected}, found {found}"))
    }
}

impl<'a> Fields<'a> {
    pub(crate) fn get(&self, name: &str) -> Option<&'a Node> {
        let is_it = |key: &Node| matches!(&key.value, Value::Text(text) if text == name);
        self.entries.iter().find(|(key, _)| is_it(key)).map(|(_, value)| value)
    }

    pub(crate) fn require(&self, name: &str) -> Result<&'a Node, Fault> {
        self.get(name).ok_or_else(|| self.node.fault(format!("`{name}` is missing")))
    }

    pub(crate) fn items(&self, name: &str) -> &'a [Node] {
        self.get(name).map_or(&[], Node::items)
    }

    pub(crate) fn parse<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Fault> {
        self.get(name).map(|node| node.parse(read)).transpose()
    }

    /// Reads a list whose order and repeats mean nothing.
    pub(crate) fn set<T: Ord>(
        &self,
        name: &str,
        read: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Fault> {
        let mut all = self.items(name).iter().map(|item| item.parse(&read)).collect::<Result<Vec<_>, _>>()?;
        all.sort();
        all.dedup();
        Ok(all)
    }
}
