//! The kernel's events become records. An event leaves the ring only once it is on record.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_common::{Event, RING_BYTES, UNKNOWN_USER, cause, event};
use egress_gateway::Host;
use egress_policy::{Action, Decision, Reason, Refusal};
use egress_session::{Session, attempt};
use egress_system::clock::now;
use egress_system::diag::Diag;
use egress_system::sampled::Sampled;
use egress_system::vital;
use egress_system::wall::Ring;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::sandbox::Sandboxes;

/// A pause between readings, so that a busy sandbox wakes the daemon once for many events.
const BATCH: Duration = Duration::from_millis(10);
const EVENTS_PER_READING: usize = 4096;
/// A denial is explained by this many of the latest names of its address, as each takes some microseconds.
const NAMES_EXPLAINED: usize = 16;
/// Sockets that the C library tries on its own, and does without.
const ROUTINE_SOCKETS: [&str; 5] =
    ["/nscd/socket", "/run/systemd/", "/dev/log", "/sss/pipes/", "/run/avahi-daemon/"];

pub(crate) struct Events {
    /// `None` once the next daemon reads it.
    ring: Mutex<Option<Ring>>,
    sandboxes: Arc<Sandboxes>,
    unix_names: Sampled<HashMap<u64, String>>,
}

impl Events {
    pub(crate) fn new(ring: Ring, sandboxes: Arc<Sandboxes>) -> Self {
        Self { ring: Some(ring).into(), sandboxes, unix_names: Sampled::default() }
    }

    /// Reads on a thread of its own, since a batch can take longer than other sandboxes' flows should wait.
    pub(crate) fn follow(&'static self) -> std::io::Result<()> {
        let Some(ring) = self.ring.lock().as_ref().map(|ring| ring.as_fd().try_clone_to_owned()) else {
            return Ok(());
        };
        let (ring, runtime) = (ring?, Handle::current());
        vital::thread("events", move || {
            let _context = runtime.enter();
            while self.ring.lock().is_some() {
                let _ = poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                self.read();
                std::thread::sleep(BATCH);
            }
        })
    }

    /// Leaves the ring to the next daemon.
    pub(crate) fn stop(&self) {
        self.read();
        self.ring.lock().take();
    }

    /// Handles a batch of events, and says whether there were any.
    pub(crate) fn read(&self) -> bool {
        self.read_batch(false)
    }

    /// The events of a sandbox that is ending cannot stay in the ring, so these wait in memory for a full log.
    pub(crate) fn read_for_an_end(&self) -> bool {
        self.read_batch(true)
    }

    /// Handles all that the ring holds now. It may never be empty, as a sandbox can refill it as fast as it is read.
    pub(crate) fn read_all_waiting(&self) {
        let readings = (RING_BYTES / size_of::<Event>()).div_ceil(EVENTS_PER_READING);
        (0..readings).all(|_| self.read());
    }

    fn read_batch(&self, may_wait: bool) -> bool {
        let (mut ring, mut read) = (self.ring.lock(), 0);
        let mut sandboxes = BTreeMap::new();
        while read < EVENTS_PER_READING
            && let Some(ring) = &mut *ring
            && let Some(event) = ring.peek()
        {
            if let Some(sandbox) = self.sandboxes.get(event.sandbox) {
                let sandbox = sandboxes.entry(event.sandbox).or_insert(sandbox);
                let (session, slot) = (&sandbox.session, sandbox.wall.slot);
                match event.kind {
                    event::CONNECTED | event::ACCEPTED if !opened(session, &event, may_wait) => break,
                    event::CONNECTED | event::ACCEPTED => _ = slot.flows_read.fetch_max(event.flow, SeqCst),
                    event::CLOSED => session.flows.close_direct(event.flow, event.bytes),
                    event::DENIED => {
                        slot.denials_read.fetch_add(1, SeqCst);
                        if !session.verdicts.is_out_of_denial_records() {
                            self.denied(session, &sandbox.machine.host, &event);
                        } else if event.cause != cause::NO_LISTENER {
                            slot.denials_merged.fetch_add(1, SeqCst);
                        }
                    }
                    _ => {}
                }
            }
            ring.pass();
            read += 1;
        }
        sandboxes.values().for_each(|sandbox| sandbox.session.flows.journal_direct());
        read > 0
    }

    fn denied(&self, session: &Session, host: &Host, event: &Event) {
        let mut attempt = attempt(Action::Connect, &event.peer, &event.process);
        let refusal = match event.cause {
            cause::NO_LISTENER if !host.listening_ports().contains(&event.peer.port) => return,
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
            cause::LISTEN_PEER => {
                attempt.event = Action::Accept;
                Reason::ListenPeerNotAllowed.into()
            }
            cause::LISTEN_USER => {
                let uid = Some(event.flow as u32).filter(|uid| *uid != UNKNOWN_USER);
                return session.deny_user(Decision { event: Action::Accept, ..attempt }, uid);
            }
            cause::NO_DAEMON => Reason::DaemonUnavailable.into(),
            cause::CUT => session.budget.check_not_stopped().err().unwrap_or(Reason::Frozen).into(),
            cause::BYTES | cause::CALLS => {
                session.budget.review();
                session.budget.reason_at_limit().into()
            }
            cause::RATE => Reason::RateLimited.into(),
            cause::LOG_FULL => Reason::LogUnavailable.into(),
            _ => explain(session, host, &attempt),
        };
        if let Some(ip) = attempt.ip.filter(|_| attempt.event == Action::Connect) {
            attempt.host = session.addresses.names_of(ip).first().map(ToString::to_string);
        }
        session.deny(attempt, refusal);
    }
}

fn opened(session: &Session, event: &Event, may_wait: bool) -> bool {
    let ends = (SocketAddr::from(event.local), SocketAddr::from(event.peer));
    let mut attempt = attempt(Action::Connect, &event.peer, &event.process);
    if event.kind == event::ACCEPTED {
        (attempt.event, attempt.port, attempt.rule) =
            (Action::Accept, Some(event.local.port), Some("listen".into()));
    } else if let Some(protocol) = attempt.protocol {
        let verdict = session.addresses.judge(&session.rules(), ends.1, protocol, now());
        attempt.rule = verdict.permit.as_ref().ok().and_then(|permit| permit.rule()).map(str::to_owned);
        attempt.host = verdict.host.as_ref().map(ToString::to_string);
    }
    session.open_direct(event.flow, attempt, ends, may_wait)
}

/// Why the kernel had no grant.
fn explain(session: &Session, host: &Host, attempt: &Decision) -> Refusal {
    let (Some(ip), Some(port), Some(protocol)) = (attempt.ip, attempt.port, attempt.protocol) else {
        return Reason::ProtocolNotAllowed.into();
    };
    let mut names = session.addresses.names_of(ip);
    names.truncate(NAMES_EXPLAINED);
    names.extend(host.names_of(ip));
    match session.rules().agent.connect(ip, port, protocol, &names, now()) {
        Err(refusal) => refusal,
        Ok(permit) => permit.observed().cloned().unwrap_or(Reason::AddressExpired.into()),
    }
}
