//! The name check for plain HTTP: every request on a connection must be for the host that it was opened for.
//! Requests are followed only far enough to find the next; responses are not read at all.

pub(crate) mod head;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use egress_policy::{Action, Decision, HostName, Protocol, Reason, Refusal};
use egress_system::clock::now;
use tokio::sync::SetOnce;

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

/// `read` starts with the first request, which was allowed as `attempt`.
pub(crate) async fn carry(mut ends: Ends<'_>, read: Vec<u8>, attempt: &Decision) -> io::Result<()> {
    let (switched, refused, closed) = (SetOnce::new(), OnceLock::new(), SetOnce::new());
    let out = async {
        let mut requests = Requests { ends: &ends, buffer: read, attempt, switched: &switched };
        let stop = requests.forward().await.err();
        ends.shut(Way::Out);
        match stop {
            Some(Stop::Io(error)) => Err(error),
            Some(Stop::Refused(host, refusal)) => {
                refused.get_or_init(|| {
                    ends.gateway
                        .session
                        .deny(Decision { event: Action::Request, host, ..attempt.clone() }, refusal)
                });
                let _ = tokio::time::timeout(WIND_DOWN, closed.wait()).await?;
                Ok(())
            }
            Some(Stop::End) | None => Ok(()),
        }
    };
    let back = async {
        let mut first = Vec::new();
        while first.len() < SWITCHING.len() && ends.receive(Way::In, &mut first).await? > 0 {}
        let _ = switched.set(first.starts_with(SWITCHING));
        ends.send(Way::In, &std::mem::take(&mut first)).await?;
        ends.pump(Way::In, u64::MAX).await?;
        if let Some(decision) = refused.get() {
            ends.send(Way::In, &refusal::response(&ends.gateway.session, decision)).await?;
        }
        ends.shut(Way::In);
        let _ = closed.set(());
        Ok(())
    };
    ends.both(out, back).await?;
    ends.end_in_order();
    Ok(())
}

struct Requests<'a> {
    ends: &'a Ends<'a>,
    buffer: Vec<u8>,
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
    async fn forward(&mut self) -> Result<(), Stop> {
        for number in 0_u64.. {
            let mut head = self.head().await?;
            self.check_host(head.host.as_deref())?;
            // Only the first response can be told from the others without reading them. After any other change
            // of protocol, such as to HTTP/2, later requests could name another host unseen.
            if let Some((line, _)) = head.upgrade.take_if(|(_, websocket)| !*websocket || number > 0) {
                head.length -= line.len();
                self.buffer.drain(line);
            }
            match head.body {
                Body::Sized(size) => self.pass(head.length as u64 + size).await?,
                Body::Chunked => self.pass_chunks(head.length).await?,
            }
            if head.upgrade.is_some() && *self.switched.wait().await {
                return self.pass(u64::MAX).await;
            }
        }
        Ok(())
    }

    async fn head(&mut self) -> Result<Head, Stop> {
        let mut searched = 0;
        loop {
            if !self.buffer.is_empty()
                && may_be_whole(&self.buffer, searched)
                && let Some(head) = Head::parse(&self.buffer)?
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

    async fn pass_chunks(&mut self, head: usize) -> Result<(), Stop> {
        self.pass(head as u64).await?;
        loop {
            let line = self.line().await?;
            let size = chunk_size(&self.buffer[..line])?;
            self.pass(line as u64 + 2 + size).await?;
            if size == 0 {
                break;
            }
            if self.line().await? != 0 {
                return Err(Malformed.into());
            }
            self.pass(2).await?;
        }
        loop {
            let line = self.line().await?;
            check_trailer(&self.buffer[..line])?;
            self.pass(line as u64 + 2).await?;
            if line == 0 {
                return Ok(());
            }
        }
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
        if self.ends.receive(Way::Out, &mut self.buffer).await? == 0 { Err(Stop::End) } else { Ok(()) }
    }

    /// Sends the next `length` bytes on.
    async fn pass(&mut self, length: u64) -> Result<(), Stop> {
        let buffered = self.buffer.len().min(length.try_into().unwrap_or(usize::MAX));
        self.ends.send(Way::Out, &self.buffer[..buffered]).await?;
        self.buffer.drain(..buffered);
        if self.buffer.is_empty() {
            self.buffer = Vec::new();
        }
        if self.ends.pump(Way::Out, length - buffered as u64).await? { Ok(()) } else { Err(Stop::End) }
    }
}
