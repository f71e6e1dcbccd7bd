//! The kernel's notes of where each steered flow was meant to go.
//!
//! A note starts within its sandbox's quota, where no neighbour can evict it. Notes past the quota, and
//! those that the daemon has had time to read, are in a table that all sandboxes share.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use egress_common::{MAX_OWN_ORIGINS, MAX_SHARED_ORIGINS, Origin, OriginKey, Sandbox, UDP};

use super::sys::Table;
use crate::clock::boot_time;

/// How long a note takes up its sandbox's quota, at least.
const PROTECTED: Duration = Duration::from_secs(2);

pub struct Origins {
    pub(super) own: Table<OriginKey, Origin>,
    pub(super) shared: Table<OriginKey, Origin>,
}

impl Origins {
    pub fn get(&self, key: &OriginKey) -> Option<Origin> {
        self.own.get(key).or_else(|| self.shared.get(key))
    }

    pub fn take(&self, key: &OriginKey, sandbox: &Sandbox) -> Option<Origin> {
        self.take_own(key, Some(sandbox)).or_else(|| self.shared.take(key))
    }

    /// Frees the quota that old notes take up, and removes the notes of ended sandboxes and those unused for `idle`.
    pub fn sweep(&self, idle: Duration, sandbox_of: impl Fn(u32) -> Option<&'static Sandbox>) {
        let age = |origin: &Origin| Duration::from_nanos(boot_time().saturating_sub(origin.time));
        // A listing starts again if its place is removed, so each is cut off at the size of its table.
        for key in self.own.keys().take(MAX_OWN_ORIGINS).collect::<Vec<_>>() {
            // Copied before it is removed, so that a reader always finds it in one of the two.
            if let Some(origin) = self.own.get(&key).filter(|origin| age(origin) > PROTECTED)
                && self.shared.set(&key, &origin).is_ok()
            {
                self.take_own(&key, sandbox_of(key.sandbox));
            }
        }
        for key in self.shared.keys().take(MAX_SHARED_ORIGINS).collect::<Vec<_>>() {
            if sandbox_of(key.sandbox).is_none()
                || self.shared.get(&key).is_some_and(|note| age(&note) > idle)
            {
                self.shared.remove(&key);
            }
        }
    }

    fn take_own(&self, key: &OriginKey, sandbox: Option<&Sandbox>) -> Option<Origin> {
        let origin = self.own.take(key)?;
        // The slot of a sandbox that has ended may be another's by now.
        if let Some(sandbox) = sandbox.filter(|sandbox| sandbox.id.load(SeqCst) == u64::from(key.sandbox)) {
            let held =
                if key.protocol == u16::from(UDP) { &sandbox.udp_origins } else { &sandbox.tcp_origins };
            let _ = held.fetch_update(SeqCst, SeqCst, |held| held.checked_sub(1));
        }
        Some(origin)
    }
}
