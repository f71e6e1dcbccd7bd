//! Decides what a response goes through before the agent gets it. Most go through nothing.

use std::io;

use http::header::{ACCEPT_ENCODING, ALT_SVC, CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Response, Version};
use hyper::body::Body;
use hyper::ext::ReasonPhrase;

use super::filters::{Decode, Messages, Watch};
use super::range;
use super::reply::Reply;
use crate::check::request::RequestContext;
use crate::check::{cookies, tokens};
use crate::codec::envelope::GRPC_ENCODING;
use crate::codec::head;

/// Asks the server not to compress what has to be searched for the credential or for tokens.
pub(crate) fn ask_for_readable(request: &mut HeaderMap) {
    if request.contains_key(ACCEPT_ENCODING) {
        request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}

/// Every response from a server passes here, before its head goes to the client.
pub(crate) async fn filter(
    context: &RequestContext,
    response: Response<Reply>,
) -> io::Result<Response<Reply>> {
    let (mut head, mut body) = response.into_parts();
    // It offers HTTP/3, which cannot be inspected.
    head.headers.remove(ALT_SVC);
    // HTTP/1.0 has no way to show that a body was cut short.
    head.version = head.version.max(Version::HTTP_11);
    if let Some(watch) = Watch::of(context) {
        let quotas = &context.link.gateway.quotas;
        if head.extensions.get::<ReasonPhrase>().is_some_and(|phrase| watch.is_echo(phrase.as_bytes())) {
            head.extensions.remove::<ReasonPhrase>();
        }
        // Boxed, as every request would otherwise keep room for a wait that few of them have.
        Box::pin(watch.headers(quotas, &mut head.headers)).await?;
        let mut codings = head::codings(&head.headers, CONTENT_ENCODING);
        if head::codings(&head.headers, TRANSFER_ENCODING).is_some_and(|codings| codings != "chunked") {
            return Err(io::Error::other("it has a transfer coding other than chunked"));
        }
        let is_range = context.key.is_some() && range::is_byte_range(head.status, &head.headers);
        if is_range && codings.is_some() {
            return Err(io::Error::other("a range of compressed data cannot be searched for the credential"));
        }
        if body.is_end_stream() {
        } else if head::is_grpc(&head.headers) && codings.is_none() && !is_range {
            head.headers.remove(CONTENT_LENGTH);
            body.filter(quotas, Messages::new(watch, quotas, head::codings(&head.headers, GRPC_ENCODING)));
        } else {
            if let Some(codings) = codings.take_if(|_| context.key.is_some()) {
                body.filter(quotas, Decode::new(&codings, quotas)?);
                head.headers.remove(CONTENT_ENCODING);
                head.headers.remove(CONTENT_LENGTH);
            }
            body.filter(quotas, watch.body(quotas, codings.as_deref())?);
        }
    }
    tokens::note_headers(&context.link, &head.headers);
    if context.key.is_some() {
        cookies::note(&context.link, &head.headers);
    }
    Ok(Response::from_parts(head, body))
}
