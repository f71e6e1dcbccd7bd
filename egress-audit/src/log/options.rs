//! When files are begun and removed.

use egress_policy::AuditSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// A file that has reached this size is followed by a new one.
    pub rotate_bytes: u64,
    /// Remove a file once its last record is this old. A new file then begins each day.
    pub keep_days: Option<u32>,
    /// Remove the oldest files to stay within this size.
    pub keep_bytes: Option<u64>,
}

impl Default for Options {
    fn default() -> Options {
        AuditSettings::default().into()
    }
}

impl From<AuditSettings> for Options {
    fn from(AuditSettings { rotate_bytes, keep_days, keep_bytes }: AuditSettings) -> Options {
        Options { rotate_bytes, keep_days, keep_bytes }
    }
}

impl Options {
    pub(super) fn removes_files(&self) -> bool {
        self.keep_days.is_some() || self.keep_bytes.is_some()
    }

    /// Whole files are removed, so several must fit in `keep_bytes`.
    pub(super) fn file_bytes(&self) -> u64 {
        self.rotate_bytes.min(self.keep_bytes.map_or(u64::MAX, |bytes| bytes / 4)).max(4096)
    }
}
