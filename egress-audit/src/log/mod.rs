//! The one writer: events go in; chained lines, seals and new files come out.

mod active;
mod gap;
mod last_seal;
mod open;
mod options;
mod own;
mod recover;
mod retention;
mod rules;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use self::active::{Active, Written};
use self::gap::{Break, Gap};
pub use self::last_seal::Synced;
use self::last_seal::{LastSeal, Sealed};
use self::open::Opened;
pub use self::options::Options;
use self::own::{Own, begin_file};
use self::recover::{Repair, Tail};
pub use self::rules::Subject;
use self::rules::{LINES_PER_RECORD, Part, Position, RulesRecord, Stated};
use crate::index::Summary;
use crate::keys::Signer;
use crate::line::{self, Time};
use crate::{Actor, Body, Checkpoint, Damage, Error, Event, PublicKey, files};

/// How often one record is tried, while something else keeps truncating the log.
const WRITE_ATTEMPTS: usize = 3;

/// The open log of one instance.
pub struct Log {
    dir: PathBuf,
    keys_dir: PathBuf,
    options: Options,
    signer: Signer,
    active: Active,
    checkpoint: Option<Checkpoint>,
    /// What opening found, until there is room to put it on record.
    repair: Option<Repair>,
    /// What the last rotation left to make durable, in order.
    unsynced: Vec<Arc<File>>,
    /// Whether the key in use is still stored under its staging name.
    key_staged: bool,
    last_seal: Arc<LastSeal>,
    /// Whether the active file has lost its name, and could not yet be written again.
    nameless: bool,
    damage: Vec<Damage>,
    /// Retention leaves this record, and all after it.
    keep_from: u64,
    /// Whether that has kept a file which retention would have removed.
    is_held_back: bool,
    stated: Stated,
    line: Vec<u8>,
    /// The time of the last record.
    latest: Time,
    lock: File,
}

/// A seal that survives the daemon, but not yet a power cut.
#[must_use = "the seal is not durable until `sync` returns"]
pub struct Unsynced {
    files: Vec<Arc<File>>,
    sealed: Sealed,
    last_seal: Arc<LastSeal>,
}

impl Unsynced {
    /// Waits for the disk. Call it without holding the log's lock.
    pub fn sync(self) -> io::Result<()> {
        self.files.iter().try_for_each(|file| file.sync_data())?;
        // The earlier seal that it then keeps is as true, and a full disk must not stop retention.
        let _ = self.last_seal.write(self.sealed);
        Ok(())
    }
}

impl Log {
    /// Opens the log under `state_dir`, or begins one. What a crash left is mended on the record, and
    /// [`Log::take_damage`] tells of whatever else was wrong.
    pub fn open(state_dir: &Path, options: Options, now: SystemTime) -> Result<Log, Error> {
        let (dir, keys_dir) = (state_dir.join(files::FOLDER), state_dir.join("keys"));
        for (path, mode) in [(state_dir, 0o755), (&dir, 0o750), (&keys_dir, 0o700)] {
            DirBuilder::new().recursive(true).mode(mode).create(path).map_err(Error::at("make", path))?;
        }
        // Under keys/, where a mere reader of the log cannot hold it against the daemon.
        let lock_path = keys_dir.join("audit.lock");
        let lock = File::create(&lock_path).map_err(Error::at("open", &lock_path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(dir.clone()),
            TryLockError::Error(cause) => Error::at("lock", &lock_path)(cause),
        })?;

        let last_seal = Arc::new(LastSeal::new(&keys_dir));
        let Opened { signer, active, checkpoint, repair, damage } =
            open::open(&dir, &keys_dir, &last_seal, now.into())?;
        let mut log = Log {
            dir,
            keys_dir,
            options,
            signer,
            latest: checkpoint.as_ref().and_then(|seal| seal.time.parse().ok()).map_or(active.begun, Time),
            active,
            checkpoint,
            repair,
            unsynced: Vec::new(),
            key_staged: false,
            last_seal,
            nameless: false,
            damage,
            keep_from: u64::MAX,
            is_held_back: false,
            stated: Stated::default(),
            line: Vec::new(),
            lock,
        };
        // A full disk must not keep the daemon down. The repair stays owed, and appends fail until it fits.
        let _ = log.mend(now.into());
        Ok(log)
    }

    /// Writes one record and returns its `seq`. After an error the log is as it was, and can be used again.
    pub fn append(&mut self, event: &Event, now: SystemTime) -> io::Result<u64> {
        self.append_body(&Body::of(event)?, now, now)
    }

    /// Like [`Log::append`], for something that `happened` a moment ago. Its time is kept between that of the last
    /// record and `now`, so that it cannot be dated into the past.
    pub fn append_body(&mut self, body: &Body, happened: SystemTime, now: SystemTime) -> io::Result<u64> {
        self.prepare_append(now.into())?;
        let time = Time(Time::from(happened).0.max(self.latest.0).min(Time::from(now).0));
        self.write_body(body, time)?;
        if let Some(session) = &body.exit_of {
            self.stated.remove_session(session);
        }
        Ok(self.active.head.seq)
    }

    /// Records that the effective policy with this hash now holds for `subject`, unless that is on record.
    /// Returns false, with nothing recorded, if the log lacks the policy's text and there is no `text`.
    ///
    /// Call it again for all that is in force when [`Log::rules_epoch`] changes.
    pub fn append_rules(
        &mut self,
        subject: Subject,
        policy: &str,
        text: Option<&[String]>,
        now: SystemTime,
    ) -> io::Result<bool> {
        if self.stated.is_current(subject, policy) {
            return Ok(true);
        }
        let time = Time::from(now);
        self.prepare_append(time)?;
        let file = files::first_seq(&self.active.path).unwrap_or_default();
        let epoch = self.stated.epoch;
        let is_held = |held: Position| held.file == file || !self.options.removes_files();
        if rules::locate(&self.dir, policy).is_some_and(is_held) {
            self.write_rules(&RulesRecord { subject, policy, text: None }, time)?;
        } else {
            // All in one file, so that retention removes all of the text or none.
            let Some(lines) = text else { return Ok(false) };
            let parts = lines.len().div_ceil(LINES_PER_RECORD);
            let mut offset = 0;
            for (lines, part) in lines.chunks(LINES_PER_RECORD).zip(1..) {
                offset = self.active.len;
                self.write_rules(
                    &RulesRecord { subject, policy, text: Some(Part { part, parts, lines }) },
                    time,
                )?;
            }
            if self.stated.epoch == epoch {
                // If this fails, the text is only written once more.
                let _ = rules::remember(&self.dir, policy, Position { file, offset });
            }
        }
        // A gap that opened meanwhile may have taken the text. The new epoch then has it stated again.
        if self.stated.epoch == epoch {
            self.stated.insert(subject, policy);
        }
        Ok(true)
    }

    /// Changes when the rules in force have to be stated anew, as they do in each file under retention.
    pub fn rules_epoch(&self) -> u64 {
        self.stated.epoch
    }

    /// The `seq` of the last record.
    pub fn last_seq(&self) -> u64 {
        self.active.head.seq
    }

    pub fn synced(&self) -> Synced {
        self.last_seal.synced.clone()
    }

    /// The id of the key that began the log, which tells one log from another.
    pub fn id(&self) -> String {
        PublicKey::from_hex(&self.signer.root).map(|key| key.id()).unwrap_or_default()
    }

    /// Makes retention leave the record `seq` and all after it, whatever the options say.
    pub fn keep_from(&mut self, seq: u64) {
        self.keep_from = seq;
    }

    /// Whether [`Log::keep_from`] kept a file when retention last ran.
    pub fn is_held_back(&self) -> bool {
        self.is_held_back
    }

    pub fn is_in_first_file(&self) -> bool {
        files::first_seq(&self.active.path) == Some(1)
    }

    /// Begins a file and returns its first `seq`. The records from there on verify without those before.
    pub fn begin_file(&mut self, now: SystemTime) -> io::Result<u64> {
        self.rotate(now.into())?;
        Ok(self.active.head.seq)
    }

    /// What has been found missing or damaged since the last call.
    pub fn take_damage(&mut self) -> Vec<Damage> {
        std::mem::take(&mut self.damage)
    }

    /// Signs the chain's head, unless the last record is already a seal that has been handed out to sync.
    /// This is also when the log notices that its file was removed or renamed.
    pub fn seal(&mut self, now: SystemTime) -> io::Result<Option<Unsynced>> {
        self.nameless = self.active.has_lost_its_name()?;
        self.mend(now.into())?;
        if !self.write_seal(now.into())? && self.unsynced.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.take_unsynced()))
    }

    /// The last seal. Publish it only once it is synced, or a power cut will look like truncation.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint.clone()
    }

    pub fn key_chain(&self) -> crate::KeyChain {
        crate::KeyChain { first: self.signer.root.clone(), succession: self.signer.succession.clone() }
    }

    /// Takes effect at the next `append` or `maintain`.
    pub fn set_options(&mut self, options: Options) {
        if std::mem::replace(&mut self.options, options).removes_files() != options.removes_files() {
            self.stated.clear();
        }
    }

    /// Replaces the signing key with one that it endorses, and returns the new key's id.
    pub fn rotate_key(&mut self, by: &Actor, now: SystemTime) -> io::Result<String> {
        let time = Time::from(now);
        self.mend(time)?;
        self.commit_key()?;
        // The order is forced: the new key is durable before the log names it, and the log is durable
        // before the old key is destroyed. A crash at any point leaves the key that the log asks for.
        let (next, endorsement) = self.signer.successor()?;
        next.stage(&self.keys_dir)?;
        self.write_own(&Own::Key { new_key: &next.id, endorsement: &endorsement, by }, time)?;
        (self.signer, self.key_staged) = (next, true);
        self.commit_key()?;
        self.write_seal(time)?;
        self.take_unsynced().sync()?;
        Ok(self.signer.id.clone())
    }

    /// Applies retention. Call it now and then, so that a quiet log ages too.
    pub fn maintain(&mut self, now: SystemTime) -> io::Result<()> {
        let time = Time::from(now);
        self.mend(time)?;
        // Removal comes first: it may be what makes room for a new file.
        self.retain(time)?;
        if self.rotation_due(time) {
            self.rotate(time)?;
            self.retain(time)?;
        }
        Ok(())
    }

    fn prepare_append(&mut self, time: Time) -> io::Result<()> {
        self.mend(time)?;
        if self.rotation_due(time) {
            self.rotate(time)?;
            // Failing to remove old files is no ground to refuse traffic; `maintain` reports it.
            let _ = self.retain(time);
        }
        Ok(())
    }

    /// Puts right what a crash, or another program, has done to the active file. No record may be written before.
    fn mend(&mut self, time: Time) -> io::Result<()> {
        if self.active.is_truncated()? {
            self.go_on_after_gap(time)?;
        } else if self.nameless {
            self.restore_file(time)?;
        }
        if let Some(repair) = self.repair.clone() {
            self.write_own(&Own::Repair(&repair), time)?;
            self.repair = None;
            self.write_seal(time)?;
        }
        Ok(())
    }

    fn restore_file(&mut self, time: Time) -> io::Result<()> {
        self.restore_folder()?;
        match self.active.write_again() {
            // Whoever removes the log to free a full disk gets the room, and the loss is on record.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
            {
                self.active.abandon()?;
                return self.go_on_after_gap(time);
            }
            written => written?,
        }
        self.nameless = false;
        let finding = "was removed, renamed or replaced while in use, and all its records are written again; \
            keep logrotate and clean-ups away from this folder, and set `keep_days` or `keep_size` under `audit`";
        self.damage.push(Damage::new(&self.active.path, finding));
        self.unsynced.push(Arc::new(File::open(&self.dir)?));
        Ok(())
    }

    /// Leaves a file whose records cannot be had again, for one that continues the chain and says what is gone.
    fn go_on_after_gap(&mut self, time: Time) -> io::Result<()> {
        self.restore_folder()?;
        let tail = Tail::find(&self.dir)?;
        tail.as_ref().map_or(Ok(()), |tail| tail.active.drop_torn_line())?;
        let gap = Gap::new(tail.map(|tail| tail.active.head), Some(self.active.head));
        let broken = Break { gap: Some(gap), unendorsed_key: None };
        let (next, folder) = begin_file(&self.dir, self.active.head, &self.signer, broken, time)?;
        self.damage.push(gap.damage(&std::mem::replace(&mut self.active, next).path));
        self.unsynced.push(folder);
        self.nameless = false;
        self.stated.clear();
        Ok(())
    }

    fn restore_folder(&mut self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o750).create(&self.dir)?;
        if !self.dir.join(files::PUBLIC_KEY).exists() {
            let found = open::check_public_key(&self.dir, &self.signer);
            // A failed attempt is repeated at each record.
            self.damage.extend(found.filter(|found| !self.damage.contains(found)));
        }
        Ok(())
    }

    fn rotation_due(&self, time: Time) -> bool {
        let day = |time: Time| time.0.as_second() / 86_400;
        let new_day = self.options.keep_days.is_some() && day(time) > day(self.active.begun);
        new_day || self.active.len >= self.options.file_bytes()
    }

    fn rotate(&mut self, time: Time) -> io::Result<()> {
        // Once the file is closed, its records cannot be written again.
        self.nameless = self.active.has_lost_its_name()?;
        self.mend(time)?;
        self.write_seal(time)?;
        if self.unsynced.len() > 8 {
            self.take_unsynced().sync()?;
        }
        let (next, folder) = begin_file(&self.dir, self.active.head, &self.signer, Break::default(), time)?;
        self.unsynced.extend([std::mem::replace(&mut self.active, next).file.clone(), folder]);
        if self.options.removes_files() {
            self.stated.clear();
        }
        Ok(())
    }

    fn retain(&mut self, time: Time) -> io::Result<()> {
        let (due, is_held_back) = retention::due(&self.dir, self.options, self.keep_from, time)?;
        self.is_held_back = is_held_back;
        for (path, removal) in due {
            // On a full disk, the index gives up the room that the record needs.
            let _ = fs::remove_file(files::index_of(&path));
            // A file may go only once the record that excuses its absence is durable.
            self.write_own(&Own::Retention(&removal), time)?;
            self.take_unsynced().sync()?;
            fs::remove_file(path)?;
        }
        Ok(())
    }

    fn commit_key(&mut self) -> io::Result<()> {
        if self.key_staged {
            self.take_unsynced().sync()?;
            Signer::commit(&self.keys_dir)?;
            self.key_staged = false;
        }
        Ok(())
    }

    /// Returns whether there was anything to seal.
    fn write_seal(&mut self, time: Time) -> io::Result<bool> {
        if self.checkpoint.as_ref().is_some_and(|seal| seal.seq == self.active.head.seq) {
            return Ok(false);
        }
        self.write_own(&Own::Seal, time)?;
        self.checkpoint = Some(serde_json::from_slice(&self.line)?);
        Ok(true)
    }

    fn write_body(&mut self, body: &Body, time: Time) -> io::Result<()> {
        let summary = Summary { time: time.0, ..body.summary };
        self.write_line(time, Some(summary), |log| {
            line::join(&mut log.line, log.active.head, time, body.text.as_bytes())
        })
    }

    fn write_own(&mut self, record: &Own, time: Time) -> io::Result<()> {
        self.write_line(time, None, |log| record.encode(&mut log.line, log.active.head, &log.signer, time))
    }

    fn write_rules(&mut self, record: &RulesRecord, time: Time) -> io::Result<()> {
        self.write_line(time, None, |log| line::encode(&mut log.line, log.active.head, time, record))
    }

    /// `encode` fills `line`. It is called again after a gap, whose record takes this one's place in the chain.
    fn write_line(
        &mut self,
        time: Time,
        summary: Option<Summary>,
        encode: impl Fn(&mut Log) -> io::Result<()>,
    ) -> io::Result<()> {
        self.latest = time;
        for _ in 0..WRITE_ATTEMPTS {
            encode(self)?;
            if self.active.write(&mut self.line, summary)? == Written::Whole {
                return Ok(());
            }
            self.go_on_after_gap(time)?;
        }
        Err(io::Error::other("another program keeps truncating the log"))
    }

    fn take_unsynced(&mut self) -> Unsynced {
        Unsynced {
            files: self.unsynced.drain(..).chain([self.active.file.clone()]).collect(),
            sealed: Sealed { head: self.active.head, key: self.signer.id.clone() },
            last_seal: self.last_seal.clone(),
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // Closing would not do: a child between fork and exec shares the lock.
        let _ = self.lock.unlock();
    }
}
