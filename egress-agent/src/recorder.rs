//! The daemon's end of the record queue, and what it does while the log cannot be written.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

use egress_audit::{Body, Event};
use egress_helper::protocol::Call;
use egress_policy::Agent;
use egress_system::record_queue::RecordQueue;
use parking_lot::Mutex;

use crate::helper::{Helper, blocking};

/// Records of what has happened already, which wait in memory for room.
const MAX_WAITING: usize = 10_000;
/// A queue that has been full for this long is taken for a disk that hangs, and nothing more waits for it.
const FULL_AT_MOST: Duration = Duration::from_secs(2);
const HANGS: &str = "its disk does not answer";

/// An agent, and perhaps the session of one of its sandboxes.
type Subject = (String, Option<String>);

pub(crate) struct Recorder {
    queue: RecordQueue,
    helper: Arc<Helper>,
    pid: u32,
    state: Mutex<State>,
    /// The epoch and the hash of the last `rules` record.
    stated: Mutex<HashMap<Subject, (u64, String)>>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Vec<u8>>,
    lost: u64,
    full_since: Option<Instant>,
    closed: bool,
}

impl Recorder {
    pub(crate) fn new(queue: RecordQueue, helper: Arc<Helper>) -> Self {
        Self { queue, helper, pid: std::process::id(), state: Mutex::default(), stated: Mutex::default() }
    }

    /// Records something that is about to happen, and must not if this fails. Returns its ticket.
    pub(crate) fn write(&self, event: &Event) -> io::Result<u64> {
        let body = Body::encode(event)?;
        loop {
            let mut state = self.state.lock();
            if state.closed || self.is_failing() {
                let cause =
                    if state.closed { "the daemon is stopping" } else { "the audit log cannot be written" };
                return Err(io::Error::other(cause));
            }
            if let Some(ticket) = self.push_in_order(&mut state, &body) {
                return Ok(ticket);
            }
            if state.full_since.is_some_and(|since| since.elapsed() > FULL_AT_MOST) {
                return Err(io::Error::other(HANGS));
            }
            drop(state);
            blocking(|| std::thread::sleep(Duration::from_millis(1)));
        }
    }

    /// Records something that has happened, now or as soon as there is room. It never waits.
    pub(crate) fn write_or_keep(&self, event: Event) {
        let Ok(body) = Body::encode(&event) else { return self.state.lock().lost += 1 };
        let mut state = self.state.lock();
        let ticket = match (state.closed, self.is_failing()) {
            (false, false) => self.push_in_order(&mut state, &body),
            // The helper writes it in the reserve. No thaw can be recorded meanwhile, so none overtakes it.
            (false, true) if matches!(event, Event::Freeze { .. }) => self.push(&mut state, &body),
            _ => None,
        };
        if ticket.is_none() && state.waiting.len() < MAX_WAITING {
            state.waiting.push_back(body);
        } else {
            state.lost += u64::from(ticket.is_none());
        }
    }

    /// Records the effective policy of an agent or a sandbox, unless that is on record. It waits for the disk.
    pub(crate) fn write_rules(&self, agent: &Agent, session: Option<&str>) {
        let subject = (agent.name().to_owned(), session.map(str::to_owned));
        let statement = (self.queue.shared.log.rules_epoch.load(SeqCst), agent.hash().to_owned());
        if self.is_failing() || self.stated.lock().get(&subject) == Some(&statement) {
            return;
        }
        let record = |text| {
            let ((agent, session), policy) = (subject.clone(), statement.1.clone());
            self.helper.ask::<bool>(&Call::Rules { agent, session, policy, text })
        };
        if record(None).is_ok_and(|done| done || record(Some(agent.describe())).is_ok()) {
            self.stated.lock().insert(subject, statement);
        }
    }

    pub(crate) fn forget_rules(&self, agent: &str, session: &str) {
        self.stated.lock().remove(&(agent.into(), Some(session.into())));
    }

    /// Why records cannot be written, while that is so.
    pub(crate) fn fault(&self) -> Option<String> {
        let hangs = || self.state.lock().full_since.is_some_and(|since| since.elapsed() > FULL_AT_MOST);
        self.cause().or_else(|| hangs().then(|| HANGS.into()))
    }

    /// The bytes that are free on the log's disk.
    pub(crate) fn room(&self) -> u64 {
        self.queue.shared.log.room.load(SeqCst)
    }

    /// Call it now and then, for the records that wait.
    pub(crate) fn catch_up(&self) {
        let mut state = self.state.lock();
        if state.closed || self.is_failing() || !self.push_waiting(&mut state) {
            return;
        }
        if self.queue.waiting() == 0 {
            state.full_since = None;
        }
        if let lost @ 1.. = std::mem::take(&mut state.lost) {
            tracing::error!("{lost} denials and totals were lost while the audit log could not be written");
        }
    }

    /// Shows the helper, and through it systemd's watchdog, that this daemon works.
    pub(crate) fn beat(&self) {
        self.queue.shared.heartbeat.fetch_add(1, SeqCst);
    }

    /// Whatever is attempted afterwards is refused. What waits goes into the queue, which outlasts the daemon.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        self.push_waiting(&mut state);
        state.closed = true;
    }

    fn is_failing(&self) -> bool {
        self.queue.shared.log.is_failing.load(SeqCst) != 0
    }

    fn cause(&self) -> Option<String> {
        self.is_failing()
            .then(|| self.helper.ask(&Call::LogFault).unwrap_or_else(|error| Some(error.to_string())))?
    }

    fn push_in_order(&self, state: &mut State, body: &[u8]) -> Option<u64> {
        self.push_waiting(state).then(|| self.push(state, body))?
    }

    fn push_waiting(&self, state: &mut State) -> bool {
        while let Some(body) = state.waiting.pop_front() {
            if self.push(state, &body).is_none() {
                state.waiting.push_front(body);
                return false;
            }
        }
        true
    }

    fn push(&self, state: &mut State, body: &[u8]) -> Option<u64> {
        let ticket = self.queue.push(self.pid, body, SystemTime::now());
        state.full_since = ticket.is_none().then(|| state.full_since.unwrap_or_else(Instant::now));
        ticket
    }
}
