//! The single mounts that a sandbox's view is built from, and the folder that init works in.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

use crate::sys;

pub(crate) const CGROUPS: &str = "/sys/fs/cgroup";
/// A folder of the sandbox's own, for init's use.
pub(crate) const SCRATCH: &str = "/sys/fs/cgroup/.sandbox";

/// Puts nothing in the place of a file or folder. One that init cannot reach, the command cannot either.
pub(crate) fn hide(path: &Path) -> Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => cover(path, "mode=555")?,
        Ok(_) => bind(Path::new("/dev/null"), path)?,
        Err(_) => return Ok(()),
    }
    sys::make_read_only(path).with_context(|| format!("hiding {}", path.display()))
}

pub(crate) fn cover(folder: &Path, options: &str) -> Result<()> {
    mount(Some("egress"), folder, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options))
        .with_context(|| format!("covering {}", folder.display()))
}

pub(crate) fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .with_context(|| format!("mounting over {}", target.display()))
}
