//! One request from start to end: read, judge, record, send, and pass the response back.

use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

use http::header::EXPECT;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};

use super::answer::{Denial, bad_gateway};
use super::body::{self, Unread};
use super::case::Case;
use super::head::{self, Shape};
use super::link::Link;
use super::reply::Reply;
use super::room::Slot;
use super::server::CLIENT_WINDOW;
use super::upload::{Judged, Original, Outgoing, Payload, Renewal};
use super::{grpc, mcp, origin, range, response, tokens, websocket};
use crate::inspect::Objection;

/// Why a request gets no response from its server.
pub(super) enum Stop {
    Denied(Denial),
    /// The client is told so with a 502.
    Failed(io::Error),
    /// The client's connection or stream is cut, as the other end's was.
    Cut(io::Error),
}

pub(super) async fn answer(link: Arc<Link>, request: Request<Incoming>) -> io::Result<Response<Reply>> {
    let (head, body) = request.into_parts();
    let shape = head::shape(&head);
    let is_grpc = matches!(shape, Ok(Shape::Grpc));
    match carry(link.clone(), shape, head, body).await {
        Ok(response) => Ok(response),
        Err(Stop::Denied(denial)) => Ok(if is_grpc { denial.grpc() } else { denial.http() }),
        Err(Stop::Failed(error)) => Ok(bad_gateway(&link.host, error)),
        Err(Stop::Cut(error)) => Err(error),
    }
}

/// Adds the credential, sends a request that is on record, and puts the filters on its response.
pub(super) async fn send(
    case: &Case,
    renewal: Renewal,
    mut head: Parts,
    payload: Payload,
) -> Result<Response<Reply>, Stop> {
    if let Some(key) = case.key.as_ref().filter(|_| case.link.tls) {
        head.headers.insert(&key.header, key.value.clone());
    }
    let asks_for_token =
        matches!(&payload, Payload::Whole(body) if tokens::asks_for_token(&head, &body.bytes));
    if case.key.is_some() || asks_for_token {
        response::ask_for_readable(&mut head.headers);
    }
    let window = case.key.as_ref().map(|key| range::widen(&mut head, key.echoes.longest_echo()));
    let body = Outgoing::new(payload, renewal.clearance());
    let response = tokio::select! {
        biased;
        denial = renewal.until_refused(case) => return Err(denial.into()),
        response = origin::send(case, renewal.clearance(), head, body) => response?,
    };
    let mut response = response::filter(case, response)?;
    if asks_for_token {
        response.body_mut().filter(&case.link.room, tokens::OAuthResponse::new(&case.link));
    }
    if let Some(window) = window {
        window.narrow(&case.link.room, &mut response)?;
    }
    Ok(response)
}

async fn carry(
    link: Arc<Link>,
    shape: Result<Shape, Objection>,
    head: Parts,
    mut body: Incoming,
) -> Result<Response<Reply>, Stop> {
    let waits_to_send = head.headers.contains_key(EXPECT);
    let window = open_window(&head, &body);
    let (mut case, shape, mut slot) = match open(link, shape, &head, window).await {
        Ok(opened) => opened,
        Err(denial) if waits_to_send => return Err(denial.into()),
        Err(denial) => {
            body::discard(&mut body).await;
            return Err(denial.into());
        }
    };
    case.attempt.bytes = Some(head::size(&head) as u64);
    let (half_close, mut answering) = (case.link.half_close.clone(), None);
    let mut response = if shape == Shape::Grpc {
        Box::pin(grpc::call(case, head, body)).await?
    } else {
        let body =
            body::read(&mut case, &mut body, waits_to_send).await.map_err(|why| Stop::unread(&case, why))?;
        slot.release(window);
        answering = Some(half_close.asked());
        let mut original = Original { shape, head, body, message: None };
        match original.head.extensions.remove().filter(|_| shape == Shape::WebSocket) {
            Some(client) => Box::pin(websocket::open(case, original, client)).await?,
            None => request(case, original).await?,
        }
    };
    half_close.answer_begins();
    response.body_mut().keep(answering);
    response.body_mut().keep_until_written(slot);
    Ok(response)
}

/// Finds the request's rule, and waits for its turn.
async fn open(
    link: Arc<Link>,
    shape: Result<Shape, Objection>,
    head: &Parts,
    window: usize,
) -> Result<(Case, Shape, Slot), Denial> {
    let case = Case::open(link, Some(head.method.to_string()), Some(head.uri.path().into()))?;
    let shape = shape.map_err(|objection| case.deny(objection))?;
    let slot = case.link.room.request(head::size(head) + window).await;
    let slot = slot.map_err(|objection| case.deny(objection))?;
    Ok((case, shape, slot))
}

/// How much of its body an HTTP/2 client can send before any of it is read.
fn open_window(head: &Parts, body: &Incoming) -> usize {
    if head.version != Version::HTTP_2 || body.is_end_stream() {
        return 0;
    }
    body.size_hint().upper().unwrap_or(u64::MAX).min(CLIENT_WINDOW.into()) as usize
}

/// Carries a request that is no stream.
async fn request(mut case: Case, original: Original) -> Result<Response<Reply>, Stop> {
    let Judged { mut head, body, mcp } = original.judge(&mut case).await?;
    head::set_length(&mut head, &body);
    let flow = case.allow_request().map_err(|denial| mcp::explain(mcp.as_ref(), denial))?;
    let renewal = Renewal::new(&case, original, body.bytes.clone());
    let answered = send(&case, renewal, head, Payload::Whole(body)).await.and_then(|mut response| {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(io::Error::other("it switched protocols unasked").into());
        }
        mcp.map_or(Ok(()), |mcp| mcp.filter(&case, &mut response))?;
        Ok(response)
    });
    let mut response = answered.inspect_err(|stop| flow.fail(stop))?;
    flow.answered(response.status().as_u16());
    response.body_mut().count_toward(Arc::new(flow), &case.link.tasks);
    Ok(response)
}

impl Stop {
    pub(super) fn unread(case: &Case, why: Unread) -> Stop {
        match why {
            Unread::Refused(objection) => case.deny(objection).into(),
            Unread::PeerLeft => Stop::Cut(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Stop::Denied(denial) => denial.fmt(f),
            Stop::Failed(error) | Stop::Cut(error) => error.fmt(f),
        }
    }
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Stop {
        Stop::Denied(denial)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        Stop::Failed(error)
    }
}
