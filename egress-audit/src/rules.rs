//! Answers "what was this agent allowed then" from `rules`, `start`, `exit` and the other records of changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::is_readable;
use crate::{Error, Filter, records};

/// What held for one agent at some time in a period.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct InForce {
    /// Oldest first. If none was in force, that of the last sandbox before the period.
    pub policies: Vec<Effective>,
    /// Each rule, with its end. A sandbox's policy includes them, and the daemon's does not.
    pub grants: BTreeMap<String, Timestamp>,
    /// When the agent was frozen or blocked, if it still was at the end of the period.
    pub frozen: Option<Timestamp>,
}

/// One effective policy, and where it applied.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Effective {
    /// Its hash.
    pub policy: String,
    pub from: Timestamp,
    /// `None` if it was still in force at the end of the period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Whether the daemon's own policy had the agent so.
    pub daemon: bool,
    pub sessions: BTreeSet<String>,
    /// `None` if the log does not hold its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Vec<String>>,
}

pub fn in_force(state_dir: &Path, agent: &str, period: Range<SystemTime>) -> Result<InForce, Error> {
    let start = Timestamp::try_from(period.start).unwrap_or_default();
    let events = ["rules", "start", "exit", "daemon", "grant", "freeze", "thaw"].map(String::from).into();
    let filter = Filter { events, until: Some(period.end), ..Filter::default() };
    let mut history = History { start, ..History::default() };
    for record in records(state_dir, &filter)?.filter(is_readable) {
        let Ok(change) = serde_json::from_str::<Change>(&record?.line) else { continue };
        if change.agent.as_deref().is_none_or(|name| name == agent) {
            history.take(change);
        }
    }
    let mut in_force = history.finish();
    add_lines(state_dir, agent, &mut in_force.policies)?;
    Ok(in_force)
}

/// The fields of all the events that are read.
#[derive(Deserialize)]
struct Change {
    event: String,
    time: Timestamp,
    agent: Option<String>,
    session: Option<String>,
    policy: Option<String>,
    state: Option<String>,
    rule: Option<String>,
    until: Option<Timestamp>,
}

#[derive(Default)]
struct History {
    /// Of the period.
    start: Timestamp,
    /// By session, and under `None` the daemon's own.
    current: BTreeMap<Option<String>, Effective>,
    last_before: Option<Effective>,
    found: InForce,
}

impl History {
    fn take(&mut self, change: Change) {
        let Change { event, time, session, policy, state, rule, until, .. } = change;
        match (event.as_str(), policy) {
            ("rules" | "start", Some(policy)) => self.begin(session, policy, time),
            ("exit", _) => self.end(&session, time),
            // The new daemon records its own policy, if it has one.
            ("daemon", _) if state.as_deref() == Some("start") => self.end(&None, time),
            ("grant", _) => self.found.grants.extend(rule.zip(until)),
            ("freeze", _) => self.found.frozen = Some(time),
            ("thaw", _) => self.found.frozen = None,
            _ => {}
        }
    }

    fn begin(&mut self, session: Option<String>, policy: String, from: Timestamp) {
        if self.current.get(&session).is_some_and(|current| current.policy == policy) {
            return;
        }
        self.end(&session, from);
        let (daemon, sessions) = (session.is_none(), session.iter().cloned().collect());
        self.current.insert(session, Effective { policy, from, until: None, daemon, sessions, lines: None });
    }

    fn end(&mut self, session: &Option<String>, time: Timestamp) {
        let Some(current) = self.current.remove(session) else { return };
        let ended = Effective { until: Some(time), ..current };
        if time > self.start {
            self.add(ended);
        } else if session.is_some() {
            self.last_before = Some(ended);
        }
    }

    fn add(&mut self, new: Effective) {
        let Some(same) = self.found.policies.iter_mut().find(|known| known.policy == new.policy) else {
            return self.found.policies.push(new);
        };
        same.from = same.from.min(new.from);
        same.until = same.until.zip(new.until).map(|(one, other)| one.max(other));
        same.daemon |= new.daemon;
        same.sessions.extend(new.sessions);
    }

    fn finish(mut self) -> InForce {
        for current in std::mem::take(&mut self.current).into_values() {
            self.add(current);
        }
        if self.found.policies.is_empty() {
            self.found.policies.extend(self.last_before);
        }
        self.found.policies.sort_by_key(|effective| effective.from);
        self.found.grants.retain(|_, until| *until > self.start);
        self.found
    }
}

/// Looks through the whole log, as retention may have left only a later copy of a text.
fn add_lines(state_dir: &Path, agent: &str, policies: &mut [Effective]) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Part {
        policy: String,
        part: usize,
        parts: usize,
        lines: Vec<String>,
    }
    let filter = Filter { agent: Some(agent.into()), events: vec!["rules".into()], ..Filter::default() };
    // The parts of one text follow each other. A crash or a full disk can leave the first few alone.
    let (mut text, mut parts_read) = (Vec::new(), 0);
    for record in records(state_dir, &filter)?.filter(is_readable) {
        let Ok(Part { policy, part, parts, lines }) = serde_json::from_str(&record?.line) else { continue };
        if part == 1 {
            (text, parts_read) = (Vec::new(), 0);
        }
        text.extend(lines);
        parts_read += 1;
        if part == parts && parts_read == parts {
            if let Some(effective) = policies.iter_mut().find(|effective| effective.policy == policy) {
                effective.lines = Some(std::mem::take(&mut text));
            }
            if policies.iter().all(|effective| effective.lines.is_some()) {
                break;
            }
        }
    }
    Ok(())
}
