//! Finds the URL-shaped arguments for which a call is refused.

use serde_json::Value;

use super::address::{Address, AddressError};
use super::error::SchemaError;
use super::json::{JsonLimits, read_json};
use super::names::{is_url_name, same_but_for_case};
use super::path::{ArgumentPath, Step};
use super::schema::Schema;
use super::walk::{self, MAX_DEPTH, Place, Walk};

/// An exception: whether the parameter at this path may lead to this address.
pub type HostCheck<'a> = &'a dyn Fn(&ArgumentPath, &Address) -> bool;

/// An argument that refuses its call. It holds no part of the value but the host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{path}` {fault}")]
pub struct UrlArgument {
    pub path: ArgumentPath,
    /// The host that a browser would contact for the value, if any.
    pub host: Option<String>,
    pub fault: UrlFault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlFault {
    #[error("is a URL-shaped parameter")]
    NoException,
    #[error("names a host that the exception does not list")]
    HostNotAllowed,
    #[error("cannot be held to the exception's hosts: {0}")]
    Unreadable(AddressError),
    #[error("is JSON inside a string, and cannot be checked for URL-shaped parameters")]
    NestedJson,
}

/// Finds text under a URL-shaped name, or where `schema` gives a URL format, at any depth. The
/// first 16 are returned, and none means that the call may go on; an error refuses it too.
///
/// `null`, `""`, numbers and booleans carry no URL. Under an `exception`, each string must be one
/// plain `http` or `https` URL that it accepts.
pub fn find_urls(
    arguments: &Value,
    schema: Option<&Schema>,
    exception: Option<HostCheck<'_>>,
) -> Result<Vec<UrlArgument>, SchemaError> {
    let walk = Walk::new(schema.map_or(&Value::Null, |schema| &schema.0));
    let mut search = Search { walk: &walk, exception, path: ArgumentPath::default(), found: Vec::new() };
    search.value(arguments, &walk.root()?, false)?;
    Ok(search.found)
}

const MAX_FOUND: usize = 16;

struct Search<'a> {
    walk: &'a Walk<'a>,
    exception: Option<HostCheck<'a>>,
    path: ArgumentPath,
    found: Vec<UrlArgument>,
}

impl<'a> Search<'a> {
    fn value(&mut self, value: &Value, place: &Place<'a>, in_url: bool) -> Result<(), SchemaError> {
        if self.path.0.len() > MAX_DEPTH {
            return Err(SchemaError::TooComplex);
        }
        self.walk.spend(place.0.len())?;
        let in_url = in_url || place.has_url_format();
        match value {
            Value::String(text) if in_url => self.url(text),
            Value::String(text) => self.nested_json(text, place)?,
            Value::Array(items) => {
                let inner = self.walk.place(place.items())?;
                self.path.0.push(Step::Item);
                items.iter().try_for_each(|item| self.value(item, &inner, in_url))?;
                self.path.0.pop();
            }
            Value::Object(members) => {
                let keys_are_urls = self.walk.place(place.keys())?.has_url_format();
                for (key, member) in members {
                    // Such a key is itself the data, so it stays out of the path.
                    let is_url = keys_are_urls || in_url && key.contains([':', '/', '.']);
                    self.path.0.push(if is_url { Step::AnyKey } else { Step::Key(key.clone()) });
                    if is_url {
                        self.url(key);
                    }
                    self.value(member, &self.member(place, key)?, in_url || !is_url && is_url_name(key))?;
                    self.path.0.pop();
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The schemas of one member. Some servers match keys without regard to case.
    fn member(&self, place: &Place<'a>, key: &str) -> Result<Place<'a>, SchemaError> {
        let mut schemas = Vec::new();
        for node in &place.0 {
            if let Some(schema) = node.get("properties").and_then(|properties| properties.get(key)) {
                schemas.push(schema);
                continue;
            }
            for (name, schema) in walk::members(node, "properties") {
                self.walk.spend(1)?;
                schemas.extend(same_but_for_case(name, key).then_some(schema));
            }
            schemas.extend(walk::unnamed(node));
        }
        self.walk.place(schemas)
    }

    /// Servers on the Python MCP SDK parse a string as JSON, unless the parameter's type is plain text.
    fn nested_json(&mut self, text: &str, place: &Place<'a>) -> Result<(), SchemaError> {
        let wants_json = place.has_type(&["object", "array"]);
        if !text.trim_start().starts_with(['{', '[']) || !(wants_json || place.takes_any_type()) {
            return Ok(());
        }
        self.walk.spend(text.len() / 16)?;
        let may_be_text = !wants_json || place.has_type(&["string"]);
        match read_json(text.as_bytes(), JsonLimits::default()) {
            Ok(value) => self.value(&value, place, false)?,
            Err(_) if may_be_text && !(text.contains('"') && python_may_parse(text)) => {}
            Err(_) => self.report(None, UrlFault::NestedJson),
        }
        Ok(())
    }

    fn url(&mut self, text: &str) {
        if text.is_empty() || self.found.len() == MAX_FOUND {
            return;
        }
        let fault = match (self.exception, Address::parse(text)) {
            (None, _) => UrlFault::NoException,
            (Some(allows), Ok(address)) if allows(&self.path, &address) => return,
            (Some(_), Ok(_)) => UrlFault::HostNotAllowed,
            (Some(_), Err(error)) => UrlFault::Unreadable(error),
        };
        let url = url::Url::parse(text).ok();
        self.report(url.as_ref().and_then(url::Url::host_str).filter(|host| host.len() <= 254), fault);
    }

    fn report(&mut self, host: Option<&str>, fault: UrlFault) {
        if self.found.len() < MAX_FOUND {
            self.found.push(UrlArgument { path: self.path.clone(), host: host.map(str::to_owned), fault });
        }
    }
}

/// Python's reader also takes `NaN`, `Infinity`, duplicate keys and any size.
fn python_may_parse(text: &str) -> bool {
    let standard = text.replace("NaN", "0").replace("Infinity", "0");
    serde_json::from_str::<serde::de::IgnoredAny>(&standard).is_ok()
}
