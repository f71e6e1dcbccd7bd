//! Rewrites a tool's schema into the one that the model may see.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::error::SchemaError;
use super::path::{ArgumentPath, Step};
use super::schema::{Parameter, Schema};
use super::walk::{self, MAX_DEPTH, Node, Walk, identity};

#[derive(Clone, Debug, PartialEq)]
pub struct Rewritten {
    /// The schema without its bound and URL-shaped parameters, and otherwise unchanged.
    pub schema: Value,
    /// The URL-shaped parameters that were taken out.
    pub removed: Vec<Parameter>,
    /// A removed parameter without which no call is valid. If there is one, hide the tool.
    pub requires: Option<ArgumentPath>,
}

impl Schema {
    /// Takes out the `bound` arguments (names or dotted paths), and each URL-shaped parameter that
    /// is not `excepted`.
    pub fn rewrite(
        &self,
        bound: &[&str],
        excepted: &dyn Fn(&ArgumentPath) -> bool,
    ) -> Result<Rewritten, SchemaError> {
        let (mut cuts, mut removed, mut seen) = (Cuts::new(), Vec::new(), HashSet::new());
        self.visit_parameters(&mut |holder, path, shape| {
            let is_bound = bound.iter().any(|name| path.is_within(name));
            let url = shape.filter(|shape| shape.is_url());
            let refused = url.filter(|_| !is_bound && !excepted(path));
            if let Some(step) = path.0.last().filter(|_| is_bound || refused.is_some()) {
                for node in &holder.0 {
                    let cause = cuts.entry(identity(node)).or_default().entry(step.clone()).or_default();
                    *cause = cause.take().or(refused.map(|_| path.clone()));
                }
            }
            let parameter = refused.map(|shape| Parameter { path: path.clone(), shape });
            removed.extend(parameter.filter(|parameter| seen.insert(parameter.clone())));
            !is_bound && url.is_none()
        })?;
        let requires =
            Needs { walk: Walk::new(&self.0), cuts: &cuts, known: HashMap::new() }.of(&self.0, 0)?;
        Ok(Rewritten { schema: Pruner::run(&self.0, &cuts)?, removed, requires })
    }
}

/// For each subschema, the members to take out. A URL-shaped one has its path; a bound one has none.
type Cuts = HashMap<usize, HashMap<Step, Option<ArgumentPath>>>;

/// Finds a removed parameter that every valid value has.
struct Needs<'a> {
    walk: Walk<'a>,
    cuts: &'a Cuts,
    known: HashMap<usize, Option<ArgumentPath>>,
}

impl<'a> Needs<'a> {
    fn of(&mut self, schema: &'a Value, depth: usize) -> Result<Option<ArgumentPath>, SchemaError> {
        let Some(node) = schema.as_object() else { return Ok(None) };
        if let Some(known) = self.known.get(&identity(node)) {
            return Ok(known.clone());
        }
        if depth == MAX_DEPTH {
            return Err(SchemaError::TooComplex);
        }
        // The node is cached before its children are visited, so that a cycle of references ends here.
        self.known.insert(identity(node), None);
        let needed = self.of_node(node, depth + 1)?;
        self.known.insert(identity(node), needed.clone());
        Ok(needed)
    }

    fn of_node(&mut self, node: &'a Node, depth: usize) -> Result<Option<ArgumentPath>, SchemaError> {
        let mut parts: Vec<&Value> = walk::under(node, &["allOf", "items", "prefixItems"]).collect();
        parts.extend(self.walk.target(node)?);
        for name in walk::required(node) {
            match self.cuts.get(&identity(node)).and_then(|cuts| cuts.get(&Step::Key(name.to_owned()))) {
                Some(Some(path)) => return Ok(Some(path.clone())),
                Some(None) => {}
                None => parts.extend(node.get("properties").and_then(|properties| properties.get(name))),
            }
        }
        for part in parts {
            if let Some(path) = self.of(part, depth)? {
                return Ok(Some(path));
            }
        }
        for keyword in [&["anyOf"], &["oneOf"]] {
            let branches = walk::under(node, keyword).map(|branch| self.of(branch, depth));
            if let Some([first, ..]) = branches.collect::<Result<Option<Vec<_>>, _>>()?.as_deref() {
                return Ok(Some(first.clone()));
            }
        }
        Ok(None)
    }
}

/// Copies a schema without its cuts.
struct Pruner<'a> {
    cuts: &'a Cuts,
}

impl Pruner<'_> {
    fn run(root: &Value, cuts: &Cuts) -> Result<Value, SchemaError> {
        let pruner = Pruner { cuts };
        let mut schema = pruner.copy(root, 0)?;
        // Generators write a repeated type as a reference to its first use, such as
        // `#/properties/to`. If that was cut, the type moves to `$defs`.
        let mut moved = HashMap::new();
        for _ in 0..MAX_DEPTH {
            let mut lost = Vec::new();
            for_each_reference(&mut schema, &mut |reference| {
                *reference = moved.get(reference).unwrap_or(reference).clone();
                lost.push(reference.clone());
            });
            lost.retain(|reference| walk::resolve(&schema, reference).is_none());
            let before = moved.len();
            for reference in lost {
                let Some(target) = walk::resolve(root, &reference) else { continue };
                let definitions =
                    schema.as_object_mut().map(|root| root.entry("$defs").or_insert(Map::new().into()));
                if let (Some(Value::Object(definitions)), false) =
                    (definitions, moved.contains_key(&reference))
                {
                    let name = format!("egress{}", moved.len());
                    moved.insert(reference, format!("#/$defs/{name}"));
                    definitions.insert(name, pruner.copy(target, 0)?);
                }
            }
            if moved.len() == before {
                return Ok(schema);
            }
        }
        Err(SchemaError::TooComplex)
    }

    fn copy(&self, value: &Value, depth: usize) -> Result<Value, SchemaError> {
        let node = match value {
            _ if depth == MAX_DEPTH => return Err(SchemaError::TooComplex),
            Value::Object(node) => node,
            Value::Array(items) => return items.iter().map(|item| self.copy(item, depth + 1)).collect(),
            scalar => return Ok(scalar.clone()),
        };
        let members = node.iter().map(|(key, member)| Ok((key.clone(), self.copy(member, depth + 1)?)));
        let mut copy = members.collect::<Result<Node, _>>()?;
        if let Some(cuts) = self.cuts.get(&identity(node)) {
            let stays = |name: &str| !cuts.contains_key(&Step::Key(name.to_owned()));
            let closed = cuts.contains_key(&Step::AnyKey);
            for (keyword, member) in &mut copy {
                match (keyword.as_str(), member) {
                    ("properties", Value::Object(properties)) => properties.retain(|name, _| stays(name)),
                    ("required", Value::Array(names)) => names.retain(|name| name.as_str().is_none_or(stays)),
                    ("patternProperties", Value::Object(patterns)) if closed => patterns.clear(),
                    ("additionalProperties" | "unevaluatedProperties", rest) if closed => {
                        *rest = false.into()
                    }
                    _ => {}
                }
            }
        }
        Ok(Value::Object(copy))
    }
}

fn for_each_reference(schema: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    let mut stack = vec![("", schema)];
    while let Some(entry) = stack.pop() {
        match entry {
            ("$ref", Value::String(reference)) => visit(reference),
            (_, Value::Object(node)) => {
                stack.extend(node.iter_mut().map(|(key, value)| (key.as_str(), value)))
            }
            (_, Value::Array(items)) => stack.extend(items.iter_mut().map(|item| ("", item))),
            _ => {}
        }
    }
}
