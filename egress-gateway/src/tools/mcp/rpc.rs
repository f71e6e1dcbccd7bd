//! JSON-RPC as far as the gate needs it: a message with one meaning, and the answer to a refused one.

use std::fmt;

use egress_content::tools::{lookalike_key, same_but_for_case};
use egress_policy::Reason;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value, json};

use super::methods;
use crate::inspect::Objection;
use crate::tools::{explain, malformed, read_json};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INTERNAL_ERROR: i32 = -32603;
/// The name under which revisions without `initialize` state themselves in each request.
const REVISION: &str = "io.modelcontextprotocol/protocolVersion";

/// Which way a message is going.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    Client,
    Server,
}

/// As much of a client's message as it takes to route and to answer it.
pub(crate) struct Envelope {
    /// As JSON. A notification has none.
    id: Option<String>,
    method: Option<String>,
    name: Option<String>,
    /// Whether its revision wants a `resultType`.
    is_typed: bool,
}

impl Envelope {
    /// `message` is what was read from `source`.
    pub(crate) fn of(message: &Value, source: &[u8]) -> Envelope {
        let id = match &message["id"] {
            Value::Null => None,
            id if id.is_f64() => Head::of(source).0.id,
            id => Some(id.to_string()),
        };
        Envelope {
            id,
            method: message["method"].as_str().map(str::to_owned),
            name: message["params"]["name"].as_str().map(str::to_owned),
            is_typed: message["params"]["_meta"][REVISION].is_string(),
        }
    }

    pub(crate) fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    /// Whether the server will answer it.
    pub(crate) fn is_request(&self) -> bool {
        self.id.is_some() && self.method.is_some()
    }

    /// In any spelling that a lax server might take.
    pub(crate) fn is_call(&self) -> bool {
        self.method().is_some_and(|method| same_but_for_case(method.trim(), "tools/call"))
    }

    /// The entry of `tools` that it needs: a call's tool, or a method that is not MCP's own.
    pub(crate) fn tool(&self) -> Option<&str> {
        if self.is_call() {
            self.name.as_deref()
        } else {
            self.method().filter(|it| !methods::is_standard(it))
        }
    }

    /// The response that says why this message was refused: for a call, a result that the model gets to
    /// read. A notification gets none.
    pub(crate) fn refusal(&self, objection: &Objection) -> Option<String> {
        let id = Some(self.id.as_deref()?);
        if !self.is_call() {
            let is_unlisted = objection.refusal.reason == Reason::ToolNotAllowed;
            return Some(error_response(
                id,
                if is_unlisted { METHOD_NOT_FOUND } else { INTERNAL_ERROR },
                objection,
            ));
        }
        let mut result = json!({"content": [{"type": "text", "text": explain(objection)}], "isError": true});
        if self.is_typed {
            result["resultType"] = "complete".into();
        }
        Some(response(id, "result", &result))
    }
}

/// Reads one request, notification or response.
pub(crate) fn read(bytes: &[u8]) -> Result<Value, Objection> {
    read_json(bytes).and_then(|message| check(&message).map(|()| message))
}

pub(crate) fn check(value: &Value) -> Result<(), Objection> {
    let Value::Object(message) = value else {
        return Err(malformed("a JSON-RPC message must be one object; MCP has no batches"));
    };
    no_lookalike(message, &["jsonrpc", "id", "method", "params", "result", "error"])?;
    let answers = ["result", "error"].iter().any(|key| message.contains_key(*key));
    match (message.get("jsonrpc").and_then(Value::as_str), message.get("id"), message.get("method")) {
        (version, ..) if version != Some("2.0") => Err(malformed("`jsonrpc` must be \"2.0\"")),
        (_, Some(Value::Array(_) | Value::Object(_) | Value::Bool(_)), _) => {
            Err(malformed("`id` must be a string or a number"))
        }
        (.., Some(Value::String(_))) if !answers => Ok(()),
        (.., None) if answers => Ok(()),
        _ => Err(malformed("a message has either a `method` that is a string, or a `result` or `error`")),
    }
}

pub(super) fn no_lookalike(object: &Map<String, Value>, names: &[&str]) -> Result<(), Objection> {
    lookalike_key(object, names)
        .map_or(Ok(()), |key| Err(malformed(format_args!("some readers take the key {key:?} for another"))))
}

/// The error that the client gets in place of a message that cannot pass, given at least the start of
/// that message. There is none for a server's message that answers no known request.
pub fn error(sender: Sender, start: &[u8], objection: &Objection) -> Option<String> {
    let (head, is_object) = Head::of(start);
    let is_json = is_object || serde_json::from_slice::<IgnoredAny>(start).is_ok();
    let (id, code) = match (sender, objection.refusal.reason) {
        (Sender::Server, _) => (Some(head.id.filter(|_| !head.method)?), INTERNAL_ERROR),
        // The id of a client's response is one of the server's.
        (Sender::Client, _) if head.answers && !head.method => (None, INVALID_REQUEST),
        (Sender::Client, Reason::MalformedRequest) => {
            (head.id, if is_json { INVALID_REQUEST } else { PARSE_ERROR })
        }
        (Sender::Client, _) => (head.id, INTERNAL_ERROR),
    };
    Some(error_response(id.as_deref(), code, objection))
}

fn error_response(id: Option<&str>, code: i32, objection: &Objection) -> String {
    let data = json!({"reason": objection.refusal.reason});
    response(id, "error", &json!({"code": code, "message": explain(objection), "data": data}))
}

/// MCP leaves out an id that is not known. The TypeScript SDK drops a message with JSON-RPC's `"id": null`.
fn response(id: Option<&str>, key: &str, content: &Value) -> String {
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0",{id}"{key}":{content}}}"#)
}

/// The top level of a message, read with no limit and no care for duplicates.
#[derive(Default)]
struct Head {
    /// The text of a string or a number.
    id: Option<String>,
    method: bool,
    answers: bool,
}

impl Head {
    /// Whatever came before a fault is still of use. Also returns whether there was none.
    fn of(start: &[u8]) -> (Head, bool) {
        let mut head = Head::default();
        let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
        let is_whole = serde_json::Deserializer::from_slice(start).deserialize_map(&mut head).is_ok();
        (head, is_whole)
    }
}

impl<'de> Visitor<'de> for &mut Head {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            self.method |= key == "method";
            self.answers |= key == "result" || key == "error";
            if key == "id" {
                let text = members.next_value::<&serde_json::value::RawValue>()?.get();
                self.id = text.starts_with(|c| matches!(c, '"' | '-' | '0'..='9')).then(|| text.to_owned());
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
