//! `control.sock`, on which wrappers and operators talk to the daemon.

mod operator;
pub(crate) mod server;
mod wrapper;
