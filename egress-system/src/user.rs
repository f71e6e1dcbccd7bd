//! Users' names, and lending one thread a user's rights, so that the kernel judges what it may open.

use std::io;

use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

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
fn assume(uid: u32, gid: u32, groups: &[u32]) -> rustix::io::Result<()> {
    set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
    set_thread_res_gid(None, Gid::from_raw(gid), None)?;
    set_thread_res_uid(None, Uid::from_raw(uid), None)
}

/// The user's name, or the number if it has none.
pub fn name_of(uid: u32) -> String {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}
