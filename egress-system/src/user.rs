//! Users' names, giving up root, and lending one thread a user's rights, so that the kernel judges what it may open.

use std::io;

use anyhow::{Context, Result};
use nix::unistd::{self, setgroups, setresgid, setresuid};
use rustix::io::Errno;
use rustix::thread::{
    CapabilitiesSecureBits, CapabilitySet, CapabilitySets, Gid, Uid, remove_capability_from_bounding_set,
    set_capabilities, set_capabilities_secure_bits, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};

/// Gives up every capability for good, and takes this uid, gid and these groups if there are any.
pub fn drop_privileges(ids: Option<(unistd::Uid, unistd::Gid, &[unistd::Gid])>) -> Result<()> {
    // These need capabilities, so they come before the change of user.
    forbid_gaining_capabilities().context("emptying the capability bounding set")?;
    if let Some((uid, gid, groups)) = ids {
        setgroups(groups).context("setting the user's groups")?;
        setresgid(gid, gid, gid).context("setting the user's group")?;
        setresuid(uid, uid, uid).context("becoming the user")?;
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("dropping capabilities")?;
    nix::sys::prctl::set_no_new_privs().context("setting no-new-privs")
}

fn forbid_gaining_capabilities() -> rustix::io::Result<()> {
    // By number until the kernel knows no more, so that capabilities newer than this program go too.
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)
}

/// Runs `work` on a thread that has these ids and no effective capability, and that ends with it.
pub fn as_user<T: Send>(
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

/// Has this thread make files as that user, and ask file servers as that user, while it keeps its capabilities.
pub fn use_file_ids(uid: u32, gid: u32) -> io::Result<()> {
    let capabilities = rustix::thread::capabilities(None)?;
    unistd::setfsgid(gid.into());
    unistd::setfsuid(uid.into());
    Ok(set_capabilities(None, capabilities)?)
}

/// Who ran sudo, if this process is root through it.
pub fn behind_sudo() -> Option<u32> {
    std::env::var("SUDO_UID").ok().filter(|_| unistd::Uid::effective().is_root())?.parse().ok()
}

/// The user's name, or the number if it has none.
pub fn name_of(uid: u32) -> String {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}
