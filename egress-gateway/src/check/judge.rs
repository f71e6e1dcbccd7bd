//! The verdict on a request, and on each later message of a stream. Nothing here sends or spends.

use bytes::Bytes;
use egress_content::scan::{Kind, Part, Scanner, mask};
use egress_policy::{Reason, Refusal, Scope, is_plain_path};
use futures_util::future::join;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::request::{MASKED, RequestContext};
use super::tokens::{self, OAuthRequest};
use super::{cookies, large, message, s3};
use crate::codec::body::Whole;
use crate::codec::envelope::Message;
use crate::codec::head::{self, Shape};
use crate::codec::protobuf;
use crate::downstream::answer::Denial;
use crate::inspect::{self, Objection, QUICK_BYTES};
use crate::resources::memory::is_busy;

/// Headers by which frameworks let a request stand for one of another method or path.
const OTHER_METHOD: [&str; 3] = ["x-http-method", "x-http-method-override", "x-method-override"];
const OTHER_PATH: [&str; 2] = ["x-original-url", "x-rewrite-url"];
/// No honest header's name has a longer word.
const MAX_WORD: usize = 15;

/// Judges a request, and may rewrite it. It is sent as this leaves it, with the credential added.
///
/// Unless `shape` is `Whole`, the body is empty and the payload comes to [`message()`] or [`grpc_message`].
pub(crate) async fn request(
    context: &mut RequestContext,
    shape: Shape,
    head: &mut Parts,
    body: &mut Whole,
) -> Result<(), Denial> {
    head::tidy(head, shape);
    if let Some(key) = &context.key {
        head.headers.remove(&key.header);
        cookies::drop_foreign(&context.link, &mut head.headers);
    }
    if let Err(objection) = head::same_host(head, &context.link.host, context.link.upstream.port) {
        context.enforce(Err(objection))?;
        context.key = None;
    }
    // Scanned before the rules are asked, so that observe mode too keeps a customer's data off the record.
    let uri = head.uri.clone();
    let look = move |scan: &Scan<'_>| {
        scan.unless_issued(uri.path().as_bytes(), |path| scan.part("the path", Part::Path(path)))
    };
    let in_path = search(context, head.uri.path().len(), look).await;
    if in_path.as_ref().is_err_and(|objection| objection.refusal.reason == Reason::DataClass) {
        context.attempt.path = Some(MASKED.into());
    }
    context.enforce(listed(context, head).map_err(Objection::from))?;
    context.enforce(in_path)?;
    if context.inspector.rego().is_some() {
        context.enforce(unambiguous(head))?;
    }
    context.enforce(names(head))?;
    let is_large = context.scans_body() && large::takes(head, body);
    let small = body.in_memory().filter(|bytes| context.scans_body() && !is_large && !bytes.is_empty());
    let trailers = body.trailers.as_ref();
    let size = head::size(head) + small.map_or(0, Bytes::len) + trailers.map_or(0, head::fields_size);
    let verdict = match search_at_once(context, size, |scan| scan.request(head, small, trailers)) {
        Some(verdict) => verdict,
        None => {
            let (head, small, trailers) = (head.clone(), small.cloned(), trailers.cloned());
            let look = move |scan: &Scan<'_>| scan.request(&head, small.as_ref(), trailers.as_ref());
            let copy = Box::new(context.clone());
            // The scan is under way on its thread by the time that the hash begins on this one.
            join(Box::pin(search_aside(&copy, look)), async { context.hash_body() }).await.0
        }
    };
    context.hash_body();
    context.enforce(verdict)?;
    // Boxed, as every request would otherwise keep room for work that few of them have.
    if is_large {
        context.enforce(Box::pin(large::judge(context, head, body)).await)?;
    }
    if context.scans_body() && s3::is_step(head) {
        context.enforce(Box::pin(s3::judge(context, head, body)).await)?;
    }
    Ok(())
}

/// Judges a WebSocket message.
pub(crate) async fn message(context: &mut RequestContext, bytes: &Bytes) -> Result<(), Denial> {
    let bytes = bytes.clone();
    let verdict = search(context, bytes.len(), move |scan| {
        if scan.context.scans_body() {
            scan.part("a message", Part::Message(&bytes))?;
        }
        message::check(scan.context, &bytes)
    });
    let verdict = verdict.await;
    context.enforce(verdict)
}

pub(crate) async fn grpc_message(context: &mut RequestContext, message: &Message) -> Result<(), Denial> {
    let message = message.clone();
    let verdict = search(context, message.wire().len(), move |scan| {
        let plain = message.plain(&scan.context.link.gateway.quotas, scan.max_decoded)?;
        if message.is_compressed() {
            scan.part("a message", Part::Message(message.payload()))?;
        }
        scan.part("a message", Part::Message(&plain))?;
        protobuf::apart(&plain).map_or(Ok(()), |fields| scan.part("a message", Part::Message(&fields)))?;
        message::check(scan.context, &plain)
    });
    let verdict = verdict.await;
    context.enforce(verdict)
}

pub(crate) async fn trailers(context: &mut RequestContext, trailers: &HeaderMap) -> Result<(), Denial> {
    let trailers = trailers.clone();
    let verdict = search(context, head::fields_size(&trailers), move |scan| scan.trailers(&trailers)).await;
    context.enforce(verdict)
}

fn listed(context: &RequestContext, head: &Parts) -> Result<(), Refusal> {
    let (method, path) = (head.method.as_str(), head.uri.path());
    if context.permit.payload().requests.is_empty() {
        return Ok(());
    }
    let claimed =
        |names: &'static [&str]| names.iter().flat_map(|name| head.headers.get_all(*name)).map(head::text);
    for method in claimed(&OTHER_METHOD).chain([method]) {
        claimed(&OTHER_PATH).chain([path]).try_for_each(|path| context.permit.request(method, path))?;
    }
    Ok(())
}

/// Rego is told one method and one path, so the server must not be able to act on another.
fn unambiguous(head: &Parts) -> Result<(), Objection> {
    let cause = match OTHER_METHOD.iter().chain(&OTHER_PATH).find(|name| head.headers.contains_key(**name)) {
        Some(name) => format!("{name} would hide what it does from Rego"),
        None if is_plain_path(head.uri.path()) => return Ok(()),
        None => "a server may read its path in another way than Rego".into(),
    };
    Err(Objection::new(Reason::MalformedRequest, cause))
}

/// Names are scanned in lower case, which hides most secrets, so one that could hold a secret is searched
/// without regard to case, and loses the capitals that it came with.
fn names(head: &mut Parts) -> Result<(), Objection> {
    let is_odd = |name: &&HeaderName| name.as_str().split('-').any(|word| word.len() > MAX_WORD);
    for name in head.headers.keys().filter(is_odd) {
        head.extensions.clear();
        if mask(name.as_str()) != name.as_str() {
            return Err(Objection::new(Reason::Secret, "the name of a header"));
        }
    }
    Ok(())
}

/// Runs `look` at once if it is sure to be quick, and otherwise on another thread.
async fn search(
    context: &RequestContext,
    size: usize,
    look: impl Fn(&Scan<'_>) -> Result<(), Objection> + Clone + Send + 'static,
) -> Result<(), Objection> {
    match search_at_once(context, size, &look) {
        Some(verdict) => verdict,
        None => Box::pin(search_aside(context, look)).await,
    }
}

/// `None` if it takes more time or memory than there is at once.
fn search_at_once(
    context: &RequestContext,
    size: usize,
    look: impl Fn(&Scan<'_>) -> Result<(), Objection>,
) -> Option<Result<(), Objection>> {
    if size > QUICK_BYTES || context.inspector.rego().is_some() {
        return None;
    }
    let max_decoded = inspect::max_payload(context.permit.scan()).min(QUICK_BYTES);
    match context.link.gateway.quotas.at_once(|| look(&Scan { context, max_decoded }))? {
        Err(objection) if objection.finding.as_deref() == Some(&Kind::DecodedTooLarge) => None,
        Err(objection) if is_busy(&objection) => None,
        verdict => Some(verdict),
    }
}

async fn search_aside(
    context: &RequestContext,
    look: impl Fn(&Scan<'_>) -> Result<(), Objection> + Clone + Send + 'static,
) -> Result<(), Objection> {
    let (quotas, max_decoded) = (&context.link.gateway.quotas, inspect::max_payload(context.permit.scan()));
    let scan = move || {
        let (context, look) = (context.clone(), look.clone());
        async move { quotas.spawn_scan(move || look(&Scan { context: &context, max_decoded })).await? }
    };
    quotas.retry_when_free(max_decoded, scan).await
}

fn is_secret(objection: &Objection) -> bool {
    objection.refusal.reason == Reason::Secret
}

struct Scan<'a> {
    context: &'a RequestContext,
    max_decoded: usize,
}

impl Scan<'_> {
    fn request(
        &self,
        head: &Parts,
        body: Option<&Bytes>,
        trailers: Option<&HeaderMap>,
    ) -> Result<(), Objection> {
        if head.method.as_str().len() > "OPTIONS".len() {
            self.part("the method", Part::Path(head.method.as_str().as_bytes()))?;
        }
        if let Some(query) = head.uri.query() {
            self.unless_issued(query.as_bytes(), |query| self.part("the query", Part::Query(query)))?;
        }
        for (header, value) in &head.headers {
            self.unless_issued(value.as_bytes(), |value| self.header(header, value))?;
        }
        if let Some(body) = body {
            let content_type =
                head.headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
            let codings = head::codings(&head.headers, CONTENT_ENCODING);
            let content_encoding = codings.as_deref();
            let content_type = content_type.as_deref();
            let look =
                |bytes: &[u8]| self.part("the body", Part::Body { bytes, content_type, content_encoding });
            look(body).or_else(|objection| {
                let takes_unknown = self.context.key.is_none();
                let read = || OAuthRequest::read(&self.context.link, head, body, takes_unknown);
                let oauth = is_secret(&objection).then(read).flatten().ok_or(objection)?;
                for token in &oauth.unknown {
                    self.authentication("the body", "authorization", token)?;
                }
                look(&oauth.rest)
            })?;
        }
        trailers.map_or(Ok(()), |trailers| self.trailers(trailers))
    }

    fn header(&self, header: &HeaderName, value: &[u8]) -> Result<(), Objection> {
        let name = header.as_str();
        // Where the gateway holds the key, a second one is the agent's way into another account.
        if Scanner::authenticates(name) && (self.context.key.is_none() || header == COOKIE) {
            self.authentication("a header", name, value)
        } else {
            self.part("a header", Part::Trailer { name, value })
        }
    }

    /// Searches a value with which the request authenticates itself.
    fn authentication(&self, place: &str, name: &str, value: &[u8]) -> Result<(), Objection> {
        let host = self.context.link.host.as_str();
        let is_listed = self.context.permit.rule().is_some_and(|rule| !rule.contains('*'));
        self.part(place, Part::Header { name, value, host, is_listed }).map_err(|mut objection| {
            if let (Some(Kind::Secret(kind)), Some(detail)) =
                (objection.finding.as_deref(), &mut objection.detail)
                && *kind != "private-key"
            {
                *detail +=
                    &format!("; if this host takes it, its rule needs `credential` or `may_carry: [{kind}]`");
            }
            objection
        })
    }

    /// If `look` finds a secret, it looks again without the tokens that this host issued.
    fn unless_issued(
        &self,
        text: &[u8],
        look: impl Fn(&[u8]) -> Result<(), Objection>,
    ) -> Result<(), Objection> {
        look(text).or_else(|objection| {
            let rest = is_secret(&objection).then(|| tokens::without_issued(self.context, text));
            look(&rest.flatten().ok_or(objection)?)
        })
    }

    fn trailers(&self, trailers: &HeaderMap) -> Result<(), Objection> {
        let mut parts = trailers
            .iter()
            .map(|(name, value)| Part::Trailer { name: name.as_str(), value: value.as_bytes() });
        parts.try_for_each(|part| self.part("a trailer", part))
    }

    fn part(&self, place: &str, part: Part<'_>) -> Result<(), Objection> {
        let RequestContext { inspector, permit, .. } = self.context;
        if permit.scope() == Scope::Nothing {
            return Ok(());
        }
        let verdict = inspector.scan_within(part, &permit.may_carry(), permit.scan(), self.max_decoded);
        verdict.map_err(|objection| objection.within(place))
    }
}
