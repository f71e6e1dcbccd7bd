//! The kernel's events become records. An event leaves the ring only once it is on record.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_common::{Endpoint, Event, Process, RING_BYTES, TCP, UDP, UNKNOWN_USER, cause, event};
use egress_policy::{Action, Decision, Protocol, Reason, Refusal};
use egress_system::diag::Diag;
use egress_system::sampled::Sampled;
use egress_system::wall::Ring;

use super::{Daemon, Session, now};
use crate::readiness::Readiness;

/// A pause between readings, so that a busy sandbox wakes the daemon once for many events.
const BATCH: Duration = Duration::from_millis(10);
const EVENTS_PER_READING: usize = 4096;
/// Sockets that the C library tries on its own, and does without.
const ROUTINE_SOCKETS: [&str; 5] =
    ["/nscd/socket", "/run/systemd/", "/dev/log", "/sss/pipes/", "/run/avahi-daemon/"];

pub(super) struct Reader {
    ring: Ring,
    unix_names: Sampled<HashMap<u64, String>>,
}

/// What a sandbox tried, as far as the kernel can tell.
pub(crate) fn attempt(event: Action, to: &Endpoint, process: &Process) -> Decision {
    let name = process.name.split(|byte| *byte == 0).next().unwrap_or_default();
    let protocol = match u8::try_from(to.protocol) {
        Ok(TCP) => Some(Protocol::Tcp),
        Ok(UDP) => Some(Protocol::Udp),
        _ => None,
    };
    Decision {
        event,
        pid: Some(process.pid).filter(|pid| *pid != 0),
        process: (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned()),
        ip: (*to != Endpoint::default()).then(|| to.address.into()),
        port: protocol.map(|_| to.port),
        protocol,
        ..Decision::default()
    }
}

pub(super) async fn follow(daemon: &'static Daemon) -> std::io::Result<()> {
    let ring = daemon.events.lock().ring.as_fd().try_clone_to_owned()?;
    let ring = Readiness::of(ring)?;
    loop {
        ring.changed().await?;
        while daemon.read_events() {
            tokio::time::sleep(BATCH).await;
        }
    }
}

impl Reader {
    pub(super) fn new(ring: Ring) -> Self {
        Self { ring, unix_names: Sampled::default() }
    }

    fn denied(&self, session: &Session, event: &Event) {
        let mut attempt = attempt(Action::Connect, &event.peer, &event.process);
        let refusal = match event.cause {
            cause::NO_LISTENER if !session.daemon.host.listening_ports().contains(&event.peer.port) => return,
            cause::UNIX => {
                let names = self.unix_names.get(|| Some(Diag::open().ok()?.unix_names()));
                attempt.detail = names.and_then(|names| names.get(&event.flow).cloned());
                let path = attempt.detail.as_deref().filter(|name| name.starts_with('/'));
                let quiet =
                    path.is_some_and(|path| ROUTINE_SOCKETS.iter().any(|routine| path.contains(routine)));
                Refusal {
                    suggestion: path.map(|path| format!("unix:{path}")),
                    quiet,
                    ..Reason::UnixSocket.into()
                }
            }
            cause::PROTOCOL => Reason::ProtocolNotAllowed.into(),
            cause::INBOUND => {
                attempt.event = Action::Accept;
                Reason::InboundNotAllowed.into()
            }
            cause::LISTEN_USER => {
                let uid = Some(event.flow as u32).filter(|uid| *uid != UNKNOWN_USER);
                return session.deny_user(Decision { event: Action::Accept, ..attempt }, uid);
            }
            cause::NO_DAEMON => Reason::DaemonUnavailable.into(),
            cause::CUT => session.check_not_cut().err().unwrap_or(Reason::Frozen).into(),
            cause::BYTES | cause::CALLS => {
                session.review_budget();
                Reason::BudgetExceeded.into()
            }
            cause::RATE => Reason::RateLimited.into(),
            cause::LOG_FULL => Reason::LogUnavailable.into(),
            _ => explain(session, &attempt),
        };
        if let Some(ip) = attempt.ip.filter(|_| attempt.event == Action::Connect) {
            attempt.host = session.names_of(ip).first().map(ToString::to_string);
        }
        session.deny(attempt, refusal);
    }
}

impl Daemon {
    /// Handles a batch of events, and says whether there were any.
    pub(super) fn read_events(&self) -> bool {
        self.read_events_of(None)
    }

    /// Handles all that the ring holds now. It may never be empty, as a sandbox can refill it as fast as it is read.
    pub(super) fn read_waiting_events(&self) {
        let readings = (RING_BYTES / size_of::<Event>()).div_ceil(EVENTS_PER_READING);
        (0..readings).all(|_| self.read_events());
    }

    /// The events of a sandbox that is `ending` cannot stay in the ring, so those wait in memory for a full log.
    pub(super) fn read_events_of(&self, ending: Option<&Session>) -> bool {
        let mut reader = self.events.lock();
        let mut read = 0;
        while read < EVENTS_PER_READING
            && let Some(event) = reader.ring.peek()
        {
            let session = self.sessions.read().get(&event.sandbox).cloned();
            match (session, event.kind) {
                (Some(session), event::CONNECTED | event::ACCEPTED) => {
                    if !opened(&session, &event, ending.is_some()) {
                        break;
                    }
                    session.slot.flows_read.fetch_max(event.flow, SeqCst);
                }
                (Some(session), event::CLOSED) => session.close_direct(event.flow, event.bytes),
                (Some(session), event::DENIED) => {
                    session.slot.denials_read.fetch_add(1, SeqCst);
                    if !session.is_out_of_denial_records() {
                        reader.denied(&session, &event);
                    } else if event.cause != cause::NO_LISTENER {
                        session.slot.denials_merged.fetch_add(1, SeqCst);
                    }
                }
                _ => {}
            }
            reader.ring.pass();
            read += 1;
        }
        read > 0
    }
}

fn opened(session: &Arc<Session>, event: &Event, may_wait: bool) -> bool {
    let ends = (SocketAddr::from(event.local), SocketAddr::from(event.peer));
    let mut attempt = attempt(Action::Connect, &event.peer, &event.process);
    if event.kind == event::ACCEPTED {
        (attempt.event, attempt.port, attempt.rule) =
            (Action::Accept, Some(event.local.port), Some("listen".into()));
    } else if let Some(protocol) = attempt.protocol {
        let names = session.names_of(ends.1.ip());
        let permit = session.agent().connect(ends.1.ip(), ends.1.port(), protocol, &names, now()).ok();
        attempt.rule = permit.as_ref().and_then(|permit| permit.rule()).map(str::to_owned);
        attempt.host = permit.as_ref().map_or(names.first(), |permit| permit.host()).map(ToString::to_string);
    }
    session.open_direct(event.flow, attempt, ends, may_wait)
}

/// Why the kernel had no grant.
fn explain(session: &Session, attempt: &Decision) -> Refusal {
    let (Some(ip), Some(port), Some(protocol)) = (attempt.ip, attempt.port, attempt.protocol) else {
        return Reason::ProtocolNotAllowed.into();
    };
    let mut names = session.names_of(ip);
    names.extend(session.daemon.host.names_of(ip));
    match session.agent().connect(ip, port, protocol, &names, now()) {
        Err(refusal) => refusal,
        Ok(permit) => permit.observed().cloned().unwrap_or(Reason::AddressExpired.into()),
    }
}
