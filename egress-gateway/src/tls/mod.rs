//! The gateway's certificate authority, and whom the gateway trusts.

pub mod ca;
mod records;
pub(crate) mod stream;
#[cfg(test)]
mod tests;
pub mod trust;
