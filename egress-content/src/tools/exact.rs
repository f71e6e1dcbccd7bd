//! JSON that can be edited and written again without harm to what a [`Value`] cannot hold: an integer past
//! 64 bits, a long decimal, or half of a surrogate pair in a string.

use std::fmt::{self, Write};

use serde_json::Value;

use super::json::{JsonError, JsonLimits, read_json, scalar_spans};

/// `Display` writes compact JSON, in which a scalar that was not edited has the text that it came with.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ExactJson {
    pub value: Value,
    /// Has the shape of `value`, with the source text of each inexact scalar and null for any other.
    /// It is null as a whole when no scalar is inexact. Make each change of shape in both.
    pub literals: Value,
}

impl ExactJson {
    pub fn read(source: &[u8], limits: JsonLimits) -> Result<Self, JsonError> {
        read_json(source, limits).map(|value| Self::of(value, source))
    }

    /// `value` must be what [`read_json`] made of `source`.
    pub fn of(value: Value, source: &[u8]) -> Self {
        if !has_inexact(&value) {
            return value.into();
        }
        let literals = literals(&value, &mut scalar_spans(source).map(|span| &source[span]));
        Self { value, literals }
    }

    /// The value at a path of keys and array indices.
    pub fn value_at(&self, path: &[&str]) -> Option<&Value> {
        descend(&self.value, path)
    }

    /// A copy of the part at a path of keys and array indices.
    pub fn part(&self, path: &[&str]) -> Option<Self> {
        let value = self.value_at(path)?.clone();
        Some(Self { value, literals: descend(&self.literals, path).cloned().unwrap_or_default() })
    }

    /// Stores `part` with `put`, which is called for the value and, if need be, again for the literals.
    pub fn insert<T>(&mut self, mut part: Self, put: impl Fn(&mut Value, Value) -> T) -> T {
        if !self.literals.is_null() || !part.literals.is_null() {
            for json in [&mut *self, &mut part] {
                if json.literals.is_null() {
                    json.literals = literals(&json.value, &mut std::iter::empty());
                }
            }
            put(&mut self.literals, part.literals);
        }
        put(&mut self.value, part.value)
    }

    /// The text to search: numbers have all their digits, and no escape hides a letter of a string.
    pub fn searchable(&self) -> String {
        if self.literals.is_null() {
            return self.value.to_string();
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = write(&mut text, &self.value, &self.literals, Value::is_number);
        text
    }
}

impl From<Value> for ExactJson {
    fn from(value: Value) -> Self {
        Self { value, literals: Value::Null }
    }
}

impl fmt::Display for ExactJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, &self.value, &self.literals, |_| true)
    }
}

fn descend<'a>(root: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(root, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })
}

fn has_inexact(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_inexact),
        Value::Object(members) => members.values().any(has_inexact),
        Value::String(text) => memchr::memmem::find(text.as_bytes(), "\u{fffd}".as_bytes()).is_some(),
        scalar => scalar.is_f64(),
    }
}

/// `scalars` has the text of each key, string and number, in the order in which `value` holds them.
fn literals<'a>(value: &Value, scalars: &mut impl Iterator<Item = &'a [u8]>) -> Value {
    match value {
        Value::Null | Value::Bool(_) => Value::Null,
        Value::Array(items) => items.iter().map(|item| literals(item, scalars)).collect(),
        Value::Object(members) => {
            let member = |(key, member): (&String, &Value)| {
                scalars.next();
                (key.clone(), literals(member, scalars))
            };
            members.iter().map(member).collect()
        }
        scalar => scalars.next().filter(|_| has_inexact(scalar)).map(String::from_utf8_lossy).into(),
    }
}

fn write(out: &mut impl Write, value: &Value, literals: &Value, keeps: fn(&Value) -> bool) -> fmt::Result {
    let is_unedited =
        |text: &str| read_json(text.as_bytes(), JsonLimits::default()).is_ok_and(|read| read == *value);
    match (value, literals) {
        (Value::Array(items), Value::Array(_)) => {
            out.write_char('[')?;
            for (at, item) in items.iter().enumerate() {
                out.write_str(if at == 0 { "" } else { "," })?;
                write(out, item, &literals[at], keeps)?;
            }
            out.write_char(']')
        }
        (Value::Object(members), Value::Object(_)) => {
            out.write_char('{')?;
            for (at, (key, member)) in members.iter().enumerate() {
                write!(out, "{}{}:", if at == 0 { "" } else { "," }, Value::from(key.as_str()))?;
                write(out, member, &literals[key], keeps)?;
            }
            out.write_char('}')
        }
        (_, Value::String(text)) if keeps(value) && is_unedited(text) => out.write_str(text),
        _ => write!(out, "{value}"),
    }
}
