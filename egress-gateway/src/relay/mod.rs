//! `check: address` and `check: name`: bytes pass unchanged.

pub(crate) mod carry;
pub(crate) mod http;
pub(crate) mod pipes;
pub(crate) mod progress;
pub(crate) mod splice;
