//! Credential files go in, and the headers to send come out. A file that is rewritten takes effect within a
//! second, and one that is gone or empty stops its rule's requests after five.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use egress_content::scan;
use egress_policy::{Credential, Reason};
use egress_session::{Fault, Faults};
use egress_system::policy_file::FileAccess;
use egress_system::secret_file;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;

use super::Objection;

const FRESH_FOR: Duration = Duration::from_secs(1);
/// How long the last content stays in use, as whatever rotates the file may be half-way through.
const GRACE: Duration = Duration::from_secs(5);

/// One credential, ready for use.
pub(crate) struct Key {
    pub(crate) header: HeaderName,
    pub(crate) value: HeaderValue,
    /// Masks it in what a server sends back.
    pub(crate) echoes: scan::Credential,
}

/// The credential files that running sandboxes use. They outlast a change of rules.
pub struct Credentials {
    faults: Faults,
    in_use: Mutex<Vec<Weak<CredentialFile>>>,
}

pub(super) struct CredentialFile {
    pub(super) credential: Credential,
    agent: String,
    files: FileAccess,
    reading: Mutex<Reading>,
}

struct Reading {
    at: Instant,
    /// The error is why the file cannot be used.
    key: Result<Arc<Key>, String>,
    /// When `key` was last found in the file.
    confirmed: Instant,
    /// Whether the fault that `key` holds has been reported.
    reported: bool,
}

impl Credentials {
    pub(crate) fn new(faults: Faults) -> Self {
        Self { faults, in_use: Mutex::default() }
    }

    /// Reads each file again, so that no request has to, and reports those that have become unusable.
    pub fn refresh(&self) {
        let in_use: Vec<_> = self.in_use.lock().iter().filter_map(Weak::upgrade).collect();
        for file in in_use {
            let read = file.read();
            let mut reading = file.reading.lock();
            reading.take_in(read, Instant::now());
            if let Err(cause) = reading.key.clone()
                && !std::mem::replace(&mut reading.reported, true)
            {
                let message =
                    format!("requests of {} that need a credential are refused: {cause}", file.agent);
                self.faults.report(Fault::of_agent(&file.agent, &file.credential.file, message));
            }
        }
    }

    pub(super) fn open(
        &self,
        agent: &str,
        credential: &Credential,
        files: &FileAccess,
    ) -> Arc<CredentialFile> {
        let mut in_use = self.in_use.lock();
        in_use.retain(|file| file.strong_count() > 0);
        let same = |file: &Arc<CredentialFile>| {
            file.agent == agent && file.credential == *credential && file.files == *files
        };
        in_use.iter().filter_map(Weak::upgrade).find(same).unwrap_or_else(|| {
            let (now, key) = (Instant::now(), read(credential, files).map_err(explain));
            let file = Arc::new(CredentialFile {
                credential: credential.clone(),
                agent: agent.into(),
                files: files.clone(),
                reading: Reading { at: now, key, confirmed: now, reported: false }.into(),
            });
            in_use.push(Arc::downgrade(&file));
            file
        })
    }
}

impl CredentialFile {
    pub(super) fn key(&self) -> Result<Arc<Key>, Objection> {
        let mut reading = self.reading.lock();
        if reading.at.elapsed() >= FRESH_FOR {
            reading.take_in(self.read(), Instant::now());
        }
        reading.key.clone().map_err(|cause| Objection::new(Reason::CredentialUnavailable, cause))
    }

    fn read(&self) -> Result<Arc<Key>, String> {
        read(&self.credential, &self.files).map_err(explain)
    }
}

impl Reading {
    fn take_in(&mut self, read: Result<Arc<Key>, String>, now: Instant) {
        self.at = now;
        if read.is_ok() {
            (self.key, self.confirmed, self.reported) = (read, now, false);
        } else if self.key.is_err() || now - self.confirmed >= GRACE {
            self.key = read;
        }
    }
}

pub(super) fn read(credential: &Credential, files: &FileAccess) -> Result<Arc<Key>> {
    let secret = secret_file::read(files, &credential.file)?;
    let mut value = HeaderValue::try_from(format!("{}{secret}", credential.prefix))?;
    value.set_sensitive(true);
    let echoes = scan::Credential::new(secret.as_bytes());
    Ok(Arc::new(Key { header: credential.header.parse()?, value, echoes }))
}

fn explain(error: anyhow::Error) -> String {
    format!("{error:#}; they go on once the file holds the secret")
}
