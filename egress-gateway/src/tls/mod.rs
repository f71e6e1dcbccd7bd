//! The gateway's certificate authority, making a sandbox trust it, and whom the gateway trusts in turn.

pub mod ca;
pub(crate) mod prepare;
pub mod trust;
