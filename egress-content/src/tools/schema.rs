//! Finds the URL-shaped parameters and free recipients in a tool's input schema.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::error::SchemaError;
use super::names::{is_recipient_name, is_sender_name, is_url_name};
use super::path::{ArgumentPath, Step};
use super::walk::{self, MAX_DEPTH, Place, Walk, identity};

/// A tool's input schema as its server gave it. Keep it, to check calls with [`super::find_urls`].
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Schema(pub(super) Value);

/// A parameter through which the model could choose where data goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub path: ArgumentPath,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    UrlByName,
    UrlByFormat,
    /// An addressee that no `enum` or `const` pins down.
    FreeRecipient,
}

impl Schema {
    pub fn new(schema: Value) -> Self {
        Self(schema)
    }

    pub fn as_value(&self) -> &Value {
        &self.0
    }

    /// Lists parameters in the schema's order. A recursive definition is listed at its first level.
    pub fn parameters(&self) -> Result<Vec<Parameter>, SchemaError> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        self.visit_parameters(&mut |_, path, shape| {
            let parameter = shape.map(|shape| Parameter { path: path.clone(), shape });
            found.extend(parameter.filter(|parameter| seen.insert(parameter.clone())));
            !shape.is_some_and(Shape::is_url)
        })?;
        Ok(found)
    }

    pub(super) fn visit_parameters(&self, visit: &mut Visit<'_>) -> Result<(), SchemaError> {
        let walk = Walk::new(&self.0);
        let root = walk.root()?;
        ParameterWalk { walk, visit, open: Vec::new(), entered: HashMap::new() }
            .enter(root, &ArgumentPath::default())
    }
}

impl Shape {
    pub fn is_url(self) -> bool {
        self != Self::FreeRecipient
    }
}

/// Called for each parameter, with the object that holds it. Returns whether to descend into the parameter.
pub(super) type Visit<'v> = dyn FnMut(&Place<'_>, &ArgumentPath, Option<Shape>) -> bool + 'v;

/// Definitions that use each other have exponentially many paths, so each is followed only so often.
const MAX_ENTRIES: usize = 32;

struct ParameterWalk<'a, 'v> {
    walk: Walk<'a>,
    visit: &'a mut Visit<'v>,
    /// The subschemas being visited, outermost first. Meeting one again means a cycle.
    open: Vec<Vec<usize>>,
    entered: HashMap<Vec<usize>, usize>,
}

impl<'a> ParameterWalk<'a, '_> {
    fn enter(&mut self, place: Place<'a>, path: &ArgumentPath) -> Result<(), SchemaError> {
        let holds_more = |node: &&&walk::Node| {
            node.contains_key("properties")
                || node.contains_key("required")
                || walk::items(node).chain(walk::unnamed(node)).next().is_some()
        };
        let key: Vec<usize> = place.0.iter().filter(holds_more).map(|node| identity(node)).collect();
        let entries = self.entered.entry(key.clone()).or_default();
        if key.is_empty() || self.open.contains(&key) || *entries == MAX_ENTRIES {
            return Ok(());
        }
        *entries += 1;
        if self.open.len() == MAX_DEPTH {
            return Err(SchemaError::TooComplex);
        }
        self.open.push(key);
        for (step, schemas) in self.members(&place)? {
            self.walk.spend(path.0.len() + place.0.len())?;
            let shape = self.shape(&step, &schemas)?;
            let path = path.join(step);
            if (self.visit)(&place, &path, shape) {
                self.enter(self.walk.place(schemas)?, &path)?;
            }
        }
        self.enter(self.walk.place(place.items())?, &path.join(Step::Item))?;
        self.open.pop();
        Ok(())
    }

    /// Each member of an object, with all the schemas that its variants give it.
    fn members(&self, place: &Place<'a>) -> Result<Vec<(Step, Vec<&'a Value>)>, SchemaError> {
        let mut members: Vec<(Step, Vec<&Value>)> = Vec::new();
        let mut index = HashMap::new();
        for node in &place.0 {
            let named = walk::members(node, "properties").map(|(name, schema)| (name.as_str(), Some(schema)));
            for (name, schema) in named.chain(walk::required(node).map(|name| (name, None))) {
                self.walk.spend(1 + name.len() / 8)?;
                let at = *index.entry(name).or_insert(members.len());
                if at == members.len() {
                    members.push((Step::Key(name.to_owned()), Vec::new()));
                }
                members[at].1.extend(schema);
            }
        }
        members.push((Step::AnyKey, place.0.iter().flat_map(|node| walk::unnamed(node)).collect()));
        Ok(members)
    }

    fn shape(&self, step: &Step, schemas: &[&'a Value]) -> Result<Option<Shape>, SchemaError> {
        let name = if let Step::Key(name) = step { name.as_str() } else { "" };
        let value = self.walk.with_items(schemas)?;
        let addressee = is_recipient_name(name) && !value.has_format(&["date", "date-time", "time"])
            || value.has_format(&["email", "idn-email"]) && !is_sender_name(name);
        Ok(if value.has_url_format() || self.walk.place(value.keys())?.has_url_format() {
            Some(Shape::UrlByFormat)
        } else if value.holds_no_text() {
            None
        } else if is_url_name(name) {
            Some(Shape::UrlByName)
        } else {
            (addressee && !is_pinned(&value)).then_some(Shape::FreeRecipient)
        })
    }
}

/// Whether the schema lists the values, and no variant of it takes any other string.
fn is_pinned(value: &Place<'_>) -> bool {
    let (listed, rest) =
        value.0.iter().partition::<Vec<_>, _>(|node| node.contains_key("enum") || node.contains_key("const"));
    !listed.is_empty() && !Place(rest.into_iter().copied().collect()).has_type(&["string", "object"])
}
