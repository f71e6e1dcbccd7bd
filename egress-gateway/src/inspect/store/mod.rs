//! What each agent was shown. An entry is on file before the agent gets the value, and synced soon after.

mod file;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use egress_content::scan::{Entry, Noter, Shown};
use egress_session::{Fault, Faults};
use egress_system::instance::Instance;
use parking_lot::Mutex;

use crate::successor::{News, Successor};
use file::{HashKey, ShownFile};

/// How many values are kept for one agent.
const CAPACITY: usize = 1_000_000;
/// A file is rewritten once this many entries have been appended, as most may have cancelled out.
const REWRITE_AFTER: usize = 2 * CAPACITY;

/// Every store that the daemon has opened, so that an agent's sandboxes and policies all share one.
pub struct Stores {
    instance: Instance,
    faults: Faults,
    open: Mutex<BTreeMap<String, Arc<Store>>>,
    successor: OnceLock<Arc<dyn Successor>>,
}

pub(super) struct Store {
    agent: String,
    /// Once there is one, it writes the file, and this store follows that.
    successor: OnceLock<Arc<dyn Successor>>,
    key: HashKey,
    shown: Shown,
    journal: Mutex<Journal>,
    /// Why every value counts as shown, if the file was lost.
    loss: Mutex<Option<String>>,
}

/// Notes the values of one response. Dropping it finishes it.
pub(crate) struct Notes {
    store: Arc<Store>,
    noter: Option<Noter>,
    is_fed: bool,
}

struct Journal {
    file: ShownFile,
    appended: usize,
    unsynced: bool,
    /// Memory knows values that the file does not.
    behind: bool,
}

impl Stores {
    pub(crate) fn new(instance: Instance, faults: Faults) -> Self {
        Self { instance, faults, open: Mutex::default(), successor: OnceLock::new() }
    }

    /// Syncs new entries to disk, and writes again any file that has been removed or cut since.
    pub fn sync(&self) {
        let open = self.open.lock().clone();
        for (agent, store) in open {
            let mut journal = store.journal.lock();
            if store.loss().is_none() && !journal.behind && journal.file.has_shrunk() {
                let path = &journal.file.path;
                let message = format!("{} was removed or cut short, and is written again", path.display());
                self.faults.report(Fault::of_agent(&agent, path, message));
                journal.behind = true;
            }
            // After a failure the agent is shown nothing more until a write works.
            let _ = store.write(&mut journal, &[]);
            let unsynced = journal.file.files().filter(|_| std::mem::take(&mut journal.unsynced));
            drop(journal);
            if unsynced.is_some_and(|files| files.iter().any(|file| file.sync_data().is_err())) {
                store.journal.lock().behind = true;
            }
        }
    }

    /// Leaves the files to the next daemon. From now on it is told each value before the agent gets that.
    pub fn hand_over(&self, successor: &Arc<dyn Successor>) {
        let open = self.open.lock();
        self.successor.get_or_init(|| successor.clone());
        for store in open.values() {
            let mut journal = store.journal.lock();
            // Even an empty store, as both daemons need its key.
            journal.behind |= store.loss().is_none() && !journal.file.path.exists();
            let _ = store.write(&mut journal, &[]);
            journal
                .file
                .files()
                .iter()
                .flat_map(|files| files.iter())
                .for_each(|file| drop(file.sync_data()));
            store.successor.get_or_init(|| successor.clone());
        }
    }

    /// Takes entries from a daemon that has handed over.
    pub fn take(&self, agent: &str, key: HashKey, entries: Vec<Entry>) -> io::Result<()> {
        let store = self.of(agent)?;
        match store.loss() {
            Some(_) => Ok(()),
            None if key != store.key => Err(io::Error::other("the store has been begun afresh")),
            None => store.change(|| {
                store.shown.replay(entries.as_flattened());
                Ok(entries)
            }),
        }
    }

    /// Empties an agent's store, whether it is whole or lost.
    pub fn forget(&self, agent: &str) -> io::Result<()> {
        let open = self.open.lock();
        let Some(store) = open.get(agent) else {
            return ShownFile::new(&self.instance.state_dir, agent).remove();
        };
        let mut journal = store.journal.lock();
        journal.file.remove()?;
        journal.behind = false;
        store.shown.clear();
        *store.loss.lock() = None;
        Ok(())
    }

    /// Why every value counts as shown to an agent whose store is open and lost.
    pub fn loss(&self, agent: &str) -> Option<String> {
        self.open.lock().get(agent)?.loss()
    }

    pub(super) fn of(&self, agent: &str) -> io::Result<Arc<Store>> {
        let mut open = self.open.lock();
        if let Some(store) = open.get(agent) {
            return Ok(store.clone());
        }
        Ok(open.entry(agent.into()).or_insert(Arc::new(self.load(agent)?)).clone())
    }

    fn load(&self, agent: &str) -> io::Result<Store> {
        let mut file = ShownFile::new(&self.instance.state_dir, agent);
        let (stored, loss) = match file.read() {
            Ok(stored) => (stored, None),
            Err(damage) => {
                let (path, cure) = (file.path.display(), self.instance.command(&format!("forget {agent}")));
                let loss = format!(
                    "every value of a `shown_by` class counts as shown to {agent}, because {path} {damage}; \
                     to start afresh, run: {cure}"
                );
                self.faults.report(Fault::of_agent(agent, &file.path, loss.clone()));
                (None, Some(loss))
            }
        };
        let (mut key, entries) = stored.clone().unwrap_or_default();
        if stored.is_none() {
            getrandom::fill(&mut key).map_err(io::Error::other)?;
        }
        let shown = Shown::new(key, CAPACITY);
        shown.replay(&entries);
        if loss.is_some() {
            shown.cover_all();
        }
        let journal = Journal { file, appended: 0, unsynced: false, behind: false };
        let successor = self.successor.clone();
        Ok(Store { agent: agent.into(), successor, key, shown, journal: journal.into(), loss: loss.into() })
    }
}

impl Store {
    pub(super) fn shown(&self) -> &Shown {
        &self.shown
    }

    /// For a scan, which must also know what the agent was shown through the next daemon.
    pub(super) fn all_shown(&self) -> &Shown {
        if self.successor.get().is_some() {
            tokio::task::block_in_place(|| match self.journal.lock().file.follow(&self.key) {
                Ok(entries) => self.shown.replay(&entries),
                Err(_) => self.shown.cover_all(),
            });
        }
        &self.shown
    }

    pub(super) fn loss(&self) -> Option<String> {
        self.loss.lock().clone()
    }

    /// Holds the lock over both the change and its writing: a second response with the same value
    /// makes no entry of its own, and must not overtake the first one's.
    fn change(&self, change: impl FnOnce() -> io::Result<Vec<Entry>>) -> io::Result<()> {
        let wait = || tokio::task::block_in_place(|| self.journal.lock());
        let mut journal = self.journal.try_lock().unwrap_or_else(wait);
        self.write(&mut journal, &change()?).map_err(|error| {
            io::Error::other(format!(
                "what it shows cannot be stored in {}: {error}",
                journal.file.path.display()
            ))
        })
    }

    fn write(&self, journal: &mut Journal, entries: &[Entry]) -> io::Result<()> {
        if entries.is_empty() && !journal.behind {
            return Ok(());
        }
        let (can_append, was_behind) = (journal.can_append(), std::mem::replace(&mut journal.behind, true));
        // Each of these can wait, so an async worker first hands its tasks to another thread.
        tokio::task::block_in_place(|| match self.successor.get() {
            Some(successor) => {
                let entries = if was_behind { self.shown.snapshot() } else { entries.into() };
                successor.tell(&News::Shown { agent: self.agent.clone(), key: self.key, entries })
            }
            None if can_append => journal.file.append(entries),
            None => journal.file.replace(&self.key, &self.shown.snapshot()).map(|()| journal.appended = 0),
        })?;
        journal.appended += entries.len();
        (journal.unsynced, journal.behind) = (true, false);
        Ok(())
    }
}

impl Journal {
    /// Whether the next write is an append, and not a rewrite of the whole file.
    fn can_append(&self) -> bool {
        !self.behind && self.appended < REWRITE_AFTER && self.file.is_open()
    }
}

impl Notes {
    pub(super) fn new(store: Arc<Store>, noter: Noter) -> Notes {
        Notes { store, noter: Some(noter), is_fed: false }
    }

    /// Whether feeding or finishing it now might wait, for another response or for the disk.
    pub(crate) fn would_wait(&self) -> bool {
        self.noter.is_some() && self.store.journal.try_lock().is_none_or(|journal| !journal.can_append())
    }

    /// Comes before the agent gets `chunk`. After an error it must get neither this one nor any more.
    pub(crate) fn feed(&mut self, chunk: &[u8]) -> io::Result<()> {
        let Some(noter) = &mut self.noter else { return Ok(()) };
        self.is_fed = true;
        self.store.change(|| noter.feed(chunk).map_err(io::Error::other))
    }

    /// The bytes that it holds to read the compressed files in the response.
    pub(crate) fn memory(&self) -> usize {
        self.noter.as_ref().map_or(0, Noter::memory)
    }

    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.noter.take().map_or(Ok(()), |noter| self.store.change(|| Ok(noter.finish())))
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        if self.is_fed {
            // Each value is already on file as held, which counts as shown.
            let _ = self.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;
    use std::path::Path;

    use egress_content::scan::{DataClass, Options, Part, Pattern, Scanner};

    use super::*;

    fn scanner() -> Scanner {
        Scanner::new([DataClass { name: "customer".into(), pattern: Pattern::Email, only_shown: true }])
            .unwrap()
    }

    fn stores(folder: &Path) -> Stores {
        Stores::new(Instance { state_dir: folder.into() }, Faults::default())
    }

    fn show(stores: &Stores, value: &str) {
        let store = stores.of("bot").unwrap();
        let noter = scanner().noter(store.shown(), &["customer"], None).unwrap();
        Notes::new(store, noter).feed(value.as_bytes()).unwrap();
    }

    fn is_refused(stores: &Stores, value: &str) -> bool {
        let store = stores.of("bot").unwrap();
        let options = Options { shown: Some(store.shown()), ..Options::default() };
        scanner().scan(Part::Message(value.as_bytes()), &options).is_some()
    }

    #[test]
    fn values_outlive_a_torn_write() {
        let folder = tempfile::tempdir().unwrap();
        for value in ["ana@customer.example", "bo@customer.example"] {
            show(&stores(folder.path()), value);
            let mut file = File::options().append(true).open(folder.path().join("shown/bot.bin")).unwrap();
            file.write_all(b"cut").unwrap();
        }
        let stores = stores(folder.path());
        assert!(is_refused(&stores, "ana@customer.example") && is_refused(&stores, "bo@customer.example"));
        assert!(!is_refused(&stores, "cy@customer.example"));
    }

    #[test]
    fn no_cut_and_no_changed_byte_reads_as_less_having_been_shown() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shown/bot.bin");
        show(&stores(folder.path()), "ana@customer.example bo@customer.example");
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&whole[..at], &changed] {
                fs::write(&path, damaged).unwrap();
                let stores = stores(folder.path());
                show(&stores, "di@customer.example");
                assert!(is_refused(&stores, "cy@stranger.example"), "at byte {at}");
                assert_eq!((stores.faults.take().len(), &fs::read(&path).unwrap()[..]), (1, damaged));
            }
        }
    }
}
