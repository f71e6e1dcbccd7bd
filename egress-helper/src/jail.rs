//! What a daemon does to itself before it reads anything. Its whole file system is then the state folder, where
//! it may enter only its own folders, and copies of the files by which the machine resolves names.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use egress_system::files::remove_file;
use egress_system::instance::Instance;
use egress_system::{seccomp, user};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{chdir, chroot, getppid, setsid};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::syscalls;

const COPIED: [&str; 2] = ["etc/hosts", "etc/resolv.conf"];

/// What changes when a file is rewritten or replaced.
pub(crate) type Versions = [Option<(u64, u64, i64, i64)>; COPIED.len()];

/// # Safety
/// It closes every descriptor from 3 up, so nothing may own one. The process must have one thread.
#[allow(unsafe_code)]
pub unsafe fn enter(instance: &Instance, uid: u32) -> Result<()> {
    // A folder that the helper had inherited would lead out of the jail.
    // SAFETY: the call takes only numbers, and the caller has given these descriptors up.
    nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
    let helper = getppid();
    // The helper decides what a signal to the terminal's job or to the whole unit means.
    setsid()?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    prctl::set_name(c"egress-daemon")?;
    umask(Mode::from_bits_truncate(0o022));

    change_root(&instance.state_dir).context("making the daemon's own file system")?;
    user::drop_privileges(Some((uid.into(), uid.into(), &[])))
        .with_context(|| format!("becoming uid {uid}"))?;
    // A change of user resets both of these.
    prctl::set_dumpable(false)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    ensure!(getppid() == helper, "the helper is gone");
    seccomp::install(&syscalls::filter()).context("installing the daemon's seccomp filter")
}

fn change_root(state_dir: &Path) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?;
    let copy =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let state = open_tree(CWD, state_dir, copy)?;
    // The state folder is also the one place that is sure to exist, so the new root is built on top of it.
    let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("egress"), state_dir, Some("tmpfs"), inert, Some("mode=755"))?;
    let inside = state_dir.join(state_dir.strip_prefix("/")?);
    [&inside, &state_dir.join("etc")].into_iter().try_for_each(fs::create_dir_all)?;
    move_mount(state, "", CWD, &inside, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    copy_files(state_dir)?;
    // For the names of alert receivers and proxies. Other modules would have to be loaded.
    fs::write(state_dir.join("etc/nsswitch.conf"), "hosts: files dns\n")?;
    chroot(state_dir)?;
    Ok(chdir("/")?)
}

pub(crate) fn versions() -> Versions {
    COPIED.map(|name| {
        let file = Path::new("/").join(name).metadata().ok()?;
        Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    })
}

/// Gives a running daemon new copies. Only root can write where they are.
pub(crate) fn refresh(daemon: u32) -> io::Result<()> {
    let root = PathBuf::from(format!("/proc/{daemon}/root"));
    if root.metadata()?.dev() == Path::new("/").metadata()?.dev() {
        return Err(io::Error::other("it is not in its jail"));
    }
    copy_files(&root)
}

fn copy_files(root: &Path) -> io::Result<()> {
    for name in COPIED {
        let (copy, draft) = (root.join(name), root.join("draft"));
        match fs::read(Path::new("/").join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => remove_file(&copy)?,
            content => {
                fs::write(&draft, content?)?;
                fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
                fs::rename(draft, copy)?;
            }
        }
    }
    Ok(())
}
