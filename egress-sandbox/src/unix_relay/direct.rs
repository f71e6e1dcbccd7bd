//! Ends the connections that a sandbox has made to a listed socket while no proxy was mounted over it.
//! Only the `masks` guard lets it make any.
//!
//! This runs in the mounter, whose working directory is the host's `/proc` and whose root is the sandbox's.

use std::fs::{self, Metadata};
use std::net::Shutdown;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use egress_system::cgroup::Cgroup;
use egress_system::process::{field, pidfd_open};
use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use socket2::Socket;

use crate::mount_ops::SCRATCH;

/// Shuts down each socket of the sandbox that is connected to the server at `path`. A proxy covers it by now.
pub(super) fn cut(session: &str, path: &Path) {
    let Ok(proxy) = fs::metadata(path) else { return };
    for entry in fs::read_dir(".").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        for socket in descriptors(session, pid).into_iter().flatten() {
            if is_direct(&socket, session, path, &proxy) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
    }
}

/// Copies of a process's descriptors, sockets or not. `None` if the process is not the sandbox's.
fn descriptors(session: &str, pid: u32) -> Option<impl Iterator<Item = Socket> + use<>> {
    // Before the check, so that the number cannot pass to a process outside in between.
    let process = pidfd_open(pid).ok()?;
    if !is_inside(session, pid) {
        return None;
    }
    // The `fd` folder of a process that has turned off core dumps can be listed only by the host's root.
    let status = fs::read(format!("{pid}/status")).ok()?;
    let table_size = field(&String::from_utf8_lossy(&status), "FDSize")?.parse().ok()?;
    let copy = move |number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok();
    Some((0..table_size).filter_map(copy).map(Socket::from))
}

/// A peer's address is the name by which its server bound it. That name may be relative, or from a container.
fn is_direct(socket: &Socket, session: &str, path: &Path, proxy: &Metadata) -> bool {
    let Ok(peer) = socket.peer_addr() else { return false };
    let Some(name) = peer.as_pathname() else { return false };
    // A connection to the proxy itself has the name by which init bound that.
    if name.starts_with(SCRATCH) {
        return false;
    }
    let names_the_server = match fs::metadata(name) {
        Ok(found) => (found.dev(), found.ino()) == (proxy.dev(), proxy.ino()),
        Err(_) => name.file_name() == path.file_name(),
    };
    let server = getsockopt(socket, sockopt::PeerCredentials);
    names_the_server && !server.is_ok_and(|server| is_inside(session, server.pid() as u32))
}

fn is_inside(session: &str, pid: u32) -> bool {
    let name = Cgroup::sandbox_name(session);
    fs::read(format!("{pid}/cgroup"))
        .is_ok_and(|list| list.split(|byte| b"/\n".contains(byte)).any(|part| part == name.as_bytes()))
}
