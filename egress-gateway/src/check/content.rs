//! What a request meets after the scan: its rule's `sanitize` fields, the tool gate, and Rego.

use bytes::Bytes;
use egress_content::scan::{AwsChunked, Decoder, Part};
use egress_content::tools::ExactJson;
use egress_policy::Reason;
use http::header::CONTENT_ENCODING;
use http::request::Parts;

use super::message::{ask_rego, json, takes_streams};
use super::request::RequestContext;
use super::{judge, mcp};
use crate::codec::body::Whole;
use crate::codec::head::{self, Shape};
use crate::downstream::answer::Denial;
use crate::inspect::Objection;
use crate::tools::{self, output};

/// Judges a request in full, and may rewrite it. On an `mcp` rule it returns what the response must go through.
pub(crate) async fn request(
    context: &mut RequestContext,
    shape: Shape,
    head: &mut Parts,
    body: &mut Whole,
) -> Result<Option<mcp::Exchange>, Denial> {
    let (rule, quotas) = (context.permit.payload(), context.link.gateway.quotas.clone());
    if !rule.mcp && rule.sanitize.is_empty() && context.inspector.rego().is_none() {
        return judge::request(context, shape, head, body).await.map(|()| None);
    }
    if shape != Shape::Whole {
        context.enforce(takes_streams(context))?;
    }
    let decode = || quotas.offload(|| decoded(context, head, &body.bytes));
    let mut plain = match quotas.retry_when_free(context.most_bytes(), decode).await {
        Ok(plain) => plain,
        Err(objection) => context.enforce(Err(objection)).map(|()| Bytes::new())?,
    };
    // Read before the scan, so that a call is refused under its tool's name and in words for the model.
    let mut exchange = quotas.offload(|| mcp::Exchange::open(context, head, &plain)).await?;
    let judged = async {
        judge::request(context, shape, head, body).await?;
        let sent = plain.clone();
        quotas.offload(|| rewrite(context, head, &mut plain, exchange.as_mut())).await?;
        if plain != sent {
            head.headers.remove(CONTENT_ENCODING);
            body.bytes = quotas.adopt(plain).map_err(|objection| context.deny(objection))?;
        }
        Ok(())
    };
    judged.await.map_err(|denial| mcp::explain(exchange.as_ref(), denial))?;
    Ok(exchange)
}

fn rewrite(
    context: &mut RequestContext,
    head: &mut Parts,
    plain: &mut Bytes,
    exchange: Option<&mut mcp::Exchange>,
) -> Result<(), Denial> {
    let cleaned = sanitize(context, head, plain);
    context.enforce(cleaned)?;
    match exchange {
        Some(exchange) => exchange.judge(context, head, plain),
        None => context.enforce(ask_rego(context, plain)),
    }
}

fn sanitize(context: &RequestContext, head: &Parts, plain: &mut Bytes) -> Result<(), Objection> {
    let rule = context.permit.payload();
    not_in_query(head, &rule.sanitize)?;
    if rule.sanitize.is_empty() || plain.is_empty() {
        return Ok(());
    }
    let mut body = ExactJson::of(json(head, plain)?, plain);
    let sent = body.value.clone();
    let removals = output::clean(&mut body.value, &rule.sanitize, context.rules.agent.output())?;
    if context.rules.observes() {
        return output::unmade(&removals).map_or(Ok(()), Err);
    }
    if body.value != sent {
        *plain = body.to_string().into();
        // A removal may have joined the halves of a secret.
        context.inspector.scan(Part::Message(plain), &rule.may_carry, context.permit.scan())?;
        output::record(&context.link.gateway.session, &context.rules, &context.attempt, &removals);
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

fn decoded(context: &RequestContext, head: &Parts, body: &Bytes) -> Result<Bytes, Objection> {
    let codings = head::codings(&head.headers, CONTENT_ENCODING);
    let Some(codings) = codings.filter(|_| !body.is_empty()) else { return Ok(body.clone()) };
    let chunked =
        AwsChunked::parse(body).filter(|_| head.headers.contains_key("x-amz-decoded-content-length"));
    let body = chunked.as_ref().map_or(&body[..], |chunked| &chunked.data);
    let (mut plain, mut kept) = (context.link.gateway.quotas.buffer(), Ok(()));
    let decode = |mut decoder: Decoder| {
        decoder
            .feed(body, context.most_bytes(), |block| kept = kept.clone().and_then(|()| plain.push(block)))?;
        decoder.finish()
    };
    let decoded = Decoder::new(Some(&codings)).and_then(decode);
    decoded.map_err(|error| Objection::new(Reason::Uninspectable, format!("the body: {error}")))?;
    kept.map(|()| plain.take())
}
