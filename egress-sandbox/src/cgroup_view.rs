//! What a sandbox sees in place of the cgroup tree: its two folders, and its limits on memory and CPU.
//!
//! Runtimes size their heaps and thread pools by the files of the cgroup that `/proc/self/cgroup` names.
//! The sandbox's own cgroup has no limits, so it is shown with copies of the tightest ones above it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_proto::paths::FOLDERS_INSIDE;
use egress_system::cgroup::Cgroup;
use egress_system::files::make_folder;
use egress_system::limits;

use crate::mount_ops::{CGROUPS, SCRATCH, bind, cover};

const CONTROLLERS: &str = "cgroup.controllers";

/// Covers the cgroup tree, and leaves [`FOLDERS_INSIDE`] empty.
pub(crate) fn show(session: &str) -> Result<()> {
    let (top, mut files) = (Path::new(CGROUPS), Vec::new());
    let mut own = None;
    for (hierarchy, folder) in own_cgroups(session)? {
        files.extend(limits::tightest(&folder).into_iter().map(|(name, text)| (folder.join(name), text)));
        own = own.or((hierarchy == top).then_some(folder));
    }

    // Java and .NET tell the version of cgroups by the type of this file system. So under limits it is the
    // sandbox's own cgroup, in which the daemon has made a child cgroup for each folder that is needed.
    let has_mount_points = |own: &PathBuf| {
        let first = own.strip_prefix(top).ok().and_then(|path| path.iter().next());
        first.is_some_and(|first| own.join(first).exists())
    };
    if let Some(own) = own.filter(has_mount_points) {
        let controllers = fs::read_to_string(top.join(CONTROLLERS))?;
        bind(&own, top)?;
        for entry in fs::read_dir(top)?.flatten().filter(|entry| entry.path().is_dir()) {
            cover(&entry.path(), "mode=755")?;
        }
        let copy = Path::new(SCRATCH).join(CONTROLLERS);
        write(&copy, &controllers)?;
        bind(&copy, &top.join(CONTROLLERS))?;
    } else {
        cover(top, "mode=755")?;
        FOLDERS_INSIDE.iter().try_for_each(|name| make_folder(&top.join(name), 0o755))?;
    }
    files.iter().try_for_each(|(path, text)| write(path, text))
}

/// For each hierarchy, where it is mounted and the folder of the sandbox's cgroup in it.
fn own_cgroups(session: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
    let list = fs::read_to_string("/proc/self/cgroup").context("reading /proc/self/cgroup")?;
    let locate = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let hierarchy = Path::new(CGROUPS).join(controllers).canonicalize().ok()?;
        let caller = hierarchy.join(path);
        // The daemon may not have moved init into the sandbox's cgroup yet.
        let sandbox = caller.join(Cgroup::sandbox_name(session));
        // In a container, a version 1 hierarchy may be mounted from the container's cgroup down.
        let folder = [sandbox, caller, hierarchy.clone()].into_iter().find(|folder| folder.is_dir())?;
        Some((hierarchy, folder))
    };
    Ok(list.lines().filter_map(locate).collect())
}

/// Writes a file that the command can read, whatever the umask.
fn write(path: &Path, text: &str) -> Result<()> {
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    let written = missing.into_iter().rev().try_for_each(|folder| make_folder(folder, 0o755));
    let written = written.and_then(|()| fs::write(path, text));
    let written = written.and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o444)));
    written.with_context(|| format!("writing {}", path.display()))
}
