//! The gateway's certificate authority, whom the gateway trusts, and its TLS connections.

pub mod ca;
mod records;
pub(crate) mod stream;
#[cfg(test)]
mod tests;
pub mod trust;
