//! One steered TCP connection, from its origin to its verdict.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use egress_common::{DNS_PORT, Origin, TCP};
use egress_policy::{Action, Check, Decision, HostName, Permit, Protocol, Reason, Refusal};
use egress_session::{NotAdmitted, Rules, attempt};
use egress_system::clock::now;
use egress_system::syn;
use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, debug, debug_span};

use super::refusal::{self, AppProtocol};
use super::{limit, server};
use crate::codec::hello;
use crate::codec::opening::Opening;
use crate::context::Gateway;
use crate::relay::http;
use crate::relay::splice::{self, reset};
use crate::upstream::dial::Upstream;

/// How long a client may take to name its server.
const NAME_WITHIN: Duration = Duration::from_secs(10);
/// In observe mode the name only improves the record, and the server may be one that speaks first.
const OPTIONAL_NAME_WITHIN: Duration = Duration::from_secs(1);
const MAX_OPENING: usize = 64 << 10;

/// A steered connection, and what it has shown so far.
struct Client {
    stream: TcpStream,
    target: SocketAddr,
    /// What has been read of it, and not yet passed on.
    read: Vec<u8>,
    protocol: AppProtocol,
    /// The server that it named or why it named none, once it has been asked. `None` inside is a timeout.
    named: Option<Option<Result<HostName, Reason>>>,
}

/// What the rules let a connection do.
struct Allowed {
    permit: Permit,
    /// The refusal that observe mode set aside.
    observed: Option<Refusal>,
    upstream: Upstream,
}

pub(crate) async fn serve(gateway: Arc<Gateway>, listener: TcpListener) {
    for taken in 1.. {
        let Some(accepted) = gateway.ending.run_until_cancelled(listener.accept()).await else { break };
        match accepted {
            Ok((client, from)) => accept(&gateway, client, from),
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
        gateway.give_way(taken).await;
    }
    // A process can connect, send and exit before its connection is accepted.
    while let Ok((client, from)) = SockRef::from(&listener).accept() {
        if let (Ok(client), Some(from)) =
            (client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client.into())), from.as_socket())
        {
            accept(&gateway, client, from);
        }
    }
}

fn accept(gateway: &Arc<Gateway>, client: TcpStream, from: SocketAddr) {
    let origin =
        syn::sequence_number(&client).and_then(|token| gateway.steering.origin(TCP, from.port(), token));
    let Some(origin) = origin else { return reset(&client) };
    // No name, path or header is logged, since any of them can hold a secret.
    let span = debug_span!("connection", session = %gateway.session.identity().id, pid = origin.process.pid, port = from.port());
    gateway.tasks.spawn(connection(gateway.clone(), client, origin).instrument(span));
}

async fn connection(gateway: Arc<Gateway>, stream: TcpStream, origin: Origin) {
    let (session, target) = (&gateway.session, SocketAddr::from(origin.target));
    let attempt = || attempt(Action::Connect, &origin.target, &origin.process);
    debug!(to_port = target.port(), "accepted; waiting for its turn");
    let Some(_turn) = gateway.connections.permit().await else {
        return refusal::turn_away_at_once(session, &stream, &limit::deny(session, attempt()));
    };
    if target.port() == DNS_PORT {
        gateway
            .ending
            .run_until_cancelled(Box::pin(gateway.resolver.serve_tcp(stream, &origin.process)))
            .await;
        return;
    }
    let mut client = Client { stream, target, read: Vec::new(), protocol: AppProtocol::Unknown, named: None };
    let (flow, upstream, attempt) = loop {
        let (rules, mut attempt) = (session.rules(), attempt());
        let Allowed { permit, observed, upstream } =
            match judge(&gateway, &rules, &mut client, &mut attempt).await {
                Ok(None) => return,
                // The client may have taken long to name its server.
                _ if rules.is_stale() => continue,
                Ok(Some(allowed)) => allowed,
                Err(refusal) => {
                    let denial = session.verdicts.deny(&rules, attempt, refusal);
                    return refusal::turn_away(session, client.stream, client.protocol, &denial).await;
                }
            };
        if permit.check() == Check::Payload && client.protocol != AppProtocol::Unknown {
            let Client { stream, read, protocol, .. } = client;
            return Box::pin(server::serve(
                gateway.clone(),
                stream,
                read,
                protocol,
                attempt,
                permit,
                upstream,
            ))
            .await;
        }
        match session.open(&rules, attempt.clone(), &permit, observed.as_ref()) {
            Ok(flow) => break (flow, upstream, attempt),
            Err(NotAdmitted::Stale) => {}
            Err(NotAdmitted::Refused(reason)) => {
                let denial = Decision { reason: Some(reason), ..attempt };
                return refusal::turn_away(session, client.stream, client.protocol, &denial).await;
            }
        }
    };
    let Client { stream, read, protocol, .. } = client;
    let carried = async {
        let server = upstream.dial(&gateway, flow.admitted()).await.inspect_err(|_| reset(&stream))?;
        debug!("relaying");
        let ends = splice::Ends::new(&gateway, &flow, &stream, &server);
        match protocol {
            AppProtocol::Http => Box::pin(http::carry(ends, read, &attempt)).await,
            AppProtocol::Tls | AppProtocol::Unknown => ends.carry(read).await,
        }
    };
    splice::until_revoked(&flow, &stream, Box::pin(carried)).await;
    debug!("closed");
}

/// Judges a connection by its address, and then by the server that it names. `None` if the client has left
/// without a byte, as one does that checks whether the port is open.
async fn judge(
    gateway: &Gateway,
    rules: &Rules,
    client: &mut Client,
    attempt: &mut Decision,
) -> Result<Option<Allowed>, Refusal> {
    let (ip, port) = (client.target.ip(), client.target.port());
    let names = gateway.session.addresses.names_of(ip);
    let verdict = rules.agent.connect(ip, port, Protocol::Tcp, &names, now());
    attempt.host = verdict.as_ref().map_or(names.first(), Permit::host).map(ToString::to_string);
    let mut permit = verdict?;
    let mut observed = permit.observed().cloned();
    let (must_name, is_web_port) = (permit.check() > Check::Address, matches!(port, 80 | 443));
    client.protocol = AppProtocol::Unknown;
    if must_name || observed.is_some() && is_web_port {
        attempt.check = permit.check().max(Check::Name);
        let named = client.named(if must_name { NAME_WITHIN } else { OPTIONAL_NAME_WITHIN }).await;
        let unnamed: Option<Refusal> = match named {
            Some(Err(_)) if client.read.is_empty() => return Ok(None),
            Some(Ok(host)) => {
                (client.protocol, attempt.host) = (AppProtocol::of(&client.read), Some(host.to_string()));
                permit = rules.agent.connect_name(&host, Some(ip), port, Protocol::Tcp, now())?;
                observed = permit.observed().cloned();
                None
            }
            _ if !must_name => None,
            Some(Err(reason)) => Some(reason.into()),
            // Browsers open connections that they may never use. On another port, the client is more likely
            // waiting for a server that speaks first.
            None => Some(Refusal {
                quiet: client.read.is_empty() && is_web_port,
                ..Reason::HandshakeTimeout.into()
            }),
        };
        if let Some(refusal) = unnamed {
            attempt.detail = (!is_web_port)
                .then(|| "for another protocol than HTTP, give the rule `check: address`".into());
            observed = rules
                .enforce(Err(refusal))
                .inspect_err(|_| client.protocol = AppProtocol::of(&client.read))?;
        }
    }
    let upstream = Upstream::new(gateway, rules, &permit, client.target, attempt).await?;
    attempt.ip = Some(upstream.address());
    Ok(Some(Allowed { permit, observed, upstream }))
}

impl Client {
    async fn named(&mut self, within: Duration) -> Option<Result<HostName, Reason>> {
        if self.named.is_none() {
            debug!("waiting for the client to name its server");
            self.named = Some(timeout(within, server_name(&mut self.stream, &mut self.read)).await.ok());
        }
        self.named.clone().flatten()
    }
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
        let opening = match AppProtocol::of(read) {
            AppProtocol::Tls => hello.advance(read),
            AppProtocol::Http => http::opening(read, before),
            AppProtocol::Unknown => Opening::Unnamed,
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
