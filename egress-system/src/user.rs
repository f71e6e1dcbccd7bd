//! Lends one thread of a root process another user's rights, so that the kernel judges what it may open.
#![allow(unsafe_code)]

use std::io;

use nix::errno::Errno;

/// Runs `work` on a thread that has these ids and no effective capability, and that ends with it.
pub(crate) fn as_user<T: Send>(
    uid: u32,
    gid: u32,
    groups: &[u32],
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            assume(uid, gid, groups)
                .map_err(|error| io::Error::other(format!("cannot take the rights of uid {uid}: {error}")))?;
            work()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The C library's functions would change every thread. The real uid stays root's, so the user cannot signal this one.
fn assume(uid: u32, gid: u32, groups: &[u32]) -> nix::Result<()> {
    const UNCHANGED: u32 = u32::MAX;
    // SAFETY: the only pointer is to `groups`, which is as long as the kernel is told.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
        Errno::result(libc::syscall(libc::SYS_setresgid, UNCHANGED, gid, UNCHANGED))?;
        Errno::result(libc::syscall(libc::SYS_setresuid, UNCHANGED, uid, UNCHANGED)).map(drop)
    }
}
