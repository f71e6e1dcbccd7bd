//! The exit codes that are the wrapper's own, and not the command's.

/// With `--fail-on-deny`: the command succeeded, but something was denied.
pub(crate) const DENIED: u8 = 124;
pub(crate) const SET_UP_FAILED: u8 = 125;
pub(crate) const CANNOT_EXECUTE: u8 = 126;
pub(crate) const NOT_FOUND: u8 = 127;
