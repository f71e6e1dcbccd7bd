//! The name check for plain HTTP: every request on a connection must be for the host that it was opened for.
//! Requests are followed only far enough to find the next; responses are not read at all.

pub(crate) mod head;

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use egress_policy::{Action, Decision, HostName, Protocol, Reason, Refusal};
use egress_system::clock::now;
use tokio::sync::SetOnce;

use super::progress::{Framing, HttpProgress, Next};
use super::splice::{Ends, Way};
use crate::codec::opening::Opening;
use crate::downstream::refusal;
use head::{Body, Head, MAX_HEAD, Malformed, check_trailer, chunk_size, may_be_whole};

/// How long earlier responses get to finish before a refusal follows them.
const WIND_DOWN: Duration = Duration::from_secs(5);
const SWITCHING: &[u8] = b"HTTP/1.1 101";

/// `read` is all that the client has sent so far, and `searched` how much of it was there last time.
pub(crate) fn opening(read: &[u8], searched: usize) -> Opening {
    match may_be_whole(read, searched).then(|| Head::parse(read)) {
        None | Some(Ok(None)) => Opening::Incomplete,
        Some(Ok(Some(head))) => head.host.map_or(Opening::Unnamed, Opening::Named),
        Some(Err(Malformed)) => Opening::Malformed,
    }
}

/// `read` is what the client has sent and the server has not been given.
pub(crate) async fn carry(
    ends: &Ends<'_>,
    read: &mut Vec<u8>,
    progress: &mut HttpProgress,
) -> io::Result<()> {
    let HttpProgress { attempt, framing, first_answer, switched, refused } = progress;
    let (has_switched, denial) = (SetOnce::new_with(*switched), SetOnce::new_with(refused.clone()));
    let closed = SetOnce::new();
    let out = async {
        if refused.is_none() {
            let mut requests = Requests { ends, buffer: read, framing, attempt, switched: &has_switched };
            let Err(stop) = requests.forward().await;
            ends.shut(Way::Out);
            let (host, refusal) = match stop {
                Stop::Io(error) => return Err(error),
                Stop::End => return Ok(()),
                Stop::Refused(host, refusal) => (host, refusal),
            };
            let attempt = Decision { event: Action::Request, host, ..attempt.clone() };
            let _ = denial.set(refused.insert(ends.gateway.session.deny(attempt, refusal)).clone());
        }
        tokio::time::timeout(WIND_DOWN, closed.wait()).await?;
        Ok(())
    };
    let back = async {
        ends.flush(Way::In).await?;
        if switched.is_none() {
            while first_answer.len() < SWITCHING.len() && ends.receive(Way::In, first_answer).await? > 0 {}
            let _ = has_switched.set(*switched.insert(first_answer.starts_with(SWITCHING)));
            ends.send(Way::In, &std::mem::take(first_answer)).await?;
        }
        ends.pump(Way::In, &mut { u64::MAX }).await?;
        if let Some(decision) = denial.get() {
            ends.send(Way::In, &refusal::response(&ends.gateway.session, decision)).await?;
        }
        ends.shut(Way::In);
        let _ = closed.set(());
        Ok(())
    };
    ends.both(out, back).await
}

struct Requests<'a> {
    ends: &'a Ends<'a>,
    buffer: &'a mut Vec<u8>,
    framing: &'a mut Framing,
    attempt: &'a Decision,
    /// Whether the server's first response was a change of protocol.
    switched: &'a SetOnce<bool>,
}

enum Stop {
    End,
    Refused(Option<String>, Refusal),
    Io(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Malformed> for Stop {
    fn from(_: Malformed) -> Self {
        Self::Refused(None, Reason::MalformedRequest.into())
    }
}

impl Requests<'_> {
    async fn forward(&mut self) -> Result<Infallible, Stop> {
        self.ends.flush(Way::Out).await?;
        loop {
            self.pass().await?;
            (self.framing.passing, self.framing.next) = match self.framing.next {
                Next::Head if self.framing.offers_upgrade && *self.switched.wait().await => {
                    (u64::MAX, Next::Head)
                }
                Next::Head => self.request().await?,
                Next::ChunkSize => {
                    let line = self.line().await?;
                    let size = chunk_size(&self.buffer[..line])?;
                    (line as u64 + 2 + size, if size == 0 { Next::Trailer } else { Next::ChunkEnd })
                }
                Next::ChunkEnd => match self.line().await? {
                    0 => (2, Next::ChunkSize),
                    _ => return Err(Malformed.into()),
                },
                Next::Trailer => {
                    let line = self.line().await?;
                    check_trailer(&self.buffer[..line])?;
                    (line as u64 + 2, if line == 0 { Next::Head } else { Next::Trailer })
                }
            };
        }
    }

    /// Checks the next head, and returns how many bytes to pass and what follows them.
    async fn request(&mut self) -> Result<(u64, Next), Stop> {
        let mut head = self.head().await?;
        self.check_host(head.host.as_deref())?;
        // Only the first response can be told from the others without reading them. After any other change
        // of protocol, such as to HTTP/2, later requests could name another host unseen.
        let is_first = !std::mem::replace(&mut self.framing.is_past_the_first, true);
        if let Some((line, _)) = head.upgrade.take_if(|(_, websocket)| !*websocket || !is_first) {
            head.length -= line.len();
            self.buffer.drain(line);
        }
        self.framing.offers_upgrade = head.upgrade.is_some();
        Ok(match head.body {
            Body::Sized(size) => (head.length as u64 + size, Next::Head),
            Body::Chunked => (head.length as u64, Next::ChunkSize),
        })
    }

    async fn head(&mut self) -> Result<Head, Stop> {
        let mut searched = 0;
        loop {
            if !self.buffer.is_empty()
                && may_be_whole(self.buffer, searched)
                && let Some(head) = Head::parse(self.buffer)?
            {
                return Ok(head);
            }
            searched = self.buffer.len();
            self.fill().await?;
        }
    }

    fn check_host(&self, host: Option<&str>) -> Result<(), Stop> {
        let own = self.attempt.host.as_deref();
        if host.is_some() && host == own {
            return Ok(());
        }
        let Some(host) = host.and_then(|host| HostName::parse(host).ok()) else {
            return Err(Stop::Refused(None, Reason::NoServerName.into()));
        };
        if Some(host.as_str()) == own {
            return Ok(());
        }
        let verdict = self.ends.gateway.session.rules().agent.connect_name(
            &host,
            None,
            self.attempt.port.unwrap_or(0),
            Protocol::Tcp,
            now(),
        );
        Err(Stop::Refused(Some(host.to_string()), verdict.err().unwrap_or(Reason::HostMismatch.into())))
    }

    /// The length of the next line, without its end.
    async fn line(&mut self) -> Result<usize, Stop> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                return Ok(self.buffer[..searched + end].strip_suffix(b"\r").ok_or(Malformed)?.len());
            }
            searched = self.buffer.len();
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<(), Stop> {
        if self.buffer.len() > MAX_HEAD {
            return Err(Malformed.into());
        }
        if self.ends.receive(Way::Out, self.buffer).await? == 0 { Err(Stop::End) } else { Ok(()) }
    }

    /// Sends on the bytes that need no reading.
    async fn pass(&mut self) -> Result<(), Stop> {
        let buffered = self.buffer.len().min(self.framing.passing.try_into().unwrap_or(usize::MAX));
        let passed = match buffered == self.buffer.len() {
            true => std::mem::take(self.buffer),
            false => self.buffer.drain(..buffered).collect(),
        };
        self.framing.passing -= buffered as u64;
        self.ends.send(Way::Out, &passed).await?;
        if self.ends.pump(Way::Out, &mut self.framing.passing).await? { Ok(()) } else { Err(Stop::End) }
    }
}
