//! The gateway's certificate authority, and whom the gateway trusts.

pub mod ca;
pub mod trust;
