//! The sockets that stand in for listed ones inside the sandbox, and the mounts that put them in place.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_system::socket::Client;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::identity::Identity;
use crate::mounts::{SCRATCH, bind};
use crate::sys;

/// Each rule has a proxy of every kind, because its server may start later, and Landlock's rules cannot grow.
pub(super) const KINDS: [Type; 3] = [Type::STREAM, Type::SEQPACKET, Type::DGRAM];
const BACKLOG: i32 = 4096;
const MILLISECONDS_BETWEEN_LOOKS: u16 = 250;

/// A listed path, as it is on the host when the sandbox starts.
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    /// `None` if no socket is there.
    pub(crate) kind: Option<Type>,
}

/// What init makes for the relay.
pub(crate) struct Proxies {
    /// For each rule, one of each of [`KINDS`].
    pub(crate) sockets: Vec<OwnedFd>,
    pub(crate) user_namespace: OwnedFd,
    pub(crate) mount_namespace: OwnedFd,
}

/// A process that mounts a proxy again when its server restarts: removing a socket removes the mounts on it.
pub(super) struct Mounter {
    pid: Pid,
    channel: Client,
}

impl Listed {
    pub(crate) fn find(path: &Path) -> Self {
        let path = real_path(path);
        Self { kind: kind_of(&path), path }
    }
}

impl Proxies {
    /// Runs in init, while it may still mount.
    pub(crate) fn make(listed: &[Listed]) -> Result<Self> {
        let mut sockets = Vec::new();
        for (index, Listed { path, kind }) in listed.iter().enumerate() {
            for kind in KINDS {
                sockets.push(listen(&file(index, kind), kind).context("making a proxy for a Unix socket")?);
            }
            if let Some(kind) = kind.filter(|_| path.exists()) {
                bind(&file(index, kind), path)?;
            }
        }
        let namespace = |name| File::open(format!("/proc/self/ns/{name}")).map(OwnedFd::from);
        Ok(Self { sockets, user_namespace: namespace("user")?, mount_namespace: namespace("mnt")? })
    }

    /// The proxies of this many rules, inside the sandbox.
    pub(crate) fn files(rules: usize) -> impl Iterator<Item = PathBuf> {
        (0..rules).flat_map(|index| KINDS.map(|kind| file(index, kind)))
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().chain([&self.user_namespace, &self.mount_namespace]).map(AsFd::as_fd)
    }
}

impl Mounter {
    pub(super) fn start(proxies: &Proxies, identity: &Identity) -> Result<Self> {
        let (channel, mounters_end) = UnixStream::pair()?;
        let Some((pid, _)) = sys::fork_into(CloneFlags::empty(), None)? else {
            let _ = keep_mounted(proxies, identity, Client::from(mounters_end));
            sys::exit_now(0)
        };
        Ok(Self { pid, channel: channel.into() })
    }

    /// Names the paths to keep covered, each with its rule's index.
    pub(super) fn follow(&mut self, paths: &[(usize, PathBuf)]) -> io::Result<()> {
        self.channel.ask(&paths)
    }

    pub(super) fn finish(self) {
        drop(self.channel);
        sys::wait(self.pid.as_raw(), 0);
    }
}

/// Without symbolic links, whether or not the socket exists yet.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let by_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(by_folder).unwrap_or_else(|| path.into())
}

fn keep_mounted(proxies: &Proxies, identity: &Identity, mut relay: Client) -> Result<()> {
    if !identity.from_root {
        setns(&proxies.user_namespace, CloneFlags::CLONE_NEWUSER)?;
    }
    setns(&proxies.mount_namespace, CloneFlags::CLONE_NEWNS)?;
    sys::close_all_but(&[relay.as_fd().as_raw_fd()])?;
    let proxy_device = fs::metadata(SCRATCH)?.dev();
    let paths: Vec<(usize, PathBuf)> = relay.receive()?;
    relay.send(&())?;

    let mut relay_has_ended = [PollFd::new(relay.as_fd(), PollFlags::POLLIN)];
    while !paths.is_empty() && poll(&mut relay_has_ended, MILLISECONDS_BETWEEN_LOOKS)? == 0 {
        for (index, path) in &paths {
            if fs::metadata(path).is_ok_and(|found| found.dev() != proxy_device)
                && let Some(kind) = kind_of(path)
            {
                // If the socket has gone again, the next look finds its successor.
                let _ = bind(&file(*index, kind), path);
            }
        }
    }
    Ok(())
}

/// Finds a socket's kind without its server noticing. A socket that is connected already cannot connect,
/// but the kernel compares the two kinds before it says so.
fn kind_of(path: &Path) -> Option<Type> {
    if !fs::symlink_metadata(path).ok()?.file_type().is_socket() {
        return None;
    }
    let is_another_kind = |kind: Type| {
        let connected = Socket::pair(Domain::UNIX, kind.nonblocking(), None);
        let attempt = connected.and_then(|(socket, _peer)| socket.connect(&SockAddr::unix(path)?));
        attempt.is_err_and(|error| error.raw_os_error() == Some(libc::EPROTOTYPE))
    };
    KINDS.into_iter().find(|kind| *kind == Type::DGRAM || !is_another_kind(*kind))
}

fn listen(path: &Path, kind: Type) -> io::Result<OwnedFd> {
    let socket = Socket::new(Domain::UNIX, kind, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // The server's own permissions apply when the relay connects.
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    if kind == Type::DGRAM {
        setsockopt(&socket, sockopt::PassCred, &true)?;
    } else {
        socket.listen(BACKLOG)?;
    }
    Ok(socket.into())
}

fn file(index: usize, kind: Type) -> PathBuf {
    Path::new(SCRATCH).join(format!("unix-{index}-{}", i32::from(kind)))
}
