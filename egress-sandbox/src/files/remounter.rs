//! A process that covers a protected or hidden file again once it has been replaced or made from outside the sandbox,
//! since a mount goes with the file that it is on. It has the right to mount, and so reads no file.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_system::held::Held;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::Built;
use super::cover::Cover;
use super::view::View;
use crate::identity::Identity;
use crate::report::say;
use crate::{descriptors, sys};

/// In milliseconds. A change in the folder of a covered file brings the next look forward.
const BETWEEN_LOOKS: u16 = 250;
/// So that a command which makes many files there does not keep this process busy.
const REST: u16 = 1;

/// `None` if there is nothing for it to do. A mount in a layer stays whatever becomes of the real file.
pub(super) fn start(
    view: &View,
    built: &Built,
    identity: &Identity,
    init: BorrowedFd,
) -> Result<Option<Pid>> {
    let places = &view.layout.places;
    let of_the_policy = view
        .read_only
        .iter()
        .filter(|file| places.at(file).is_written())
        .map(|file| (file.clone(), Cover::ReadOnly));
    let covered =
        places.0.keys().filter_map(|path| Some((path.clone(), view.cover_of(path)?))).chain(of_the_policy);
    let covered = Vec::from_iter(covered.filter(|(path, _)| places.around(path).1.layer.is_none()));
    if covered.is_empty() {
        return Ok(None);
    }
    let remounter = || {
        if let Err(error) = run(view, &covered, built, identity, init) {
            say(format_args!("the sandbox is ended, as its files cannot be kept confined: {error:#}"));
            let _ = rustix::process::pidfd_send_signal(init, rustix::process::Signal::KILL);
        }
    };
    #[allow(unsafe_code)]
    // SAFETY: the wrapper has one thread: those that open files as another user have been joined.
    Ok(Some(unsafe { sys::fork_into(CloneFlags::empty(), None, remounter) }?.0))
}

fn run(
    view: &View,
    covered: &[(PathBuf, Cover)],
    built: &Built,
    identity: &Identity,
    init: BorrowedFd,
) -> Result<()> {
    descriptors::let_go(&[0, 1]);
    built.namespaces.enter(identity)?;
    #[allow(unsafe_code)]
    // SAFETY: nothing else is used again, and the remounter never returns to the wrapper's code, which owns the rest.
    unsafe { sys::close_all_but(&[built.stage.as_fd().as_raw_fd(), init.as_raw_fd()]) }?;
    identity.use_its_file_ids()?;
    let (root, places) = (Held::open("/")?, &view.layout.places);
    let folders: BTreeSet<&Path> = covered.iter().filter_map(|(path, _)| path.parent()).collect();
    // The wrapper has blocked every signal.
    let changes = SignalFd::with_flags(&SigSet::from(Signal::SIGIO), SfdFlags::SFD_NONBLOCK)?;
    loop {
        // Before the look, so that no change after it goes unnoticed.
        let _watched = Vec::from_iter(folders.iter().copied().filter_map(sys::watch));
        for (path, cover) in covered {
            let Some(target) = root.below(path).ok().filter(is_uncovered) else { continue };
            let pin = |_| built.stage.pin(&root, places.around(path).0, std::slice::from_ref(path), places);
            match built.stage.cover(&target, cover).and_then(pin) {
                // It has been replaced once more, and the next look finds that.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                done => done.with_context(|| path.display().to_string())?,
            }
        }
        let mut ready = [init, changes.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut ready[..1], REST)?;
        poll(&mut ready, BETWEEN_LOOKS)?;
        if ready[0].any() == Some(true) {
            return Ok(());
        }
        changes.read_signal()?;
    }
}

fn is_uncovered(target: &Held) -> bool {
    let found = statx(target, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    found.is_ok_and(|found| !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
