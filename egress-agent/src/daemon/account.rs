//! One agent name's usage and state, over all its sandboxes: the kernel's meter, and the ledger that is saved.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use egress_common::Meter;
use egress_policy::{MinuteWindow, OnExceed, Usage};
use egress_proto::RecentDenial;
use egress_system::files::{make_folder, remove_file, replace_file_durably};
use egress_system::instance::Instance;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::ledger::{DAY, Ledger};
use super::recovery::{self, Recovered};
use super::{Daemon, now};
use crate::fault::Fault;

/// Outlasts the per-minute window, which would otherwise start afresh with each short sandbox.
const KEEP_IDLE: Duration = Duration::from_secs(120);

pub(super) struct Account {
    pub(super) name: String,
    /// Which of the kernel's meters is this agent's.
    pub(super) index: usize,
    /// Calls and bytes are counted here, by the kernel and the gateway alike.
    pub(super) meter: &'static Meter,
    /// Records that the agent has caused today.
    pub(super) logged: AtomicU64,
    pub(super) ledger: Mutex<Ledger>,
    /// The denials of the last sandbox that had any and has ended.
    pub(super) past_denials: Mutex<Vec<RecentDenial>>,
    /// What the usage file holds. `None` until this daemon has written it, unless it was found whole.
    saved: Mutex<Option<Ledger>>,
    save_fails: AtomicBool,
    /// The per-minute window, and the peak of `calls_ever`: a refund lowers that counter, which the window
    /// would take for a reset.
    minute: Mutex<(MinuteWindow, u64)>,
    last_used: Mutex<Instant>,
}

impl Daemon {
    pub(super) fn account(&self, name: &str) -> Result<Arc<Account>> {
        self.account_at(name, None)
    }

    /// With `adopted`, that meter has gone on counting since the last daemon, and is ahead of the file.
    pub(super) fn account_at(&self, name: &str, adopted: Option<usize>) -> Result<Arc<Account>> {
        let mut accounts = self.accounts.lock();
        if let Some(account) = accounts.get(name) {
            return Ok(account.clone());
        }
        let taken: BTreeSet<usize> = accounts.values().map(|account| account.index).collect();
        let free = || (0..self.kernel.meters.len()).find(|index| !taken.contains(index));
        let index = adopted.or_else(free).context("too many agents are active at once")?;
        let meter = self.kernel.meters.get(index).context("no such meter")?;
        let (file, cut) = (self.instance.usage_file(name), adopted.is_some() && meter.cut.load(SeqCst) != 0);
        let Recovered { ledger, damage, unrecorded } = recovery::open(&self.instance, name, cut, now())
            .with_context(|| format!("reading {}", file.display()))?;
        if adopted.is_none() {
            meter.calls.store(ledger.calls, SeqCst);
            meter.bytes.store(ledger.bytes, SeqCst);
        }
        meter.cut.store(ledger.stop.is_some().into(), SeqCst);
        let is_whole = damage.is_none() && file.exists();
        let is_marked = ledger.stop.is_some() == self.instance.stop_mark(name).exists();
        let account = Arc::new(Account {
            name: name.into(),
            index,
            meter,
            logged: AtomicU64::new(0),
            saved: (is_whole && is_marked).then(|| ledger.clone()).into(),
            save_fails: AtomicBool::new(false),
            ledger: ledger.clone().into(),
            past_denials: Default::default(),
            minute: Default::default(),
            last_used: Instant::now().into(),
        });
        accounts.insert(name.into(), account.clone());
        drop(accounts);

        if let Some(damage) = damage {
            let state = ledger.stop.as_ref().map(|stop| format!("; {}", self.explain_stop(name, stop)));
            let message = format!("{damage}, and is rebuilt from the audit log{}", state.unwrap_or_default());
            self.report(Fault::of_agent(name, file, message));
            if unrecorded {
                self.announce_stop(&account, OnExceed::Freeze, None, None, Some(damage));
            }
        }
        // At once, so that after a crash a missing file can only mean damage.
        if !is_whole {
            let _ = self.save_account(&account);
        }
        Ok(account)
    }

    /// Reports the first failure of a run of them. Each tick tries again.
    pub(super) fn save_account(&self, account: &Account) -> Result<()> {
        let saved = account.save(&self.instance);
        let failed_before = account.save_fails.swap(saved.is_err(), SeqCst);
        if let (Err(error), false) = (&saved, failed_before) {
            let message = format!(
                "the usage and state of {} hold but are not saved, and the daemon keeps trying: {error:#}",
                account.name
            );
            self.faults.report(Fault::of_agent(
                &account.name,
                self.instance.usage_file(&account.name),
                message,
            ));
        }
        saved
    }

    /// Also writes again a file that has been removed, and frees the meters of agents that have long been idle.
    pub(super) fn save_accounts(&self) {
        let accounts: Vec<_> = self.accounts.lock().values().cloned().collect();
        for account in accounts {
            let file = self.instance.usage_file(&account.name);
            if account.saved.lock().take_if(|_| !file.metadata().is_ok_and(|file| file.len() > 0)).is_some() {
                let message = format!("{} was removed or emptied, and is written again", file.display());
                self.faults.report(Fault::of_agent(&account.name, file, message));
            }
            let _ = self.save_account(&account);
        }
        self.accounts.lock().retain(|_, account| {
            let mut last_used = account.last_used.lock();
            if Arc::strong_count(account) > 1 || account.save_fails.load(SeqCst) {
                *last_used = Instant::now();
            }
            last_used.elapsed() < KEEP_IDLE
        });
    }
}

impl Account {
    pub(super) fn usage(&self) -> Usage {
        let hosts = self.ledger.lock().host_count();
        Usage { calls: self.meter.calls.load(Relaxed), bytes: self.meter.bytes.load(Relaxed), hosts }
    }

    /// Counts a host as used, unless it is new and `limit` others have been.
    pub(super) fn visit(&self, host: &str, bytes: u64, limit: u64) -> bool {
        self.ledger.lock().visit(host, bytes, limit)
    }

    /// How high the count of calls may go for now, and in how many seconds that rises.
    pub(super) fn call_ceiling(&self, per_minute: u64) -> (u64, u64) {
        let (window, highest) = &mut *self.minute.lock();
        // A refused call is counted and taken back, and the window takes a fall for a reset.
        *highest = self.meter.calls_ever.load(SeqCst).max(*highest);
        (window.ceiling(now(), *highest, per_minute), window.retry_after(now()))
    }

    /// Starts a fresh allowance if the day has changed, and says whether it has.
    pub(super) fn turn_day(&self) -> bool {
        let today = now() / DAY;
        let mut ledger = self.ledger.lock();
        let turned = ledger.day < today;
        // A clock that steps back over midnight does not bring that midnight twice.
        if ledger.day != today + 1 {
            ledger.day = today;
        }
        drop(ledger);
        if turned {
            self.start_afresh();
        }
        turned
    }

    /// Dates each grant that has ended so far back that no step of the clock reopens it. Says whether any had.
    pub(super) fn retire_grants(&self) -> bool {
        let (mut ledger, time) = (self.ledger.lock(), Timestamp::now());
        let ended = ledger
            .grants
            .iter_mut()
            .filter(|grant| grant.until <= time && grant.until != Timestamp::UNIX_EPOCH);
        ended.map(|grant| grant.until = Timestamp::UNIX_EPOCH).count() > 0
    }

    pub(super) fn start_afresh(&self) {
        let mut ledger = self.ledger.lock();
        ledger.start_afresh();
        [&self.meter.calls, &self.meter.bytes, &self.logged].iter().for_each(|count| count.store(0, SeqCst));
    }

    fn save(&self, instance: &Instance) -> Result<()> {
        let mut saved = self.saved.lock();
        let mut ledger = self.ledger.lock();
        (ledger.calls, ledger.bytes) = (self.meter.calls.load(Relaxed), self.meter.bytes.load(Relaxed));
        if saved.as_ref() == Some(&ledger) {
            return Ok(());
        }
        let copy = ledger.clone();
        drop(ledger);
        // Each is tried whatever becomes of the other, since either is enough to keep an agent stopped.
        let marked = mark(&instance.stop_mark(&self.name), copy.stop.is_some());
        if !instance.usage().exists() {
            make_folder(&instance.usage(), 0o700)?;
        }
        replace_file_durably(&instance.usage_file(&self.name), &serde_json::to_vec(&copy)?).and(marked)?;
        *saved = Some(copy);
        Ok(())
    }
}

/// Makes or removes an empty file, which needs no block on a full disk.
fn mark(path: &std::path::Path, stopped: bool) -> Result<()> {
    let change = || {
        let Some(folder) = path.parent().filter(|_| path.exists() != stopped) else { return Ok(()) };
        if stopped {
            make_folder(folder, 0o700)?;
            File::create(path)?;
        } else {
            remove_file(path)?;
        }
        File::open(folder)?.sync_all()
    };
    change().with_context(|| format!("writing {}", path.display()))
}
