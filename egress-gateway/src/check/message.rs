//! What a rule and Rego ask of one body or message, beyond the scan.

use egress_policy::Reason;
use egress_system::clock::now;
use http::header::CONTENT_TYPE;
use http::request::Parts;

use super::request::RequestContext;
use crate::inspect::Objection;
use crate::rego::Question;
use crate::tools;

/// Judges a WebSocket or gRPC message that has passed the scan.
pub(crate) fn check(context: &RequestContext, bytes: &[u8]) -> Result<(), Objection> {
    takes_streams(context).and_then(|()| ask_rego(context, bytes))
}

/// Asks Rego, if the agent has any, about a request's body or a later message of its stream.
pub(crate) fn ask_rego(context: &RequestContext, body: &[u8]) -> Result<(), Objection> {
    let Some(rego) = context.inspector.rego() else { return Ok(()) };
    let (session, body) = (&context.link.gateway.session, String::from_utf8_lossy(body));
    rego.ask(
        Question::about(&context.attempt, &body),
        &session.identity().id,
        session.budget.account.usage(),
        now(),
    )
}

/// Reads a body that must be JSON to the server just as it is here.
pub(crate) fn json(head: &Parts, plain: &[u8]) -> Result<serde_json::Value, Objection> {
    let content_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    let content_type = String::from_utf8_lossy(content_type.as_deref().unwrap_or_default());
    let mut parts = content_type.split(';').map(str::trim);
    // Some servers go by what comes before a comma or a space.
    let media = parts.next().filter(|media| !media.contains([',', ' ', '\t']));
    let is_json = media.is_some_and(|media| media.ends_with("/json") || media.ends_with("+json"));
    let is_utf8 = |charset: &str| matches!(charset.trim_matches(['=', '"', ' ']), "utf-8" | "utf8");
    if !is_json || !parts.filter_map(|part| part.strip_prefix("charset")).all(is_utf8) {
        return Err(tools::malformed("this rule takes only bodies whose Content-Type is JSON, in UTF-8"));
    }
    tools::read_json(plain)
}

pub(super) fn takes_streams(context: &RequestContext) -> Result<(), Objection> {
    let rule = context.permit.payload();
    if rule.mcp || !rule.sanitize.is_empty() {
        return Err(Objection::new(
            Reason::Uninspectable,
            "`mcp` and `sanitize` do not read WebSocket or gRPC",
        ));
    }
    Ok(())
}
