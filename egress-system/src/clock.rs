//! The two clocks that verdicts go by, and the one that files are stamped by.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::{ClockId, clock_gettime};

/// Unix seconds, which is how the policy is told the time.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

/// The clock that the kernel's maps keep time by, in nanoseconds.
pub fn boot_time() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// Unix nanoseconds. No file that changes from now on has an earlier [`changed_at`].
pub fn file_time() -> i64 {
    clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map_or(0, |time| Duration::from(time).as_nanos() as i64)
}

/// When a file was last written, renamed or given another mode. Its owner cannot set that back.
pub fn changed_at(file: &Metadata) -> i64 {
    file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec())
}

/// When it was made, where its file system keeps that, and otherwise [`changed_at`].
pub fn born_at(file: &Metadata) -> i64 {
    let age = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    age.map_or(changed_at(file), |age| age.as_nanos() as i64)
}
