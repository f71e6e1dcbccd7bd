//! A response's body goes in, one message or a stream of events, and what the client may have of it comes out.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::mpsc;

use super::peer::{Peer, Route};
use crate::resources::quotas::{Buffer, Quotas};
use crate::tools::MAX_MESSAGE;
use crate::tools::mcp::rpc::{self, Sender};
use crate::upstream::reply::Filter;

/// A body that is one message.
pub(super) struct Single {
    peer: Peer,
    body: Buffer,
    /// With any status but 200 the body may be a page or an OAuth error instead, and then passes.
    is_answer: bool,
}

/// Server-sent events, each passed on as soon as it is whole.
pub(super) struct Events {
    peer: Peer,
    splitter: Splitter,
    passed: Buffer,
    is_resumed: bool,
    /// The gate's own answers, once this has shown itself to be a legacy stream.
    refusals: Option<mpsc::Receiver<String>>,
}

/// Cuts a stream into events whose lines all end in a line feed.
struct Splitter {
    event: Buffer,
    after_return: bool,
}

impl Single {
    pub(super) fn new(peer: Peer, quotas: &Arc<Quotas>, is_answer: bool) -> Single {
        Single { peer, body: quotas.buffer(), is_answer }
    }
}

impl Filter for Single {
    fn feed(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        keep(&mut self.body, &chunk).map(|()| Bytes::new())
    }

    fn finish(&mut self, _: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        let body = self.body.take();
        if body.is_empty() || !self.is_answer && rpc::read(&body).is_err() {
            return Ok(body);
        }
        Ok(receive(&self.peer, &body)?.map_or(body, Bytes::from))
    }

    /// The piece may be the last, and then the whole message is copied.
    fn memory_needed(&self, incoming: usize) -> usize {
        self.body.len() + 2 * incoming
    }

    fn is_slow(&self) -> bool {
        true
    }
}

impl Events {
    pub(super) fn new(peer: Peer, quotas: &Arc<Quotas>, is_resumed: bool) -> Events {
        Events {
            peer,
            splitter: Splitter { event: quotas.buffer(), after_return: false },
            passed: quotas.buffer(),
            is_resumed,
            refusals: None,
        }
    }

    fn pass(&mut self, event: &[u8]) -> io::Result<()> {
        let event = String::from_utf8_lossy(event);
        let lines = event.trim_start_matches('\u{feff}').split_terminator('\n');
        let (data, rest): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("data:"));
        let data = data.iter().map(|line| &line["data:".len()..]).collect::<Vec<_>>().join("\n");
        let kind = rest.iter().rev().find_map(|line| line.strip_prefix("event:")).map(str::trim);
        let Peer { tools, origin, target, route, .. } = &mut self.peer;
        if kind == Some("endpoint")
            && let Some((stream, refusals)) =
                tools.legacy_streams.open(&tools.memory, origin, target, data.trim(), self.is_resumed)
        {
            (*route, self.refusals) = (Route::Legacy(stream), Some(refusals));
        }
        let is_message = matches!(kind, None | Some("" | "message")) && !data.trim().is_empty();
        let changed = if is_message { receive(&self.peer, data.as_bytes())? } else { None };
        match changed {
            Some(message) => {
                let fields: String = rest.iter().flat_map(|line| [line, "\n"]).collect();
                Ok(self.passed.push(format!("{fields}data: {message}\n\n").as_bytes())?)
            }
            None => Ok(self.passed.push(format!("{event}\n").as_bytes())?),
        }
    }
}

impl Filter for Events {
    fn feed(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let mut rest = &chunk[..];
        while let Some(event) = self.splitter.next(&mut rest)? {
            self.pass(&event)?;
        }
        Ok(self.passed.take())
    }

    /// The piece may end an event, which is then copied.
    fn memory_needed(&self, incoming: usize) -> usize {
        self.splitter.event.len() + 2 * incoming
    }

    fn poll_added(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        let Poll::Ready(Some(message)) = self.refusals.as_mut()?.poll_recv(cx) else { return None };
        Some(format!("event: message\ndata: {message}\n\n").into())
    }

    /// An unfinished event is dropped, as a client would drop it.
    fn finish(&mut self, _: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn is_slow(&self) -> bool {
        true
    }
}

impl Splitter {
    fn next(&mut self, rest: &mut &[u8]) -> io::Result<Option<Bytes>> {
        while let Some(&first) = rest.first() {
            if std::mem::take(&mut self.after_return) && first == b'\n' {
                *rest = &rest[1..];
                continue;
            }
            let end = rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(rest.len());
            keep(&mut self.event, &rest[..end])?;
            let ending = rest.get(end).copied();
            (self.after_return, *rest) = (ending == Some(b'\r'), rest.get(end + 1..).unwrap_or_default());
            match (ending, self.event.as_ref().last()) {
                (None, _) => {}
                (_, None | Some(b'\n')) => return Ok(Some(self.event.take())),
                _ => keep(&mut self.event, b"\n")?,
            }
        }
        Ok(None)
    }
}

/// What the client gets in place of a message, if not that message.
fn receive(peer: &Peer, message: &[u8]) -> io::Result<Option<String>> {
    let received =
        peer.converse(|talk| talk.receive(message).map_err(|objection| talk.gate.refuse(objection)));
    received.or_else(|objection| {
        rpc::error(Sender::Server, message, &objection).map(Some).ok_or_else(|| objection.into())
    })
}

fn keep(buffer: &mut Buffer, bytes: &[u8]) -> io::Result<()> {
    if buffer.len() + bytes.len() > MAX_MESSAGE {
        return Err(io::Error::other(format!("an MCP message is longer than {MAX_MESSAGE} bytes")));
    }
    Ok(buffer.push(bytes)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_with_any_line_ending_wherever_the_stream_is_split() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream = ": ping\n\nid: 1\ndata: a\ndata: b\n\ndata: unfinished\n".replace('\n', ending);
            for size in 1..stream.len() {
                let mut splitter =
                    Splitter { event: Quotas::new(&Default::default()).buffer(), after_return: false };
                let mut events = Vec::new();
                for mut chunk in stream.as_bytes().chunks(size) {
                    events.extend(std::iter::from_fn(|| splitter.next(&mut chunk).unwrap()));
                }
                assert_eq!(events, [": ping\n", "id: 1\ndata: a\ndata: b\n"], "{ending:?} {size}");
            }
        }
    }
}
