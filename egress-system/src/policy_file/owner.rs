//! Who can change a policy file. Root must open nothing for that user which the user could not open.

use std::ffi::CString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use egress_proto::Owner;
use nix::unistd::{Gid, Uid, User, getgrouplist};

use crate::user::as_user;

const NOBODY: u32 = 65534;
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

pub(super) fn user(uid: u32) -> Owner {
    if uid == 0 {
        return Owner::default();
    }
    let Ok(Some(User { name, gid, .. })) = User::from_uid(Uid::from_raw(uid)) else {
        return Owner { uid, gid: NOBODY, groups: Vec::new() };
    };
    let groups = CString::new(name).ok().and_then(|name| getgrouplist(&name, gid).ok());
    Owner { uid, gid: gid.as_raw(), groups: groups.into_iter().flatten().map(Gid::as_raw).collect() }
}

/// A file of root's that others may write counts as theirs.
pub(super) fn of_file(file: &Metadata) -> Owner {
    let nobody = |groups| Owner { uid: NOBODY, gid: NOBODY, groups };
    if file.uid() != 0 {
        user(file.uid())
    } else if file.mode() & libc::S_IWOTH != 0 {
        nobody(Vec::new())
    } else if file.mode() & libc::S_IWGRP != 0 && file.gid() != 0 {
        nobody(vec![file.gid()])
    } else {
        Owner::default()
    }
}

/// Runs `work` with this user's rights. A process that is not root has only its own.
pub(super) fn act_as<T: Send>(owner: &Owner, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if owner.is_root() || !Uid::effective().is_root() {
        return work();
    }
    as_user(owner.uid, owner.gid, &owner.groups, work)
}

/// The path with no link in it, and the owner of the first link on the way that is not root's: whoever made
/// that link chose where the path leads.
pub(super) fn resolve(path: &Path) -> io::Result<(PathBuf, Option<Owner>)> {
    let (mut resolved, mut rest) = (PathBuf::new(), std::path::absolute(path)?);
    let (mut links, mut chooser) = (0, None);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok((resolved, chooser.map(user))) };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::ParentDir => _ = resolved.pop(),
            Component::CurDir => {}
            part => resolved.push(part),
        }
        let found = fs::symlink_metadata(&resolved)?;
        if found.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(io::Error::from_raw_os_error(libc::ELOOP));
            }
            chooser = chooser.or(Some(found.uid()).filter(|uid| *uid != 0));
            after = fs::read_link(&resolved)?.join(after);
            resolved.pop();
        }
        rest = after;
    }
}
