//! The side that faces the server: the connections that one client's requests travel on.
//!
//! None is made until a request has been allowed. HTTP/2 is offered only for a client that speaks it; if
//! the server then declines, each of the client's streams gets an HTTP/1.1 connection.
//!
//! An HTTP/2 server may send a whole window ahead of the client's reading. A request for which the memory of
//! a large window is not free goes on a second connection, whose windows are small.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use egress_policy::{Reason, Refusal};
use egress_session::Admitted;
use http::request::Parts;
use http::{Request, Response, Version};

use super::connect::{Sender, Window, connect};
use super::http1::Http1;
use super::outgoing::{Clearance, Outgoing, Payload};
use super::pool::{Lease, Pool, Upstreams};
use super::reply::Reply;
use crate::check::request::RequestContext;
use crate::check::stop::Stop;
use crate::codec::body::Whole;
use crate::codec::head;

const MAX_TRIES: usize = 5;
/// How long a connection may take to get ready after its last response.
const READY_WITHIN: Duration = Duration::from_secs(1);

pub(crate) async fn send(
    context: &RequestContext,
    clearance: &Clearance,
    mut head: Parts,
    mut body: Outgoing,
) -> Result<Response<Reply>, Stop> {
    let upstreams = &context.link.upstreams;
    let wants_http2 = head.version == Version::HTTP_2 && !upstreams.pool.lock().declined_http2;
    let mut memory = context.link.gateway.quotas.windows.charge();
    let is_large = wants_http2 && memory.try_grow_to(Window::Large.bytes() as usize, 0);
    let window = if is_large { Window::Large } else { Window::Small };
    let mut tries = 1;
    loop {
        let (sender, is_new) = sender(upstreams, context, clearance.admitted, wants_http2, window).await?;
        clearance.wait().await.map_err(Stop::Cut)?;
        let is_http2 = matches!(sender, Sender::Http2(_));
        // A server may close a connection just as a request sets out on it.
        let copy = match body.payload() {
            Payload::Whole(whole) if !is_new && tries < MAX_TRIES => Some((head.clone(), whole.clone())),
            _ => None,
        };
        tracing::debug!("sending, and waiting for the response");
        let is_idempotent = head.method.is_idempotent();
        let error = match send_on(context, sender, head, body).await? {
            Ok(mut response) => {
                if is_http2 {
                    response.body_mut().keep(memory);
                }
                return Ok(response);
            }
            Err(error) => error,
        };
        if was_not_taken(&error) {
            // It may linger for its other streams, but takes no new one.
            upstreams.pool.lock().shared[window as usize] = None;
        }
        match copy {
            Some((same_head, whole)) if was_not_taken(&error) || (is_idempotent && !error.is_parse()) => {
                body = Outgoing::new(Payload::Whole(whole), clearance, &context.link.gateway.quotas);
                (head, tries) = (same_head, tries + 1);
            }
            _ if error.is_parse() => return Err(Stop::Failed(io::Error::other(error))),
            _ => return Err(Stop::Cut(io::Error::other(error))),
        }
    }
}

async fn send_on(
    context: &RequestContext,
    sender: Sender,
    mut head: Parts,
    body: Outgoing,
) -> io::Result<hyper::Result<Response<Reply>>> {
    let has_trailers = matches!(body.payload(), Payload::Whole(Whole { trailers: Some(_), .. }));
    head::translate(&mut head, matches!(sender, Sender::Http2(_)), has_trailers).map_err(io::Error::other)?;
    let is_stream = matches!(body.payload(), Payload::Stream(_));
    let request = Request::from_parts(head, body);
    Ok(match sender {
        Sender::Http2(mut sender) => {
            sender.send_request(request).await.map(|response| response.map(Reply::of))
        }
        Sender::Http1(_) if is_stream => {
            return Err(io::Error::other("gRPC needs HTTP/2, which it does not speak"));
        }
        Sender::Http1(mut connection) => connection.sender.send_request(request).await.map(|response| {
            let mut response = response.map(Reply::of);
            let (ca, pool) = (context.permit.payload().ca.clone(), context.link.upstreams.pool.clone());
            response.body_mut().keep(Lease { connection: Some(connection), ca, pool });
            response
        }),
    })
}

/// Whether it is certain that the server has not acted on the request.
fn was_not_taken(error: &hyper::Error) -> bool {
    let declined = |error: &h2::Error| {
        let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    };
    error.is_canceled() || error.source().and_then(|cause| cause.downcast_ref()).is_some_and(declined)
}

/// A connection for one request, and whether it is the first to use it.
async fn sender(
    upstreams: &Upstreams,
    context: &RequestContext,
    admitted: Admitted,
    wants_http2: bool,
    window: Window,
) -> Result<(Sender, bool), Stop> {
    if let Some(sender) = reuse(upstreams, context, window).await {
        return Ok((sender, false));
    }
    let mut turn = None;
    if wants_http2 && !upstreams.pool.lock().declined_http2 {
        turn = Some(upstreams.dialling.lock().await);
        if let Some(sender) = reuse(upstreams, context, window).await {
            return Ok((sender, false));
        }
        turn.take_if(|_| upstreams.pool.lock().declined_http2);
    }
    let connected = context
        .link
        .tasks
        .end
        .run_until_cancelled(Box::pin(connect(context, admitted, turn.as_ref().map(|_| window))))
        .await;
    let sender = connected.ok_or_else(|| context.deny(Refusal::from(Reason::Revoked).into()))??;
    let mut pool = upstreams.pool.lock();
    match &sender {
        Sender::Http2(shared) if pool.ca == context.permit.payload().ca => {
            pool.shared[window as usize] = Some(shared.clone())
        }
        Sender::Http2(_) => {}
        Sender::Http1(_) => pool.declined_http2 = true,
    }
    let is_own = matches!(sender, Sender::Http1(_));
    Ok((sender, is_own))
}

async fn reuse(upstreams: &Upstreams, context: &RequestContext, window: Window) -> Option<Sender> {
    loop {
        let idle = {
            let (mut pool, ca) = (upstreams.pool.lock(), &context.permit.payload().ca);
            if pool.ca != *ca {
                *pool = Pool { ca: ca.clone(), ..Pool::default() };
            }
            if let Some(shared) = pool.shared[window as usize].as_ref().filter(|shared| !shared.is_closed()) {
                return Some(Sender::Http2(shared.clone()));
            }
            pool.idle.pop()
        };
        let Some(mut idle) = idle else { return Box::pin(unpark(upstreams, context)).await };
        let sender = &mut idle.sender;
        if sender.is_ready() || matches!(tokio::time::timeout(READY_WITHIN, sender.ready()).await, Ok(Ok(())))
        {
            return Some(Sender::Http1(idle));
        }
    }
}

async fn unpark(upstreams: &Upstreams, context: &RequestContext) -> Option<Sender> {
    let take_one = poll_fn(|cx| {
        let mut pool = upstreams.pool.lock();
        pool.drop_closed(cx);
        Poll::Ready(pool.parked.pop())
    });
    Http1::over(take_one.await?, &context.link.tasks).await.ok().map(Sender::Http1)
}
