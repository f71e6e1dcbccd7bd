//! A sandbox's open flows: those that the gateway carries and those that the kernel does. Each can be
//! revoked, and each that has a decision gets a `close` record.

mod flow;
mod revocation;
mod table;

pub use flow::{Flow, HeldConnection};
pub(crate) use revocation::revocation;
pub use table::Flows;
pub(crate) use table::Live;
