//! The headers that repeat parts of an MCP message for routers, which must say what the message says.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use egress_content::tools::Schema;
use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::SESSION_ID;
use crate::inspect::Objection;
use crate::tools::malformed;
use crate::tools::mcp::rpc::Envelope;

const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const PARAMETER: &str = "mcp-param-";

pub(super) fn agree(headers: &HeaderMap, envelope: Envelope) -> Result<Envelope, Objection> {
    let says = |name, text: &str| headers.get_all(name).iter().all(|value| *value == encoded(text));
    if !says(METHOD, envelope.method().unwrap_or_default())
        || envelope.tool().is_some_and(|tool| envelope.is_call() && !says(NAME, tool))
    {
        Err(malformed("Mcp-Method or Mcp-Name differs from the message"))
    } else if headers.get_all(SESSION_ID).iter().nth(1).is_some() {
        Err(malformed("it repeats Mcp-Session-Id"))
    } else {
        Ok(envelope)
    }
}

/// Writes afresh the headers that a schema asks for with `x-mcp-header`, in the revisions that have them.
pub(super) fn mirror(headers: &mut HeaderMap, arguments: &Value, schema: Option<&Schema>) {
    let Some(schema) = schema.filter(|_| headers.contains_key(METHOD)) else { return };
    let mut places = vec![(schema.as_value(), arguments)];
    while let Some((schema, value)) = places.pop() {
        let properties = schema["properties"].as_object().into_iter().flatten();
        places.extend(properties.map(|(name, schema)| (schema, &value[name])));
        let name =
            schema["x-mcp-header"].as_str().map(|name| HeaderName::try_from(format!("{PARAMETER}{name}")));
        let Some(Ok(name)) = name else { continue };
        let text = match value {
            Value::String(text) => Some(encoded(text)),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        };
        match text.and_then(|text| text.try_into().ok()) {
            Some(text) => headers.insert(name, text),
            None => headers.remove(name),
        };
    }
}

fn encoded(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if is_plain { text.into() } else { format!("=?base64?{}?=", STANDARD.encode(text)) }
}
