//! The system calls of sandbox set-up that no safe wrapper covers.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use egress_system::held::Held;
use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::Pid;

/// Runs `child` in a copy of this process, in new namespaces, and returns the copy's pid and pidfd.
/// The copy exits when `child` returns or panics, so it drops nothing but what `child` owns.
///
/// # Safety
/// The process must have one thread: in the copy, another thread's locks would stay held and its writes half done.
pub(crate) unsafe fn fork_into(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(),
) -> io::Result<(Pid, OwnedFd)> {
    const PANICKED: i32 = 101;
    const INTO_CGROUP: u64 = 1 << 33;
    let mut pidfd: RawFd = -1;
    let pidfd_at = (&raw mut pidfd).expose_provenance() as u64;
    let flags = (namespaces.bits() | libc::CLONE_PIDFD) as u64;
    let signal = libc::SIGCHLD as u64;
    let mut pid = -1;
    if let Some(cgroup) = cgroup {
        let arguments =
            [flags | INTO_CGROUP, pidfd_at, 0, 0, signal, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
        // SAFETY: this is `struct clone_args` without a stack or shared memory, so the child goes on in a copy
        // of this process, where no other thread can have been holding a lock.
        pid = unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) };
    }
    // Container runtimes and systemd often filter `clone3`. The daemon then moves the child.
    if pid < 0 {
        // SAFETY: as above.
        pid = unsafe { libc::syscall(libc::SYS_clone, flags | signal, 0_usize, pidfd_at, 0_usize, 0_usize) };
    }
    if Errno::result(pid)? == 0 {
        let code = catch_unwind(AssertUnwindSafe(child)).map_or(PANICKED, |()| 0);
        // SAFETY: the call takes only a number. Unlike `exit`, it runs nothing that the parent registered.
        unsafe { libc::_exit(code) }
    }
    // SAFETY: the kernel has written a new descriptor there.
    Ok((Pid::from_raw(pid as i32), unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// Closes every descriptor from 3 up but those in `keep`.
///
/// # Safety
/// Whatever owns or borrows one of the others must never be used or dropped again.
pub(crate) unsafe fn close_all_but(keep: &[RawFd]) -> io::Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|descriptor| *descriptor as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([u32::MAX]) {
        if first < kept {
            // SAFETY: the call takes only numbers, and the caller has given these descriptors up.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = first.max(kept.saturating_add(1));
    }
    Ok(())
}

/// A descriptor that this process inherited and never closes.
pub(crate) fn inherited(descriptor: RawFd) -> io::Result<BorrowedFd<'static>> {
    // SAFETY: `fcntl` takes only numbers, and shows that the descriptor is open.
    unsafe {
        Errno::result(libc::fcntl(descriptor, libc::F_GETFD))?;
        Ok(BorrowedFd::borrow_raw(descriptor))
    }
}

/// Points an inherited descriptor at something else.
pub(crate) fn replace(descriptor: RawFd, with: &impl AsRawFd) {
    // SAFETY: nothing in this process owns an inherited descriptor, and its number stays in use.
    unsafe { libc::dup2(with.as_raw_fd(), descriptor) };
}

/// Has the kernel send `SIGIO` when a folder next gains an entry, or an entry's mode changes, while the file that is
/// returned stays open. Unlike inotify, this takes nothing from an allowance that the user's other programs share.
pub(crate) fn watch(folder: &Path) -> Option<File> {
    const DN_CREATE: libc::c_ulong = 0x04;
    const DN_ATTRIB: libc::c_ulong = 0x20;
    let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder).ok()?;
    // SAFETY: the call takes only numbers.
    (unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, DN_CREATE | DN_ATTRIB) } == 0).then_some(folder)
}

pub(crate) fn start_with_mask(command: &mut Command, mask: SigSet) {
    // SAFETY: setting the mask is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
}

/// Starts the command in a session of its own, with no signal blocked and no inherited descriptor.
pub(crate) fn start_detached(command: &mut Command) {
    let detach = || {
        nix::unistd::setsid()?;
        // SAFETY: with this flag the call only marks descriptors.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        })?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: all three calls are async-signal-safe.
    unsafe { command.pre_exec(detach) };
}

pub(crate) fn restore_default_action(signal: Signal) {
    // SAFETY: the default action runs no code of ours. It fails only for signals that have no other.
    let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
}

/// Like `waitpid`, but with the raw status, which can also name a real-time signal.
pub(crate) fn wait(pid: i32, flags: i32) -> Option<(i32, i32)> {
    let mut status = 0;
    // SAFETY: the pointer is to one integer.
    let pid = unsafe { libc::waitpid(pid, &raw mut status, flags) };
    (pid > 0).then_some((pid, status))
}

/// Makes a mount and all below it read-only, keeping their other flags.
pub(crate) fn make_read_only(path: &Path) -> io::Result<()> {
    set_attributes(Held::open(path)?, [libc::MOUNT_ATTR_RDONLY, 0, 0, 0], libc::AT_RECURSIVE)
}

/// The same for that mount alone.
pub(crate) fn make_top_read_only(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, [libc::MOUNT_ATTR_RDONLY, 0, 0, 0], 0)
}

/// Makes a mount and all below it read-only for good. Devices can be written on a read-only mount, so those are
/// closed. A mount that the machine makes later would arrive writable, so none arrives.
pub(crate) fn lock_down(mount: impl AsFd) -> io::Result<()> {
    let flags = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOSUID;
    set_attributes(mount, [flags, 0, libc::MS_PRIVATE, 0], libc::AT_RECURSIVE)
}

/// `attributes` is a `struct mount_attr`.
fn set_attributes(mount: impl AsFd, attributes: [u64; 4], flags: i32) -> io::Result<()> {
    let (mount, flags) = (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    let (at, size) = (attributes.as_ptr(), size_of_val(&attributes));
    // SAFETY: the pointers are to a string and to a whole `struct mount_attr`.
    Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, at, size) })?;
    Ok(())
}

/// The kernel's Landlock version; zero if it has none. The `landlock` crate tells it only after restricting.
pub fn landlock_version() -> i64 {
    // SAFETY: with this flag the kernel reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) }.max(0)
}
