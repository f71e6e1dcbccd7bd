//! One steered TCP connection, from its origin to its verdict.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use egress_common::{DNS_PORT, Origin, TCP};
use egress_policy::{Action, Check, Decision, HostName, Permit, Protocol, Reason, Refusal};
use egress_session::{Flow, NotAdmitted, Rules, attempt};
use egress_system::clock::now;
use egress_system::syn;
use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{Instrument, debug, debug_span};

use super::intake::Intake;
use super::refusal::{self, AppProtocol};
use super::{limit, server};
use crate::codec::hello;
use crate::codec::opening::Opening;
use crate::context::Gateway;
use crate::handed::Handed;
use crate::relay::progress::{HttpProgress, Progress};
use crate::relay::splice::reset;
use crate::relay::{carry, http};
use crate::upstream::dial;
use crate::upstream::route::Route;

/// How long a client may take to name its server.
const NAME_WITHIN: Duration = Duration::from_secs(10);
/// In observe mode the name only improves the record, and the server may be one that speaks first.
const OPTIONAL_NAME_WITHIN: Duration = Duration::from_secs(1);
const MAX_OPENING: usize = 64 << 10;

/// A steered connection, and what it has shown so far.
struct Client {
    stream: TcpStream,
    origin: Origin,
    /// One of the connections that its sandbox may have open.
    turn: Option<OwnedSemaphorePermit>,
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
    route: Route,
}

/// What becomes of a connection.
enum Fate {
    Left,
    Busy(Decision),
    Refused(Decision),
    LookUps,
    Inspected(Decision, Permit, Route),
    Relayed(Decision, Flow, Route),
}

pub(super) async fn serve(gateway: Arc<Gateway>, listener: TcpListener, v6: bool) {
    for taken in 1.. {
        let accepted = tokio::select! {
            biased;
            () = gateway.ending.cancelled() => break,
            // Connections wait in its backlog for the next daemon.
            () = gateway.handover.begun() => {
                let listener = listener.into_std().map(OwnedFd::from);
                return gateway.handover.add(Handed::Listener { udp: false, v6 }, Vec::from_iter(listener));
            }
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((client, from)) => accept(&gateway, client, from),
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
        gateway.intake.after_a_connection(taken).await;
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
    start(gateway, client, origin, Vec::new());
}

/// `read` is what the last daemon had read of it.
pub(super) fn start(gateway: &Arc<Gateway>, stream: TcpStream, origin: Origin, read: Vec<u8>) {
    // No name, path or header is logged, since any of them can hold a secret.
    let span = debug_span!(
        "connection",
        session = %gateway.session.identity().id,
        pid = origin.process.pid,
        port = stream.peer_addr().map_or(0, |from| from.port())
    );
    let client = Client { stream, origin, read, protocol: AppProtocol::Unknown, named: None, turn: None };
    gateway.tasks.spawn(connection(gateway.clone(), client, gateway.handover.hold()).instrument(span));
}

async fn connection(gateway: Arc<Gateway>, mut client: Client, hold: TaskTrackerToken) {
    let fate = tokio::select! {
        biased;
        fate = Box::pin(decide(&gateway, &mut client)) => Some(fate),
        () = gateway.handover.begun() => None,
    };
    let Client { mut stream, origin, read, protocol, turn: _turn, .. } = client;
    match fate {
        None => carry::hand_over(&gateway, Some(Handed::connection(&origin, read)), [stream]),
        Some(Fate::Left) => {}
        Some(Fate::Busy(denial)) => refusal::turn_away_at_once(&gateway.session, &stream, &denial),
        Some(Fate::Refused(denial)) => {
            drop(hold);
            refusal::turn_away(&gateway.session, stream, protocol, &denial).await;
        }
        Some(Fate::LookUps) => {
            let answering =
                gateway.resolver.serve_tcp(&mut stream, &origin.process, gateway.handover.begun());
            let is_between_queries = tokio::select! {
                answered = Box::pin(answering) => answered.is_ok(),
                () = gateway.ending.cancelled() => false,
                () = gateway.handover.overdue() => false,
            };
            if is_between_queries {
                carry::hand_over(&gateway, Some(Handed::connection(&origin, read)), [stream]);
            }
        }
        // TLS cannot be handed over, so this one finishes here.
        Some(Fate::Inspected(attempt, permit, route)) => {
            drop(hold);
            Box::pin(server::serve(gateway.clone(), stream, read, protocol, attempt, permit, route)).await;
        }
        Some(Fate::Relayed(attempt, flow, route)) => {
            let http =
                (protocol == AppProtocol::Http).then(|| HttpProgress { attempt, ..HttpProgress::default() });
            let progress = Progress { read, http: http.map(Box::new), ..Progress::default() };
            Box::pin(carry::dial_and_carry(&gateway, flow, stream, route, progress)).await;
        }
    }
    debug!("closed");
}

/// Nothing is recorded or lost if this is dropped at a wait.
async fn decide(gateway: &Gateway, client: &mut Client) -> Fate {
    let (session, Origin { target, process, .. }) = (&gateway.session, client.origin);
    let attempt = || attempt(Action::Connect, &target, &process);
    debug!(to_port = target.port, "accepted; waiting for its turn");
    client.turn = gateway.connections.permit().await;
    if client.turn.is_none() {
        return Fate::Busy(limit::deny(session, attempt()));
    }
    if target.port == DNS_PORT {
        return Fate::LookUps;
    }
    loop {
        let (rules, mut attempt) = (session.rules(), attempt());
        let Allowed { permit, observed, route } = match judge(gateway, &rules, client, &mut attempt).await {
            Ok(None) => return Fate::Left,
            // The client may have taken long to name its server.
            _ if rules.is_stale() => continue,
            Ok(Some(allowed)) => allowed,
            Err(refusal) => return Fate::Refused(session.verdicts.deny(&rules, attempt, refusal)),
        };
        if permit.check() == Check::Payload && client.protocol != AppProtocol::Unknown {
            return Fate::Inspected(attempt, permit, route);
        }
        match session.open(&rules, attempt.clone(), &permit, observed.as_ref()) {
            Ok(flow) => return Fate::Relayed(attempt, flow, route),
            Err(NotAdmitted::Stale) => {}
            Err(NotAdmitted::Refused(reason)) => {
                return Fate::Refused(session.verdicts.refusal(attempt, reason));
            }
        }
    }
}

/// Judges a connection by its address, and then by the server that it names. `None` if the client has left
/// without a byte, as one does that checks whether the port is open.
async fn judge(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    client: &mut Client,
    attempt: &mut Decision,
) -> Result<Option<Allowed>, Refusal> {
    let target = SocketAddr::from(client.origin.target);
    let (ip, port) = (target.ip(), target.port());
    let verdict = gateway.session.addresses.judge(rules, target, Protocol::Tcp, now());
    attempt.host = verdict.host.as_ref().map(ToString::to_string);
    let mut permit = verdict.permit?;
    let mut observed = permit.observed().cloned();
    let (must_name, is_web_port) = (permit.check() > Check::Address, matches!(port, 80 | 443));
    client.protocol = AppProtocol::Unknown;
    if must_name || observed.is_some() && is_web_port {
        attempt.check = permit.check().max(Check::Name);
        let named =
            client.named(&gateway.intake, if must_name { NAME_WITHIN } else { OPTIONAL_NAME_WITHIN }).await;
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
    let route = dial::route(gateway, rules, &permit, target, attempt).await?;
    if let Some(host) = route.host.as_ref().filter(|_| route.first != ip) {
        // The labels are those of the address that is dialled.
        permit = rules.agent.connect_name(host, Some(route.first), port, Protocol::Tcp, now())?;
    }
    attempt.ip = Some(route.first);
    Ok(Some(Allowed { permit, observed, route }))
}

impl Client {
    async fn named(&mut self, intake: &Intake, within: Duration) -> Option<Result<HostName, Reason>> {
        if self.named.is_none() {
            debug!("waiting for the client to name its server");
            let _unnamed = intake.count_unnamed();
            let named = timeout(within, server_name(&mut self.stream, &mut self.read)).await.ok();
            if !matches!(named, Some(Ok(_))) {
                intake.before_refusing_an_unnamed_one().await;
            }
            self.named = Some(named);
        }
        self.named.clone().flatten()
    }
}

/// Reads until the client has named its server, by TLS or by HTTP.
async fn server_name(client: &mut TcpStream, read: &mut Vec<u8>) -> Result<HostName, Reason> {
    let mut hello = hello::Reader::default();
    let mut before = 0;
    while before < MAX_OPENING {
        if read.len() == before {
            read.reserve(2048);
            if client.read_buf(read).await.unwrap_or(0) == 0 {
                return Err(Reason::NoServerName);
            }
        }
        let opening = match AppProtocol::of(read) {
            AppProtocol::Tls => hello.advance(read),
            AppProtocol::Http => http::opening(read, before),
            AppProtocol::Unknown => Opening::Unnamed,
        };
        match opening {
            Opening::Incomplete => before = read.len(),
            Opening::Named(name) => return HostName::parse(&name).map_err(|_| Reason::NoServerName),
            Opening::Unnamed => return Err(Reason::NoServerName),
            Opening::Malformed => break,
        }
    }
    Err(Reason::MalformedRequest)
}
