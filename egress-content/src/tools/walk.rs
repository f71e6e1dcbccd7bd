//! Moving through a JSON Schema: references, combinators and cycles, within a fixed amount of work.

use std::cell::Cell;
use std::collections::HashSet;

use serde_json::{Map, Value};

use super::error::SchemaError;

pub(super) type Node = Map<String, Value>;

/// Deeper than any schema or call that a model could fill in.
pub(super) const MAX_DEPTH: usize = 128;
const MAX_STEPS: usize = 2_000_000;
const URL_FORMATS: &[&str] = &["uri", "url", "iri", "uri-reference", "iri-reference", "uri-template"];

pub(super) struct Walk<'a> {
    root: &'a Value,
    steps: Cell<usize>,
}

/// Every subschema that may describe one value.
#[derive(Default)]
pub(super) struct Place<'a>(pub(super) Vec<&'a Node>);

impl<'a> Walk<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, steps: Cell::new(0) }
    }

    pub(super) fn root(&self) -> Result<Place<'a>, SchemaError> {
        self.place([self.root])
    }

    /// The given schemas, and all that they refer to or combine.
    pub(super) fn place(&self, from: impl IntoIterator<Item = &'a Value>) -> Result<Place<'a>, SchemaError> {
        self.closure(from.into_iter().collect(), false)
    }

    /// Like [`Self::place`], but also takes the items of arrays: a list of URLs is as URL-shaped as one URL.
    pub(super) fn with_items(&self, from: &[&'a Value]) -> Result<Place<'a>, SchemaError> {
        self.closure(from.to_vec(), true)
    }

    pub(super) fn target(&self, node: &Node) -> Result<Option<&'a Value>, SchemaError> {
        let reference = ["$ref", "$dynamicRef", "$recursiveRef"].iter().find_map(|key| node.get(*key));
        let Some(reference) = reference.and_then(Value::as_str) else { return Ok(None) };
        let target = resolve(self.root, reference);
        target.map(Some).ok_or_else(|| SchemaError::Reference(reference.chars().take(200).collect()))
    }

    pub(super) fn spend(&self, steps: usize) -> Result<(), SchemaError> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() > MAX_STEPS { Err(SchemaError::TooComplex) } else { Ok(()) }
    }

    fn closure(&self, mut queue: Vec<&'a Value>, through_arrays: bool) -> Result<Place<'a>, SchemaError> {
        let (mut nodes, mut seen, mut next) = (Vec::new(), HashSet::new(), 0);
        while let Some(&schema) = queue.get(next) {
            next += 1;
            self.spend(1)?;
            let Some(node) = schema.as_object().filter(|node| seen.insert(identity(node))) else { continue };
            nodes.push(node);
            queue.extend(self.target(node)?);
            queue.extend(under(node, &["allOf", "anyOf", "oneOf", "then", "else"]));
            queue.extend(members(node, "dependentSchemas").chain(members(node, "dependencies")).map(|m| m.1));
            if through_arrays {
                queue.extend(items(node));
            }
        }
        Ok(Place(nodes))
    }
}

impl<'a> Place<'a> {
    pub(super) fn items(&self) -> impl Iterator<Item = &'a Value> {
        self.0.iter().flat_map(|node| items(node))
    }

    pub(super) fn has_format(&self, formats: &[&str]) -> bool {
        let mut found = self.0.iter().filter_map(|node| node.get("format")?.as_str());
        found.any(|format| formats.iter().any(|wanted| wanted.eq_ignore_ascii_case(format)))
    }

    pub(super) fn has_url_format(&self) -> bool {
        self.has_format(URL_FORMATS)
    }

    pub(super) fn has_type(&self, wanted: &[&str]) -> bool {
        self.types().any(|name| wanted.contains(&name))
    }

    /// Whether nothing is known of the value, or some variant of it has no type, as with Python's `Any`.
    pub(super) fn takes_any_type(&self) -> bool {
        let narrows = ["type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"];
        self.types().next().is_none()
            || self.0.iter().any(|node| !narrows.iter().any(|keyword| node.contains_key(*keyword)))
    }

    /// Whether every stated type is one that cannot hold text, as with `follow_redirects`.
    pub(super) fn holds_no_text(&self) -> bool {
        self.has_type(&["boolean", "integer", "number"]) && !self.has_type(&["string", "object"])
    }

    /// The schemas of an object's keys.
    pub(super) fn keys(&self) -> impl Iterator<Item = &'a Value> {
        self.0.iter().flat_map(|node| under(node, &["propertyNames"]))
    }

    fn types(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(|node| under(node, &["type"])).filter_map(Value::as_str)
    }
}

pub(super) fn identity(node: &Node) -> usize {
    std::ptr::from_ref(node).addr()
}

pub(super) fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    // The pointer is a URL fragment, so it may be percent-encoded.
    let escaped = reference.strip_prefix('#')?.replace('+', "%2B").replace('&', "%26");
    let query = format!("={escaped}");
    root.pointer(&url::form_urlencoded::parse(query.as_bytes()).next()?.1)
}

/// The values of keywords that take one value or a list.
pub(super) fn under<'a>(node: &'a Node, keywords: &'static [&str]) -> impl Iterator<Item = &'a Value> {
    let values = keywords.iter().filter_map(|keyword| node.get(*keyword));
    values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

pub(super) fn members<'a>(
    node: &'a Node,
    keyword: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    node.get(keyword).and_then(Value::as_object).into_iter().flatten()
}

pub(super) fn required(node: &Node) -> impl Iterator<Item = &str> {
    under(node, &["required"]).filter_map(Value::as_str)
}

pub(super) fn items(node: &Node) -> impl Iterator<Item = &Value> {
    under(node, &["items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"])
}

/// The schemas for keys that `properties` does not name.
pub(super) fn unnamed(node: &Node) -> impl Iterator<Item = &Value> {
    let patterns = members(node, "patternProperties").map(|(_, schema)| schema);
    under(node, &["additionalProperties", "unevaluatedProperties"]).chain(patterns)
}
