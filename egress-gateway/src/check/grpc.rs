//! A gRPC call. Each message from the client is judged whole before any of it is sent.
//!
//! The head waits for the first message, so a refused unary call leaves nothing. A later refusal
//! resets the server's stream, and ends the client's with a status that says why.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use egress_policy::Reason;
use egress_session::Flow;
use http::request::Parts;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::{mpsc, oneshot};

use super::admit::{Admission, admit};
use super::judge;
use super::original::Original;
use super::request::RequestContext;
use super::stop::Stop;
use crate::codec::body::{Unread, Whole, sha256};
use crate::codec::envelope::{GRPC_ENCODING, Message, Splitter};
use crate::codec::head::{self, Shape};
use crate::downstream::answer::Denial;
use crate::downstream::pace::Pace;
use crate::inspect::Objection;
use crate::upstream::outgoing::{PIECE, Payload};
use crate::upstream::reply::Reply;
use crate::upstream::send::send;

/// A call that has sent nothing after this long is one in which the server speaks first.
const FIRST_MESSAGE_WITHIN: Duration = Duration::from_millis(250);

pub(crate) async fn call(
    mut context: RequestContext,
    head: Parts,
    body: Incoming,
) -> Result<Response<Reply>, Stop> {
    let splitter = Splitter::new(&context.link.gateway.quotas, head::codings(&head.headers, GRPC_ENCODING));
    let mut client = Client { body, unread: Bytes::new(), trailers: None, has_ended: false, splitter };
    let mut message = None;
    if let Ok(begun) = tokio::time::timeout(FIRST_MESSAGE_WITHIN, client.wait()).await {
        begun.map_err(|why| context.unread(why))?;
        message = client.next(&mut context).await?;
    }
    let original = Original { shape: Shape::Grpc, head, body: Whole::default(), message: message.clone() };
    let Admission { head, body, flow, renewal, .. } = admit(&mut context, original).await?;
    let flow = Arc::new(flow);
    let (refuse, mut refused) = oneshot::channel::<Denial>();
    let payload = if client.is_finished() {
        drop(message);
        Payload::Whole(body)
    } else {
        drop(body);
        let (frames, stream) = mpsc::channel(1);
        let (call, flow) = (context.clone(), flow.clone());
        context.link.tasks.spawn(async move {
            let outcome = tokio::select! {
                () = frames.closed() => Ok(()),
                outcome = client.pump(message, call, &flow, &frames) => outcome,
            };
            // Before `frames` is dropped, which resets the server's stream.
            if let Err(Stop::Denied(denial)) = outcome {
                _ = refuse.send(denial);
            }
        });
        Payload::Stream(stream)
    };
    let mut response = match send(&context, renewal, head, payload).await {
        Ok(response) => response,
        Err(stop) => return Err(refused.try_recv().map_or(stop, Stop::Denied)),
    };
    flow.answered(response.status().as_u16());
    response.body_mut().count_toward(flow, &context.link.tasks);
    response.body_mut().end_if_refused(move || Some(refused.try_recv().ok()?.grpc_status()));
    Ok(response)
}

type Frames = mpsc::Sender<Option<Frame<Bytes>>>;

/// Judges a message by the rules in force, and again if they change before that is done.
async fn judge_message(context: &mut RequestContext, message: &Message) -> Result<(), Stop> {
    loop {
        context.refresh()?;
        judge::grpc_message(context, message).await?;
        if !context.is_stale() {
            return Ok(());
        }
    }
}

/// Hands on a message that `context` has allowed. If the rules change meanwhile, they judge it before more leaves.
async fn forward(mut context: RequestContext, message: Message, frames: &Frames) -> Result<(), Stop> {
    let mut rest = message.wire().clone();
    while !rest.is_empty() {
        let Ok(turn) = frames.reserve().await else { break };
        if context.is_stale() {
            judge_message(&mut context, &message).await?;
        }
        turn.send(Some(Frame::data(rest.split_to(rest.len().min(PIECE)))));
    }
    Ok(())
}

/// The client's half of a call.
struct Client {
    body: Incoming,
    unread: Bytes,
    trailers: Option<HeaderMap>,
    has_ended: bool,
    splitter: Splitter,
}

impl Client {
    /// `call` has allowed `first`.
    async fn pump(
        &mut self,
        first: Option<Message>,
        call: RequestContext,
        flow: &Flow,
        frames: &Frames,
    ) -> Result<(), Stop> {
        if let Some(first) = first {
            forward(call.clone(), first, frames).await?;
        }
        loop {
            self.wait().await.map_err(|why| call.unread(why))?;
            let mut context = call.next()?;
            let Some(message) = self.next(&mut context).await? else {
                if let Some(trailers) = &self.trailers {
                    context.attempt.bytes = Some(head::fields_size(trailers) as u64);
                    judge::trailers(&mut context, trailers).await?;
                    while !context.admit_on(flow)? {
                        context.refresh()?;
                        judge::trailers(&mut context, trailers).await?;
                    }
                }
                _ = frames.send(self.trailers.take().map(Frame::trailers)).await;
                return Ok(());
            };
            judge_message(&mut context, &message).await?;
            while !context.admit_on(flow)? {
                judge_message(&mut context, &message).await?;
            }
            forward(context, message, frames).await?;
        }
    }

    /// The next message, if there is one. Its size and hash go in the record.
    async fn next(&mut self, context: &mut RequestContext) -> Result<Option<Message>, Stop> {
        let message = self.message(context.most_bytes()).await.map_err(|why| context.unread(why))?;
        let Some(message) = message else { return Ok(None) };
        context.attempt.bytes = Some(context.attempt.bytes.unwrap_or(0) + message.wire().len() as u64);
        context.attempt.payload_sha256 = Some(sha256(message.wire()));
        Ok(Some(message))
    }

    async fn message(&mut self, most: usize) -> Result<Option<Message>, Unread> {
        let mut pace = Pace::start();
        loop {
            pace.earn(self.unread.len());
            pace.excuse(self.splitter.wait_for_space(&mut self.unread, most)).await?;
            match self.splitter.next(&mut self.unread, most)? {
                None if !self.has_ended => pace.wait(self.wait()).await??,
                None if self.splitter.has_begun() => {
                    return Err(Objection::new(Reason::MalformedRequest, "it ends inside a message").into());
                }
                message => return Ok(message),
            }
        }
    }

    /// Waits until there is something unread, or there will be no more.
    async fn wait(&mut self) -> Result<(), Unread> {
        while self.unread.is_empty() && !self.has_ended {
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.unread = data,
                Some(Err(frame)) => (self.trailers, self.has_ended) = (frame.into_trailers().ok(), true),
                None => self.has_ended = true,
            }
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.unread.is_empty() && self.trailers.is_none() && (self.has_ended || self.body.is_end_stream())
    }
}
