//! Mounts by descriptor, so that no link or rename can come between a check and the mount.

use std::io;
use std::os::fd::AsFd;

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use crate::held::Held;

/// A copy of a file or folder with all that is mounted below it, which is attached nowhere yet.
pub fn copy_tree(source: impl AsFd) -> io::Result<Held> {
    copy(source, OpenTreeFlags::AT_RECURSIVE)
}

/// The same without what is mounted below it.
pub fn copy_alone(source: impl AsFd) -> io::Result<Held> {
    copy(source, OpenTreeFlags::empty())
}

pub fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", target, "", flags)?)
}

/// A new file system with no devices and no set-user-id, which is attached nowhere yet.
pub fn create(kind: &str, options: &[(&str, &str)]) -> io::Result<Held> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", "egress")].iter().chain(options) {
        fsconfig_set_string(&context, *key, *value)?;
    }
    fsconfig_create(&context)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, inert)?.into())
}

fn copy(source: impl AsFd, flags: OpenTreeFlags) -> io::Result<Held> {
    let copy =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(source, "", copy | flags)?.into())
}
