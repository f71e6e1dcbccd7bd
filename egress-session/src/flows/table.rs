//! The table of open flows, and the end of each.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use egress_audit::{Event, ModelUse};
use egress_policy::{Protocol, Reason};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::budget::Budget;
use crate::journal::{Entry, Journal, Opened};
use crate::scope::Scope;

/// Keeps the gateway's numbers apart from the kernel's.
const CARRIED: u64 = 1 << 63;

pub struct Flows {
    pub(crate) budget: Budget,
    scope: Arc<Scope>,
    journal: Arc<dyn Journal>,
    table: Mutex<Table>,
    carried: AtomicU64,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Arc<Live>>,
    per_address: HashMap<IpAddr, usize>,
    /// Direct flows that wait for [`Flows::journal_direct`].
    unjournaled: BTreeSet<u64>,
}

/// An open flow, and what has become of it so far.
pub(crate) struct Live {
    pub(crate) opened: Opened,
    pub(super) sent: AtomicU64,
    pub(super) received: AtomicU64,
    pub(super) ended: SetOnce<Reason>,
    pub(super) error: OnceLock<String>,
    /// Of the response, if it is an inspected request.
    pub(super) status: OnceLock<u16>,
    /// The last model that it called, and the tokens of all its calls.
    pub(super) used: Mutex<Option<Box<ModelUse>>>,
}

impl Live {
    pub(super) fn new(opened: Opened) -> Arc<Live> {
        let (sent, received) = opened.handed_over.unwrap_or_default();
        let (ended, error, status, used) = Default::default();
        Arc::new(Live { opened, sent: sent.into(), received: received.into(), ended, error, status, used })
    }
}

impl Flows {
    pub(crate) fn new(budget: Budget, journal: Arc<dyn Journal>) -> Self {
        Self {
            scope: budget.scope.clone(),
            budget,
            journal,
            table: Mutex::default(),
            carried: AtomicU64::new(0),
        }
    }

    pub fn count(&self) -> usize {
        self.table.lock().open.len()
    }

    pub fn is_sending_directly(&self) -> bool {
        let is_sending = |live: &Arc<Live>| live.opened.direct.is_some() && !live.ended.initialized();
        self.scope.owns_slot() && self.table.lock().open.values().any(is_sending)
    }

    pub fn end_all(&self, reason: Reason) {
        self.all().iter().for_each(|live| self.end(live, reason));
    }

    /// Records the end of a flow that the kernel carried.
    pub fn close_direct(&self, key: u64, bytes: u64) {
        self.close(key, Some(bytes));
    }

    /// Call it after a batch of the kernel's events. A flow that began and ended within the batch needs no entry.
    pub fn journal_direct(&self) {
        let Table { open, unjournaled, .. } = &mut *self.table.lock();
        for live in std::mem::take(unjournaled).iter().filter_map(|key| open.get(key)) {
            self.journal.append(&Entry::Open(live.opened.clone()));
        }
    }

    /// Those that the gateway carries end with the daemon.
    pub fn close_carried(&self) {
        self.close_where(|live| {
            live.opened.direct.is_none() && live.ended.set(Reason::DaemonUnavailable).is_ok()
        });
    }

    pub fn close_all(&self) {
        self.close_where(|_| true);
    }

    pub(crate) fn all(&self) -> Vec<Arc<Live>> {
        self.table.lock().open.values().cloned().collect()
    }

    pub(crate) fn contains(&self, key: u64) -> bool {
        self.table.lock().open.contains_key(&key)
    }

    pub(crate) fn uses(&self, ip: IpAddr) -> bool {
        self.table.lock().per_address.contains_key(&ip)
    }

    /// Each flow's destination, with the bytes that it has sent.
    pub(crate) fn sent(&self) -> Vec<(String, u64)> {
        self.all().iter().map(|live| (live.opened.destination(), live.sent.load(Relaxed))).collect()
    }

    pub(crate) fn next_carried_key(&self) -> u64 {
        CARRIED | (self.carried.fetch_add(1, Relaxed) + 1)
    }

    pub(crate) fn insert(&self, opened: Opened) -> Arc<Live> {
        let live = self.list(opened);
        if live.opened.direct.is_some() {
            self.table.lock().unjournaled.insert(live.opened.key);
        } else if live.opened.seq.is_some() {
            self.journal.append(&Entry::Open(live.opened.clone()));
        }
        live
    }

    /// Takes over a flow of the last daemon's. One that it carried, and did not hand over, ended with it.
    pub(crate) fn adopt(&self, opened: Opened) {
        let live = self.list(opened);
        if live.opened.direct.is_none() {
            let _ = live.ended.set(Reason::DaemonUnavailable);
            self.close(live.opened.key, live.opened.handed_over.map(|(sent, _)| sent));
        }
    }

    /// Lists a flow that the last daemon has handed over, and that the journal has already.
    pub(crate) fn resume(&self, opened: Opened) -> Arc<Live> {
        self.carried.fetch_max(opened.key & !CARRIED, Relaxed);
        self.list(opened)
    }

    /// Takes a flow out of the table with no `close` record, which is now the next daemon's to write.
    pub(super) fn hand_over(&self, key: u64) -> Option<Opened> {
        let live = self.unlist(key)?;
        let handed_over = Some((live.sent.load(Relaxed), live.received.load(Relaxed)));
        let opened = Opened { handed_over, ..live.opened.clone() };
        self.journal.append(&Entry::Open(opened.clone()));
        Some(opened)
    }

    /// The next daemon finds these in the journal.
    pub(crate) fn forget_direct(&self) {
        self.journal_direct();
        let direct = self.all().into_iter().filter(|live| live.opened.direct.is_some());
        direct.for_each(|live| drop(self.unlist(live.opened.key)));
    }

    /// Replaces the journal with `claims` and the flows that are open.
    pub(crate) fn rewrite_journal(&self, claims: impl Iterator<Item = Entry>) {
        let mut table = self.table.lock();
        table.unjournaled.clear();
        let recorded = table.open.values().filter(|live| live.opened.seq.is_some());
        self.journal.rewrite(&mut claims.chain(recorded.map(|live| Entry::Open(live.opened.clone()))));
    }

    pub(crate) fn end(&self, live: &Live, reason: Reason) {
        let _ = live.ended.set(reason);
        // The wall drops its packets already. This gives its sender an error in place of a hang.
        if let (Some((local, peer)), Protocol::Tcp) = (live.opened.direct, live.opened.protocol) {
            self.scope.wall.abort(local, peer);
        }
    }

    fn list(&self, opened: Opened) -> Arc<Live> {
        let live = Live::new(opened);
        let mut table = self.table.lock();
        *table.per_address.entry(live.opened.ip).or_default() += 1;
        table.open.insert(live.opened.key, live.clone());
        live
    }

    fn close_where(&self, chosen: impl Fn(&Live) -> bool) {
        for live in self.all().into_iter().filter(|live| chosen(live)) {
            self.close(live.opened.key, live.opened.direct.is_none().then(|| live.sent.load(Relaxed)));
            let _ = live.ended.set(Reason::Revoked);
        }
    }

    fn unlist(&self, key: u64) -> Option<Arc<Live>> {
        let mut table = self.table.lock();
        let live = table.open.remove(&key)?;
        let ip = live.opened.ip;
        if table.per_address.get_mut(&ip).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            table.per_address.remove(&ip);
        }
        Some(live)
    }

    pub(super) fn close(&self, key: u64, bytes: Option<u64>) {
        let Some(live) = self.unlist(key) else { return };
        let opened = &live.opened;
        let destination = opened.destination();
        self.budget.account.ledger.lock().visit(&destination, bytes.unwrap_or(0), 0);
        if opened.seq.is_some() {
            self.record_close(&live, bytes);
            if !self.table.lock().unjournaled.remove(&key) {
                self.journal.append(&Entry::Close(key));
            }
        }
    }

    pub(super) fn record_close(&self, live: &Live, bytes: Option<u64>) {
        let opened = &live.opened;
        let Some(flow) = opened.seq else { return };
        self.budget.account.logged.fetch_add(1, Relaxed);
        self.scope.services.record.write_or_keep(Event::Close {
            agent: self.scope.identity.agent.clone(),
            session: self.scope.identity.id.clone(),
            flow,
            host: opened.host.is_some().then(|| opened.destination()),
            ip: opened.unix.is_none().then_some(opened.ip),
            port: opened.unix.is_none().then_some(opened.port),
            bytes,
            bytes_in: bytes.filter(|_| opened.direct.is_none()).map(|_| live.received.load(Relaxed)),
            duration_ms: bytes.map(|_| {
                Duration::from_nanos(self.scope.services.clock.boot_time().saturating_sub(opened.began))
                    .as_millis() as u64
            }),
            status: live.status.get().copied(),
            used: live.used.lock().take().map(|used| *used),
            reason: live.ended.get().copied(),
            error: live.error.get().cloned(),
        });
    }
}
