//! One steered TCP connection, from its origin to its verdict.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use egress_common::{DNS_PORT, Origin, TCP};
use egress_policy::{Action, Check, Decision, HostName, Permit, Protocol, Reason, Refusal};
use egress_system::syn;
use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::dial::Upstream;
use super::limit::{self, ConnectionLimit};
use super::refusal::{self, Speech};
use super::relay::{self, reset};
use super::{hello, http, payload};
use crate::daemon::{Session, attempt, now};
use crate::resolver;

/// How long a client may take to name its server.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// In observe mode the name only improves the record, and the server may be one that speaks first.
const GLANCE: Duration = Duration::from_secs(1);
const MAX_OPENING: usize = 64 << 10;

/// What the first bytes of a connection say.
pub(super) enum Opening {
    Incomplete,
    Named(String),
    Unnamed,
    Malformed,
}

pub(super) async fn serve(session: Arc<Session>, listener: TcpListener, limit: Arc<ConnectionLimit>) {
    for taken in 1.. {
        let Some(accepted) = session.ending.run_until_cancelled(listener.accept()).await else { break };
        match accepted {
            Ok((client, from)) => admit(&session, client, from, &limit),
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
        super::give_way(&session, taken).await;
    }
    // A process can connect, send and exit before its connection is accepted.
    while let Ok((client, from)) = SockRef::from(&listener).accept() {
        if let (Ok(client), Some(from)) =
            (client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client.into())), from.as_socket())
        {
            admit(&session, client, from, &limit);
        }
    }
}

fn admit(session: &Arc<Session>, client: TcpStream, from: SocketAddr, limit: &Arc<ConnectionLimit>) {
    let Some(origin) =
        syn::sequence_number(&client).and_then(|token| super::origin(session, TCP, from.port(), token))
    else {
        return reset(&client);
    };
    session.tasks.spawn(connection(session.clone(), client, origin, limit.clone()));
}

async fn connection(
    session: Arc<Session>,
    mut client: TcpStream,
    origin: Origin,
    limit: Arc<ConnectionLimit>,
) {
    let Some(_permit) = limit.permit().await else {
        let decision = limit::deny(&session, attempt(Action::Connect, &origin.target, &origin.process));
        return refusal::turn_away_at_once(&session, &client, &decision);
    };
    let target = SocketAddr::from(origin.target);
    if target.port() == DNS_PORT {
        let _ = session
            .ending
            .run_until_cancelled(Box::pin(resolver::serve_tcp(&session, client, &origin.process)))
            .await;
        return;
    }
    let mut attempt = attempt(Action::Connect, &origin.target, &origin.process);
    let names = session.names_of(target.ip());
    let verdict = session.agent().connect(target.ip(), target.port(), Protocol::Tcp, &names, now());
    attempt.host = verdict.as_ref().map_or(names.first(), Permit::host).map(ToString::to_string);
    let mut permit = match verdict {
        Ok(permit) => permit,
        Err(refusal) => return refusal::refuse(&session, client, Speech::Unknown, attempt, refusal).await,
    };

    let (mut read, mut speech, mut observed) = (Vec::new(), Speech::Unknown, permit.observed().cloned());
    let must_name = permit.check() > Check::Address;
    let is_web_port = matches!(target.port(), 80 | 443);
    if must_name || observed.is_some() && is_web_port {
        attempt.check = permit.check().max(Check::Name);
        let named =
            timeout(if must_name { HANDSHAKE } else { GLANCE }, server_name(&mut client, &mut read)).await;
        speech = Speech::of(&read);
        let refusal = match named {
            // A check that the port is open.
            Ok(Err(_)) if read.is_empty() => return,
            Ok(Ok(host)) => {
                attempt.host = Some(host.to_string());
                let verdict = session.agent().connect_name(
                    &host,
                    Some(target.ip()),
                    target.port(),
                    Protocol::Tcp,
                    now(),
                );
                verdict.map(|named| (observed, permit) = (named.observed().cloned(), named)).err()
            }
            _ if !must_name => {
                speech = Speech::Unknown;
                None
            }
            Ok(Err(reason)) => Some(reason.into()),
            // Browsers open connections that they may never use. On another port, the client is more likely
            // waiting for a server that speaks first.
            Err(_) => {
                Some(Refusal { quiet: read.is_empty() && is_web_port, ..Reason::HandshakeTimeout.into() })
            }
        };
        if !is_web_port && refusal.as_ref().is_some_and(is_about_the_opening) {
            attempt.detail = Some("for another protocol than HTTP, give the rule `check: address`".into());
        }
        match refusal {
            Some(refusal)
                if session.agent().mode() == egress_policy::Mode::Observe
                    && is_about_the_opening(&refusal) =>
            {
                (observed, speech) = (Some(refusal), Speech::Unknown);
            }
            Some(refusal) => return refusal::refuse(&session, client, speech, attempt, refusal).await,
            None => {}
        }
    }

    let upstream = match Upstream::new(&session, &permit, target, &attempt).await {
        Ok(upstream) => upstream,
        Err(refusal) => return refusal::refuse(&session, client, speech, attempt, refusal).await,
    };
    attempt.ip = Some(upstream.address());
    if permit.check() == Check::Payload && speech != Speech::Unknown {
        return Box::pin(payload::serve(
            session,
            client,
            read,
            speech == Speech::Tls,
            attempt,
            permit,
            upstream,
        ))
        .await;
    }
    let flow = match session.open(attempt.clone(), &permit, observed.as_ref()) {
        Ok(flow) => flow,
        Err(reason) => {
            return refusal::turn_away(
                &session,
                client,
                speech,
                &Decision { reason: Some(reason), ..attempt },
            )
            .await;
        }
    };
    let carried = async {
        let server = upstream.dial(&session).await.inspect_err(|_| reset(&client))?;
        let ends = relay::Ends::new(&session, &flow, &client, &server);
        match speech {
            Speech::Http => Box::pin(http::carry(ends, read, &attempt)).await,
            Speech::Tls | Speech::Unknown => ends.carry(read).await,
        }
    };
    relay::until_revoked(&flow, &client, Box::pin(carried)).await;
}

/// Reads until the client has named its server, by TLS or by HTTP.
async fn server_name(client: &mut TcpStream, read: &mut Vec<u8>) -> Result<HostName, Reason> {
    let mut hello = hello::Reader::default();
    while read.len() < MAX_OPENING {
        let before = read.len();
        read.reserve(2048);
        if client.read_buf(read).await.unwrap_or(0) == 0 {
            return Err(Reason::NoServerName);
        }
        let opening = match Speech::of(read) {
            Speech::Tls => hello.advance(read),
            Speech::Http => http::opening(read, before),
            Speech::Unknown => Opening::Unnamed,
        };
        match opening {
            Opening::Incomplete => {}
            Opening::Named(name) => return HostName::parse(&name).map_err(|_| Reason::NoServerName),
            Opening::Unnamed => return Err(Reason::NoServerName),
            Opening::Malformed => break,
        }
    }
    Err(Reason::MalformedRequest)
}

/// The refusals that come from this file and not from the policy, which has applied observe mode to its own.
fn is_about_the_opening(refusal: &Refusal) -> bool {
    matches!(refusal.reason, Reason::NoServerName | Reason::HandshakeTimeout | Reason::MalformedRequest)
}
