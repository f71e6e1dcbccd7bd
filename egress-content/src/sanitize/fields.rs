//! Sanitises the named fields of a JSON value in place.

use serde_json::Value;

use super::options::Options;
use super::output::Removal;
use super::{Error, sanitize};
use crate::tools::{ExactJson, JsonLimits, same_but_for_case};

/// Sanitises every string at or below each of `fields`. After an error, do not send the value.
///
/// A field is a dotted path, such as `message.body`. Arrays are passed through, with or without
/// `[]`; a number picks one item, and `*` stands for any key. Keys match in any capitals, and a
/// string that holds JSON is looked into, as some servers do both. A field that is not there is no error.
pub fn sanitize_fields(
    value: &mut Value,
    fields: &[impl AsRef<str>],
    options: &Options,
) -> Result<Vec<Removal>, Error> {
    let mut search = Search { options, removals: Vec::new() };
    for field in fields {
        search.field(value, &field.as_ref().replace('[', ".").replace(']', ""), true)?;
    }
    Ok(search.removals)
}

struct Search<'a> {
    options: &'a Options,
    removals: Vec<Removal>,
}

impl Search<'_> {
    fn field(&mut self, value: &mut Value, path: &str, outermost: bool) -> Result<(), Error> {
        let mut stack = vec![(value, path)];
        while let Some((value, path)) = stack.pop() {
            let path = path.trim_start_matches('.');
            let (step, rest) = path.split_once('.').unwrap_or((path, ""));
            match value {
                Value::String(text) => {
                    if outermost {
                        self.nested_json(text, path)?;
                    }
                    if path.is_empty() {
                        let mut clean = sanitize(text, self.options)?;
                        *text = clean.text;
                        self.removals.append(&mut clean.removals);
                    }
                }
                Value::Array(items) => match step.parse::<usize>() {
                    Ok(index) => stack.extend(items.get_mut(index).map(|item| (item, rest))),
                    Err(_) => {
                        let below = if step == "*" { rest } else { path };
                        stack.extend(items.iter_mut().rev().map(|item| (item, below)));
                    }
                },
                Value::Object(members) => {
                    for (key, member) in members.iter_mut().rev() {
                        if matches!(step, "" | "*") || same_but_for_case(key, step) {
                            stack.push((member, rest));
                        } else if same_but_for_case(key, path) {
                            stack.push((member, ""));
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn nested_json(&mut self, text: &mut String, path: &str) -> Result<(), Error> {
        if !text.trim_start().starts_with(['{', '[']) || !text.contains('"') {
            return Ok(());
        }
        let Ok(sent) = ExactJson::read(text.as_bytes(), JsonLimits::default()) else {
            return if path.is_empty() { Ok(()) } else { Err(Error::NestedJson) };
        };
        let mut clean = sent.clone();
        self.field(&mut clean.value, path, false)?;
        if clean != sent {
            *text = clean.to_string();
        }
        Ok(())
    }
}
