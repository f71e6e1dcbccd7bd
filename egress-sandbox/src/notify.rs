//! Passes the command's readiness and watchdog messages on to systemd, which listens only to the wrapper.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::mount_ops::SCRATCH;

/// What a service may say of itself. The rest, such as `MAINPID` or `FDSTORE`, acts on what is outside.
const PASSED: [&str; 8] = [
    "READY",
    "RELOADING",
    "STOPPING",
    "MONOTONIC_USEC",
    "STATUS",
    "ERRNO",
    "WATCHDOG",
    "EXTEND_TIMEOUT_USEC",
];

pub(crate) struct Relay {
    /// Made by init, inside.
    inside: UnixDatagram,
    manager: SocketAddr,
}

/// Where the service manager listens, if one does.
pub(crate) fn manager() -> Result<Option<SocketAddr>> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(None) };
    let manager = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    manager.map(Some).context("reading NOTIFY_SOCKET")
}

/// The value of `NOTIFY_SOCKET` for the command.
pub(crate) fn path_inside() -> PathBuf {
    Path::new(SCRATCH).join("notify")
}

pub(crate) fn bind_inside() -> io::Result<OwnedFd> {
    let socket = UnixDatagram::bind(path_inside())?;
    socket.set_nonblocking(true)?;
    std::fs::set_permissions(path_inside(), std::fs::Permissions::from_mode(0o666))?;
    Ok(socket.into())
}

impl Relay {
    pub(crate) fn new(inside: OwnedFd, manager: SocketAddr) -> Self {
        Self { inside: inside.into(), manager }
    }

    /// Passes one message on, if one is waiting.
    pub(crate) fn forward(&self) -> bool {
        let mut message = [0; 4096];
        let Ok(length) = self.inside.recv(&mut message) else { return false };
        let text = String::from_utf8_lossy(&message[..length]);
        let passed = |line: &&str| line.split_once('=').is_some_and(|(key, _)| PASSED.contains(&key));
        let lines: String =
            text.lines().filter(passed).map(|line| format!("{}\n", egress_audit::inert(line))).collect();
        if !lines.is_empty() {
            let _ = UnixDatagram::unbound()
                .and_then(|socket| socket.send_to_addr(lines.as_bytes(), &self.manager));
        }
        true
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inside.as_fd()
    }
}
