//! What a request meets after the scan: its rule's `sanitize` fields, the tool gate, and Rego.

use bytes::Bytes;
use egress_content::scan::{AwsChunked, Decoder, Part};
use egress_content::tools::ExactJson;
use egress_policy::Reason;
use egress_system::clock::now;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;

use super::request::Case;
use super::{judge, mcp};
use crate::codec::head::{self, Shape};
use crate::downstream::answer::Denial;
use crate::downstream::body::Whole;
use crate::inspect::Objection;
use crate::rego::Question;
use crate::tools::{self, output};

/// Judges a request in full, and may rewrite it. On an `mcp` rule it returns what the response must go through.
pub(crate) async fn request(
    case: &mut Case,
    shape: Shape,
    head: &mut Parts,
    body: &mut Whole,
) -> Result<Option<mcp::Exchange>, Denial> {
    let (rule, room) = (case.permit.payload(), case.link.gateway.room.clone());
    if !rule.mcp && rule.sanitize.is_empty() && case.inspector.rego().is_none() {
        return judge::request(case, shape, head, body).await.map(|()| None);
    }
    if shape != Shape::Whole {
        case.heed(takes_streams(case))?;
    }
    let decode = || room.aside(|| decoded(case, head, &body.bytes));
    let mut plain = match room.retry_when_free(case.most_bytes(), decode).await {
        Ok(plain) => plain,
        Err(objection) => case.heed(Err(objection)).map(|()| Bytes::new())?,
    };
    // Read before the scan, so that a call is refused under its tool's name and in words for the model.
    let mut exchange = room.aside(|| mcp::Exchange::open(case, head, &plain)).await?;
    let judged = async {
        judge::request(case, shape, head, body).await?;
        let sent = plain.clone();
        room.aside(|| rewrite(case, head, &mut plain, exchange.as_mut())).await?;
        if plain != sent {
            head.headers.remove(CONTENT_ENCODING);
            body.bytes = room.adopt(plain).map_err(|objection| case.deny(objection))?;
        }
        Ok(())
    };
    judged.await.map_err(|denial| mcp::explain(exchange.as_ref(), denial))?;
    Ok(exchange)
}

/// Judges a WebSocket or gRPC message that has passed the scan.
pub(crate) fn message(case: &Case, bytes: &[u8]) -> Result<(), Objection> {
    takes_streams(case).and_then(|()| ask_rego(case, bytes))
}

/// Asks Rego, if the agent has any, about a request's body or a later message of its stream.
pub(crate) fn ask_rego(case: &Case, body: &[u8]) -> Result<(), Objection> {
    let Some(rego) = case.inspector.rego() else { return Ok(()) };
    let (session, body) = (&case.link.gateway.session, String::from_utf8_lossy(body));
    rego.ask(
        Question::about(&case.attempt, &body),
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

fn takes_streams(case: &Case) -> Result<(), Objection> {
    let rule = case.permit.payload();
    if rule.mcp || !rule.sanitize.is_empty() {
        return Err(Objection::new(
            Reason::Uninspectable,
            "`mcp` and `sanitize` do not read WebSocket or gRPC",
        ));
    }
    Ok(())
}

fn rewrite(
    case: &mut Case,
    head: &mut Parts,
    plain: &mut Bytes,
    exchange: Option<&mut mcp::Exchange>,
) -> Result<(), Denial> {
    let cleaned = sanitize(case, head, plain);
    case.heed(cleaned)?;
    match exchange {
        Some(exchange) => exchange.judge(case, head, plain),
        None => case.heed(ask_rego(case, plain)),
    }
}

fn sanitize(case: &Case, head: &Parts, plain: &mut Bytes) -> Result<(), Objection> {
    let rule = case.permit.payload();
    not_in_query(head, &rule.sanitize)?;
    if rule.sanitize.is_empty() || plain.is_empty() {
        return Ok(());
    }
    let mut body = ExactJson::of(json(head, plain)?, plain);
    let sent = body.value.clone();
    let removals = output::clean(&mut body.value, &rule.sanitize, case.rules.agent.output())?;
    if case.rules.observes() {
        return output::unmade(&removals).map_or(Ok(()), Err);
    }
    if body.value != sent {
        *plain = body.to_string().into();
        // A removal may have joined the halves of a secret.
        case.inspector.scan(Part::Message(plain), &rule.may_carry, case.permit.scan())?;
        output::record(&case.link.gateway.session, &case.rules, &case.attempt, &removals);
    }
    Ok(())
}

/// Many servers take a field from the query as readily as from the body.
fn not_in_query(head: &Parts, fields: &[String]) -> Result<(), Objection> {
    let first_step = |name: &str| name.split(['.', '[']).next().unwrap_or_default().to_ascii_lowercase();
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let named: Vec<_> = query.map(|(name, _)| first_step(&name)).collect();
    match fields.iter().find(|field| named.contains(&first_step(field))) {
        Some(field) => Err(tools::malformed(format_args!("`{field}` can be sanitised only in a JSON body"))),
        None => Ok(()),
    }
}

fn decoded(case: &Case, head: &Parts, body: &Bytes) -> Result<Bytes, Objection> {
    let codings = head::codings(&head.headers, CONTENT_ENCODING);
    let Some(codings) = codings.filter(|_| !body.is_empty()) else { return Ok(body.clone()) };
    let chunked =
        AwsChunked::parse(body).filter(|_| head.headers.contains_key("x-amz-decoded-content-length"));
    let body = chunked.as_ref().map_or(&body[..], |chunked| &chunked.data);
    let (mut plain, mut kept) = (case.link.gateway.room.buffer(), Ok(()));
    let decode = |mut decoder: Decoder| {
        decoder
            .feed(body, case.most_bytes(), |block| kept = kept.clone().and_then(|()| plain.push(block)))?;
        decoder.finish()
    };
    let decoded = Decoder::new(Some(&codings)).and_then(decode);
    decoded.map_err(|error| Objection::new(Reason::Uninspectable, format!("the body: {error}")))?;
    kept.map(|()| plain.take())
}
