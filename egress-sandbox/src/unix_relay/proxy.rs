//! The sockets that stand in for listed ones inside the sandbox, and the mounts that put them in place.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use egress_proto::{Guard, Plan};
use egress_system::held::Held;
use egress_system::mount::{attach, copy_alone};
use egress_system::socket::Client;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::{Pid, fchdir};
use socket2::{Domain, SockAddr, Socket, Type};

use super::direct;
use super::message::Message;
use super::route::pin;
use crate::identity::Identity;
use crate::mount_ops::{SCRATCH, bind};
use crate::namespaces::Namespaces;
use crate::sys;

/// Each rule has a proxy of every kind, because its server may start later, and Landlock's rules cannot grow.
pub(super) const KINDS: [Type; 3] = [Type::STREAM, Type::SEQPACKET, Type::DGRAM];
const BACKLOG: i32 = 4096;
/// A change in a folder on the way to a listed socket brings the next look forward.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// A socket's file appears just before the kernel can say what kind it is.
const AFTER_A_CHANGE: Duration = Duration::from_millis(5);

/// A listed path, as it is on the host when the sandbox starts.
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    /// `None` if no socket is there, and one that comes can be covered then.
    pub(crate) kind: Option<Type>,
    /// Whether the sandbox sees a layer or a folder of its own there. Its proxy then stays whatever the server does.
    pub(crate) is_covered: bool,
}

/// What init makes for the relay.
pub(crate) struct Proxies {
    /// For each rule, one of each of [`KINDS`].
    pub(crate) sockets: Vec<OwnedFd>,
    pub(crate) namespaces: Namespaces,
}

/// A process that mounts a proxy again when its server restarts: removing a socket removes the mounts on it.
pub(super) struct Mounter {
    pid: Pid,
    channel: Client,
}

impl Listed {
    pub(crate) fn find(path: &Path) -> Self {
        let path = real_path(path);
        Self { kind: pin(&path).map(|_| kind_of(&path).unwrap_or(Type::STREAM)), path, is_covered: false }
    }

    pub(crate) fn cover(&mut self) {
        (self.is_covered, self.kind) = (true, self.kind.or(Some(Type::STREAM)));
    }
}

impl Proxies {
    /// Runs in init, while it may still mount.
    pub(crate) fn make(listed: &[Listed]) -> Result<Self> {
        let mut sockets = Vec::new();
        for (index, Listed { path, kind, .. }) in listed.iter().enumerate() {
            for kind in KINDS {
                sockets.push(listen(&file(index, kind), kind).context("making a proxy for a Unix socket")?);
            }
            if let Some(kind) = kind.filter(|_| path.exists()) {
                bind(&file(index, kind), path)?;
            }
        }
        Ok(Self { sockets, namespaces: Namespaces::own()? })
    }

    /// The proxies of this many rules, inside the sandbox.
    pub(crate) fn files(rules: usize) -> impl Iterator<Item = PathBuf> {
        (0..rules).flat_map(|index| KINDS.map(|kind| file(index, kind)))
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd).chain(self.namespaces.descriptors())
    }
}

impl Mounter {
    /// Each socket that it covers is sent to `successors`, with its rule's index.
    pub(super) fn start(
        plan: &Plan,
        listed: &[Listed],
        proxies: &Proxies,
        identity: &Identity,
        successors: Socket,
    ) -> Result<Self> {
        let (channel, mounters_end) = UnixStream::pair()?;
        let mounter =
            || _ = keep_mounted(plan, listed, proxies, identity, Client::from(mounters_end), &successors);
        #[allow(unsafe_code)]
        // SAFETY: the relay has one thread, as it builds its runtime only after this.
        let (pid, _) = unsafe { sys::fork_into(CloneFlags::empty(), None, mounter) }?;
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
fn real_path(path: &Path) -> PathBuf {
    let by_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(by_folder).unwrap_or_else(|| path.into())
}

fn keep_mounted(
    plan: &Plan,
    listed: &[Listed],
    proxies: &Proxies,
    identity: &Identity,
    mut relay: Client,
    successors: &Socket,
) -> Result<()> {
    let (host_proc, host_root) = (File::open("/proc")?, Held::open("/")?);
    proxies.namespaces.enter(identity)?;
    // The sandbox's `/proc` shows neither this process nor the numbers by which it knows the others.
    fchdir(host_proc)?;
    #[allow(unsafe_code)]
    // SAFETY: `proxies` is not used again, and the mounter never returns to the relay's code, which owns the rest.
    unsafe {
        sys::close_all_but(&[
            relay.as_fd().as_raw_fd(),
            successors.as_raw_fd(),
            host_root.as_fd().as_raw_fd(),
        ])
    }?;
    let proxy_device = fs::metadata(SCRATCH)?.dev();
    // The wrapper has blocked every signal.
    let changes = SignalFd::with_flags(&SigSet::from(Signal::SIGIO), SfdFlags::SFD_NONBLOCK)?;
    let paths: Vec<(usize, PathBuf)> = relay.receive()?;
    relay.send(&())?;

    // When to cut again at each path that was just covered: a `connect` may have been under way.
    let mut second_cuts = BTreeMap::new();
    let mut has_changed = false;
    // The proxy of a covered path stays, but its server may turn out to be of another kind.
    let covered = listed.iter().enumerate().filter(|(_, listed)| listed.is_covered);
    let mut covered = Vec::from_iter(covered.map(|(index, listed)| (index, &listed.path, listed.kind)));
    loop {
        for (index, path, mounted) in &mut covered {
            let server = host_root.below(&path).ok();
            let kind = server
                .and_then(|server| kind_of(Path::new(&format!("self/fd/{}", server.as_fd().as_raw_fd()))));
            if let Some(kind) = kind.filter(|kind| Some(*kind) != *mounted) {
                let proxy = Held::open(file(*index, kind)).and_then(copy_alone);
                let _ = proxy.and_then(|proxy| attach(proxy, Held::real(&path)?));
                *mounted = Some(kind);
            }
        }
        // Before the look, so that no socket can appear unnoticed after it.
        let _watched: Vec<_> =
            paths.iter().flat_map(|(_, path)| path.ancestors().skip(1)).filter_map(sys::watch).collect();
        for (index, path) in &paths {
            let is_covered_anew = cover_successor(*index, path, proxy_device, successors).is_some();
            if is_covered_anew && plan.unix_guard == Guard::Masks {
                direct::cut(&plan.session, path);
                second_cuts.insert(path, Instant::now() + BETWEEN_LOOKS);
            } else if second_cuts.get(path).is_some_and(|due| *due <= Instant::now()) {
                direct::cut(&plan.session, path);
                second_cuts.remove(path);
            }
        }

        let pause = if has_changed { AFTER_A_CHANGE } else { BETWEEN_LOOKS };
        let timeout =
            if paths.is_empty() && covered.is_empty() { PollTimeout::NONE } else { pause.try_into()? };
        let mut ready = [relay.as_fd(), changes.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut ready, timeout)?;
        let relay_has_ended = ready[0].any() == Some(true);
        if relay_has_ended {
            return Ok(());
        }
        has_changed = changes.read_signal()?.is_some();
    }
}

/// Mounts a rule's proxy over its path, if the sandbox sees any other socket there.
fn cover_successor(index: usize, path: &Path, proxy_device: u64, relay: &Socket) -> Option<()> {
    let socket = pin(path)?;
    if socket.metadata().ok()?.dev() == proxy_device {
        return None;
    }
    // By its descriptor, so that the socket which is covered is the one that the relay hears of.
    let held = PathBuf::from(format!("self/fd/{}", socket.as_raw_fd()));
    let kind = kind_of(&held)?;
    let mut message = Message::default();
    message.bytes.extend(index.to_ne_bytes());
    message.descriptors.push(socket.into());
    // Before the mount, so that the relay knows the server by the time that a client comes.
    let _ = message.send(relay.as_fd(), 0, None);
    // If the socket has gone again, the next look finds its successor.
    bind(&file(index, kind), &held).ok()
}

/// Finds a socket's kind without its server noticing. A socket that is connected already cannot connect,
/// but the kernel compares the two kinds before it says so.
/// `None` if the socket has no server, or if this process may not use it.
fn kind_of(path: &Path) -> Option<Type> {
    let is_another_kind = |kind: Type| {
        let connected = Socket::pair(Domain::UNIX, kind.nonblocking(), None);
        let attempt = connected.and_then(|(socket, _peer)| socket.connect(&SockAddr::unix(path)?));
        attempt.is_err_and(|error| error.raw_os_error() == Some(libc::EPROTOTYPE))
    };
    if !is_another_kind(Type::STREAM) && !is_another_kind(Type::SEQPACKET) {
        return None;
    }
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
