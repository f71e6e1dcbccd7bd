//! The daemon's sockets: `control.sock` for wrappers and operators, and one for each sandbox.

mod client;
mod connection;
pub(crate) mod inside;
mod operator;
pub(crate) mod protocol;
pub(crate) mod server;
pub(crate) mod unix_flows;
mod wrapper;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

pub(crate) use client::Client;
pub(crate) use connection::{Connection, Peer};

/// Listens at `path`, in place of a dead daemon's socket. Anyone who can reach it may connect; what they
/// may do is decided by who the kernel says they are.
pub(crate) fn listen(path: &Path) -> Result<UnixListener> {
    let bind = || {
        fs::remove_file(path)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        let listener = crate::instance::by_short_name(path, |path| UnixListener::bind(path))?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        io::Result::Ok(listener)
    };
    bind().with_context(|| format!("listening at {}", path.display()))
}

pub(crate) fn line(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
