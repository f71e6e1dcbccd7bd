//! The daemon's hold on the audit log, and what it does while the log cannot be written.

mod reserve;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use egress_audit::{Actor, Checkpoint, Damage, Error, Event, Log, Options, Subject, Unsynced};
use egress_policy::{Agent, AuditSettings};
use parking_lot::Mutex;

use reserve::{Reserve, is_no_room};

/// Records of what has happened already, which wait in memory for room on the disk.
const MAX_WAITING: usize = 10_000;
/// A daemon that is exiting or was killed lets go of the instance a moment before it lets go of the log.
const HANDOVER: Duration = Duration::from_secs(2);

pub(crate) struct Recorder(Mutex<State>);

struct State {
    log: Log,
    reserve: Reserve,
    waiting: VecDeque<Event>,
    lost: u64,
    unsynced: Vec<Unsynced>,
    fault: Option<String>,
    closed: bool,
}

impl Recorder {
    pub(crate) fn open(state_dir: &Path) -> Result<Self> {
        let (began, mut reserve) = (Instant::now(), Reserve::new(state_dir));
        let log = loop {
            match Log::open(state_dir, Options::default(), SystemTime::now()) {
                Err(Error::Locked(_)) if began.elapsed() < HANDOVER => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                // A log that has lost its end, or its key, needs a new file.
                Err(Error::Io { cause, .. }) if is_no_room(&cause) && !reserve.is_lent_to_this_thread() => {
                    reserve.lend()
                }
                opened => break opened?,
            }
        };
        reserve.take_back();
        Ok(Self(Mutex::new(State {
            log,
            reserve,
            waiting: VecDeque::new(),
            lost: 0,
            unsynced: Vec::new(),
            fault: None,
            closed: false,
        })))
    }

    pub(crate) fn configure(&self, settings: AuditSettings) {
        self.0.lock().log.set_options(settings.into());
    }

    /// Records something that is about to happen, and must not if this fails. Returns its `seq`.
    pub(crate) fn write(&self, event: &Event) -> io::Result<u64> {
        self.0.lock().write(event)
    }

    /// Records something that has happened, now or as soon as there is room.
    pub(crate) fn write_or_keep(&self, event: Event) {
        let mut state = self.0.lock();
        if state.write(&event).is_ok() {
        } else if state.waiting.len() < MAX_WAITING {
            state.waiting.push_back(event);
        } else {
            state.lost += 1;
        }
    }

    /// Records the effective policy of `subject`, unless that is on record or there is no room for it now.
    pub(crate) fn write_rules(&self, subject: Subject, agent: &Agent) {
        let describe = || agent.describe();
        let _ =
            self.0.lock().attempt(|log| log.append_rules(subject, agent.hash(), describe, SystemTime::now()));
    }

    /// What the log has found wrong with its own files since the last call.
    pub(crate) fn take_damage(&self) -> Vec<Damage> {
        self.0.lock().log.take_damage()
    }

    /// Lets `act` write in the room that is reserved on the disk, and seals what it has recorded. Its records go
    /// ahead of those that are waiting. The recorder is not locked meanwhile, and other threads get none of the room.
    pub(crate) fn with_reserve<T>(&self, act: impl FnOnce() -> T) -> T {
        self.0.lock().reserve.lend();
        let result = act();
        let mut state = self.0.lock();
        state.seal();
        state.reserve.take_back();
        result
    }

    /// Signs all that is written.
    pub(crate) fn seal(&self) {
        self.0.lock().seal();
    }

    /// Waits until every seal so far is on the disk. Writers do not wait with it.
    pub(crate) fn sync(&self) -> io::Result<()> {
        let seals = std::mem::take(&mut self.0.lock().unsynced);
        seals.into_iter().try_for_each(Unsynced::sync)
    }

    /// Why the last write failed, until [`Recorder::recover`] finds that writing works again.
    pub(crate) fn fault(&self) -> Option<String> {
        self.0.lock().fault.clone()
    }

    pub(crate) fn recover(&self) {
        let mut state = self.0.lock();
        if state.closed || state.fault.take().is_none() {
            return;
        }
        state.seal();
        if state.fault.is_none()
            && let lost @ 1.. = std::mem::take(&mut state.lost)
        {
            tracing::error!("{lost} denials and totals were lost while the audit log could not be written");
        }
    }

    pub(crate) fn maintain(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        // Someone who cleans up the disk may have removed it.
        state.reserve.refill();
        if state.closed { Ok(()) } else { state.log.maintain(SystemTime::now()) }
    }

    pub(crate) fn checkpoint(&self) -> Option<Checkpoint> {
        self.0.lock().log.checkpoint()
    }

    pub(crate) fn rotate_key(&self, by: &Actor) -> io::Result<String> {
        self.0.lock().attempt(|log| log.rotate_key(by, SystemTime::now()))
    }

    /// Writes the last seal. Whatever is attempted afterwards is refused.
    pub(crate) fn close(&self) -> Option<Checkpoint> {
        let mut state = self.0.lock();
        state.seal();
        state.closed = true;
        drop(state);
        self.sync().ok().and_then(|()| self.checkpoint())
    }
}

impl State {
    fn seal(&mut self) {
        if self.closed {
            return;
        }
        // Even while other records must wait: sealing is also what lets go of a log file that was removed for room.
        let caught_up = self.catch_up();
        let seal = self.log.seal(SystemTime::now());
        if let Some(error) = seal.as_ref().err().or(caught_up.as_ref().err()) {
            self.fault = Some(error.to_string());
        }
        self.unsynced.extend(seal.ok().flatten());
    }

    fn write(&mut self, event: &Event) -> io::Result<u64> {
        self.attempt(|log| log.append(event, SystemTime::now()))
    }

    /// Acts on the log once all that is waiting is in it, so that records stay in order.
    fn attempt<T>(&mut self, act: impl FnOnce(&mut Log) -> io::Result<T>) -> io::Result<T> {
        if self.closed {
            return Err(io::Error::other("the daemon is stopping"));
        }
        let result = self.catch_up().and_then(|()| act(&mut self.log));
        result.inspect_err(|error| self.fault = Some(error.to_string()))
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if self.reserve.is_lent_to_this_thread() {
            return self.write_waiting_freezes();
        }
        self.reserve.check_spare_room()?;
        while let Some(event) = self.waiting.front() {
            self.log.append(event, SystemTime::now())?;
            self.waiting.pop_front();
        }
        Ok(())
    }

    /// No record overtakes a freeze, or the log could show it after the thaw that ended it.
    fn write_waiting_freezes(&mut self) -> io::Result<()> {
        while let Some(index) = self.waiting.iter().position(|event| matches!(event, Event::Freeze { .. })) {
            self.log.append(&self.waiting[index], SystemTime::now())?;
            self.waiting.remove(index);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_is_leaving_is_waited_for_and_one_that_stays_is_named() {
        let state = tempfile::tempdir().unwrap();
        let leaving = Recorder::open(state.path()).unwrap();
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            drop(leaving);
        });
        let _staying = Recorder::open(state.path()).unwrap();
        let refusal = Recorder::open(state.path()).err().unwrap();
        assert!(refusal.to_string().contains("another daemon"), "{refusal}");
    }

    #[test]
    fn the_reserve_is_given_up_only_meanwhile_and_what_is_recorded_in_it_is_sealed() {
        use std::os::unix::fs::MetadataExt;

        let state = tempfile::tempdir().unwrap();
        let held = || std::fs::metadata(state.path().join("reserve")).map_or(0, |file| file.blocks() * 512);
        let recorder = Recorder::open(state.path()).unwrap();
        assert!(held() >= 2 << 20);
        let thaw = Event::Thaw { agent: "bot".into(), by: None, why: None };
        let (seq, held_meanwhile) = recorder.with_reserve(|| (recorder.write(&thaw).unwrap(), held()));
        assert!(held_meanwhile == 0 && held() >= 2 << 20);
        assert_eq!(recorder.checkpoint().unwrap().seq, seq + 1);
    }
}
