//! `check: address` and `check: name`: bytes pass unchanged.

pub(crate) mod http;
pub(crate) mod pipes;
pub(crate) mod splice;
