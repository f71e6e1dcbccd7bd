//! The controlled resolver. Whichever server a sandbox asks, it is this that answers.
//!
//! ```text
//! query ─▶ policy ── no ──▶ NXDOMAIN, and a denial
//!            └─ yes ─▶ record ─▶ a fresh query upstream ─▶ address guard ─▶ kernel ─▶ answer
//! ```

mod attempts;
mod host;
mod judge;
mod lookups;
mod resolv_conf;
mod upstream;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use egress_common::{Endpoint, Process};
use egress_content::scan::mask;
use egress_policy::{Action, Decision, HostName, Reason, Source};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{RData, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::daemon::{Origin, Session, attempt, now};
pub(crate) use host::Host;
pub(crate) use lookups::Lookups;
use wire::{Answer, Question};

const IDLE: Duration = Duration::from_secs(30);
/// An answer with more is cut to these, so that one cannot push out all of a sandbox's claims.
const MAX_RECORDS: usize = 512;

pub(crate) enum Reply {
    Now(Vec<u8>),
    /// It takes a query upstream, which is already on record.
    Later(Box<Pending>),
    Never,
}

pub(crate) struct Pending(Question, Forward);

/// A look-up that the policy and the budget have let through.
struct Forward {
    host: HostName,
    kind: RecordType,
    attempt: Decision,
    /// Whether the name's connections go through the proxy, so that the machine's resolver may not know it.
    proxied: bool,
    _place: OwnedSemaphorePermit,
}

/// Judges one message from a sandbox.
pub(crate) fn ask(session: &Session, message: &[u8], process: &Process, over_tcp: bool) -> Reply {
    let epoch = match session.lookups.repeat(message, over_tcp) {
        Ok(reply) => return Reply::Now(reply),
        Err(epoch) => epoch,
    };
    let attempt = || attempt(Action::Dns, &Endpoint::default(), process);
    let Some(question) = Question::read(message, over_tcp) else {
        let detail = Some("not a plain DNS query".into());
        session.deny(Decision { detail, ..attempt() }, Reason::MalformedRequest.into());
        return Reply::Never;
    };
    let verdict = match question.host() {
        Ok(host) => match session.lookups.cached(&host, question.kind()) {
            Some(answer) => {
                let reply = question.reply(&answer);
                if answer.ttl > 0 && !over_tcp {
                    session.lookups.keep_reply(message, &reply, epoch);
                }
                return Reply::Now(reply);
            }
            None => judge::look_up(session, host, question.kind(), attempt()),
        },
        Err(invalid) => {
            let quiet = question.is_for_the_root();
            let refusal = egress_policy::Refusal { quiet, ..Reason::InvalidName.into() };
            session.deny(Decision { detail: Some(invalid.to_string()), ..attempt() }, refusal);
            Err(Answer::bare(ResponseCode::NXDomain))
        }
    };
    match verdict {
        Ok(forward) => Reply::Later(Box::new(Pending(question, forward))),
        Err(answer) => Reply::Now(question.reply(&answer)),
    }
}

/// Looks up a name that a client presented without having asked for it.
pub(crate) async fn resolve(session: &Session, host: &HostName, wanted: IpAddr, by: &Decision) {
    let kinds =
        if wanted.is_ipv4() { [RecordType::A, RecordType::AAAA] } else { [RecordType::AAAA, RecordType::A] };
    for kind in kinds {
        let attempt =
            Decision { event: Action::Dns, pid: by.pid, process: by.process.clone(), ..Decision::default() };
        let answer = match judge::look_up(session, host.clone(), kind, attempt) {
            Ok(forward) => forward.run(session).await,
            Err(answer) => answer,
        };
        if !answer.records.is_empty() {
            return;
        }
    }
}

pub(crate) async fn serve_tcp(
    session: &Arc<Session>,
    mut client: TcpStream,
    process: &Process,
) -> std::io::Result<()> {
    loop {
        let mut message = vec![0; timeout(IDLE, client.read_u16()).await??.into()];
        timeout(IDLE, client.read_exact(&mut message)).await??;
        let reply = match ask(session, &message, process, true) {
            Reply::Now(reply) => reply,
            Reply::Later(pending) => pending.reply(session).await,
            Reply::Never => return Ok(()),
        };
        timeout(IDLE, client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()))
            .await??;
    }
}

impl Pending {
    pub(crate) async fn reply(self, session: &Session) -> Vec<u8> {
        self.0.reply(&self.1.run(session).await)
    }
}

impl Forward {
    async fn run(self, session: &Session) -> Answer {
        let epoch = session.lookups.epoch();
        let mut answer = session.daemon.host.ask(&self.host, self.kind).await;
        if self.proxied && answer.code != ResponseCode::NoError {
            session.notices.say_once(format!(
                "the machine's resolver has no answer to a {} look-up of {}, and the policy's `proxy` carries no DNS",
                self.kind,
                mask(self.host.as_str()),
            ));
        }
        let mut withheld = None;
        let mut records = answer.records.to_vec();
        records.truncate(MAX_RECORDS);
        records.retain(|record| match record.ip_addr() {
            Some(ip) => self.admits(session, ip).unwrap_or_else(|refusal| {
                withheld = Some((ip, refusal));
                false
            }),
            None => true,
        });
        if let Some((ip, refusal)) = withheld {
            session.deny(Decision { ip: Some(ip), bytes: None, rule: None, ..self.attempt }, refusal);
        }
        let addresses: Vec<_> =
            records.iter().filter_map(RData::ip_addr).map(|ip| ip.to_canonical()).collect();
        let lifetime =
            Duration::from_secs(answer.ttl.into()).max(Duration::from_secs(3600)) + lookups::LONGEST;
        if let Err(error) = session.claim(&self.host, &addresses, Origin::Dns, lifetime) {
            tracing::debug!("{error:#}");
            return Answer::bare(ResponseCode::ServFail);
        }
        answer.records = records.into();
        session.lookups.keep(self.host, self.kind, &answer, epoch);
        answer
    }

    /// Whether to pass an address on. One that cannot be reached is left out, and is no denial.
    fn admits(&self, session: &Session, ip: IpAddr) -> Result<bool, egress_policy::Refusal> {
        let host = &session.daemon.host;
        let source = if host.is_own(ip.to_canonical()) { Source::DnsOwnAddress } else { Source::Dns };
        session.agent().admit(&self.host, ip, source, now())?;
        Ok(ip.is_ipv4() || host::has_route_to(ip))
    }
}
