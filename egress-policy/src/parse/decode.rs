//! How a YAML node becomes a typed value, and how the same declaration becomes JSON Schema.
//!
//! serde's derive passes on neither nodes nor context. With it, a check across keys could not name its line, and
//! `may_carry` could not be checked against the file's data classes.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use crate::host::HostPattern;
use crate::payload::DataClass;
use crate::yaml::{Node, NodeError};

pub(super) type Decoded<T> = Result<T, NodeError>;

/// One kind of value that a key can take.
pub(super) struct Decoder<T> {
    pub(super) shape: Shape,
    /// For a mapping, this ignores unknown keys. [`Decoder::decode`] refuses them.
    pub(super) read: fn(&Node, Context) -> Decoded<T>,
}

pub(super) enum Shape {
    /// A mapping with a fixed set of keys.
    Keys(fn() -> Vec<Key>),
    Schema(fn() -> Json),
}

pub(super) struct Key {
    pub(super) name: &'static str,
    /// The method of [`Decoder`] that reads it.
    pub(super) method: &'static str,
    pub(super) shape: Shape,
    pub(super) about: &'static str,
}

/// What a value may refer to outside its own node.
#[derive(Clone, Copy, Default)]
pub(super) struct Context<'a> {
    /// Relative paths start from this file's folder.
    pub(super) file_name: &'a str,
    pub(super) secret_kinds: &'a [&'a str],
    pub(super) data_classes: &'a [DataClass],
    pub(super) registries: &'a [HostPattern],
    /// The names of the current agent's tools.
    pub(super) tools: &'a [&'a str],
}

/// The [`Decoder`] of a mapping. Each key is `name: method(DECODER) => "description for editors"`, and a leading
/// `..name: DECODER` takes in the keys of another mapping. The closure sees each as a variable of that name.
macro_rules! mapping {
    ($(..$part:ident: $other:ident,)* $($key:ident: $method:ident($decoder:ident) => $about:literal,)*
     |$node:pat_param| $build:expr) => {{
        use $crate::parse::decode::{Decoder, Key, Shape};
        let keys = || std::iter::empty()$(.chain($other.keys()))*.chain([$(
            Key { name: stringify!($key), method: stringify!($method), shape: $decoder.shape, about: $about }
        ),*]).collect();
        Decoder { shape: Shape::Keys(keys), read: |node, context| {
            $(let $part = ($other.read)(node, context)?;)*
            $(let $key = $decoder.$method(node, stringify!($key), context)?;)*
            let $node = node;
            $build
        }}
    }};
}
pub(super) use mapping;

impl<T> Decoder<T> {
    pub(super) const fn new(read: fn(&Node, Context) -> Decoded<T>, schema: fn() -> Json) -> Self {
        Decoder { shape: Shape::Schema(schema), read }
    }

    pub(super) fn decode(&self, node: &Node, context: Context) -> Decoded<T> {
        if let Shape::Keys(_) = self.shape {
            node.check_keys(&self.key_names())?;
        }
        (self.read)(node, context)
    }

    pub(super) fn optional(&self, mapping: &Node, key: &str, context: Context) -> Decoded<Option<T>> {
        mapping.get(key).map(|node| self.decode(node, context)).transpose()
    }

    pub(super) fn required(&self, mapping: &Node, key: &str, context: Context) -> Decoded<T> {
        self.optional(mapping, key, context)?.ok_or_else(|| mapping.missing(key))
    }

    pub(super) fn or_default(&self, mapping: &Node, key: &str, context: Context) -> Decoded<T>
    where
        T: Default,
    {
        self.optional(mapping, key, context).map(Option::unwrap_or_default)
    }

    pub(super) fn list(&self, mapping: &Node, key: &str, context: Context) -> Decoded<Vec<T>> {
        mapping.items_at(key).iter().map(|item| self.decode(item, context)).collect()
    }

    /// A list that is sorted and has its repeats removed, so that neither changes a hash.
    pub(super) fn set(&self, mapping: &Node, key: &str, context: Context) -> Decoded<Vec<T>>
    where
        T: Ord,
    {
        Ok(Vec::from_iter(BTreeSet::from_iter(self.list(mapping, key, context)?)))
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        if let Shape::Keys(keys) = self.shape { keys() } else { Vec::new() }
    }

    pub(super) fn key_names(&self) -> Vec<&'static str> {
        self.keys().iter().map(|key| key.name).collect()
    }
}

impl Shape {
    pub(super) fn schema(&self) -> Json {
        let keys = match self {
            Shape::Schema(schema) => return schema(),
            Shape::Keys(keys) => keys(),
        };
        let required = Vec::from_iter(keys.iter().filter(|key| key.method == "required").map(|key| key.name));
        let kind = if required.is_empty() { json!(["object", "null"]) } else { json!("object") };
        let mut schema = json!({"type": kind, "required": required, "additionalProperties": false});
        for Key { name, method, shape, about } in keys {
            let is_list = matches!(method, "list" | "set");
            schema["properties"][name] = if is_list { shape.list_schema() } else { shape.schema() };
            schema["properties"][name]["description"] = about.into();
        }
        schema
    }

    /// A lone item stands for a list of one.
    pub(super) fn list_schema(&self) -> Json {
        json!({"anyOf": [{"type": ["array", "null"], "items": self.schema()}, self.schema()]})
    }

    /// A mapping whose keys are the user's own names.
    pub(super) fn map_schema(&self) -> Json {
        json!({"type": ["object", "null"], "additionalProperties": self.schema()})
    }
}
