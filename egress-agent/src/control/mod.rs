//! The daemon's sockets: `control.sock` for wrappers and operators, and one for each sandbox.

mod connection;
pub(crate) mod inside;
mod operator;
pub(crate) mod server;
pub(crate) mod unix_flows;
mod wrapper;

pub(crate) use connection::{Connection, Peer};
