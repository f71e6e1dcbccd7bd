//! The single mounts that a sandbox's view is built from, and the folder that init works in.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

use crate::sys;

pub(crate) const CGROUPS: &str = "/sys/fs/cgroup";
/// A folder of the sandbox's own, for init's use.
pub(crate) const SCRATCH: &str = "/sys/fs/cgroup/.sandbox";

/// A path held open, so that it can be shown again once its folder is covered.
pub(crate) struct Held(File);

impl Held {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(path);
        Ok(Self(file.with_context(|| format!("opening {}", path.display()))?))
    }

    pub(crate) fn show_at(&self, target: &Path) -> Result<()> {
        bind(&self.path(), target)
    }

    /// A path that leads to it, whatever has been mounted over it since.
    pub(crate) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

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
