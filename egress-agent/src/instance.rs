//! One instance's state directory, and what lies where in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// The option that picks the instance, shared by all three programs.
#[derive(clap::Args, Clone, Debug)]
pub(crate) struct Instance {
    /// The instance: where its log, keys and socket are
    #[arg(long, global = true, value_name = "DIR", env = "EGRESS_STATE_DIR", default_value = DEFAULT_STATE_DIR)]
    pub(crate) state_dir: PathBuf,
}

pub(crate) const DEFAULT_STATE_DIR: &str = "/var/lib/egress";

impl Instance {
    /// Makes the directory if it is missing, and settles on its real path.
    pub(crate) fn create(&self) -> Result<Self> {
        let describe = || format!("making the state directory {}", self.state_dir.display());
        if !self.state_dir.exists() {
            make_folder(&self.state_dir, 0o755).with_context(describe)?;
        }
        Ok(Self { state_dir: self.state_dir.canonicalize().with_context(describe)? })
    }

    /// Tells instances apart in names that are shared by the whole machine.
    pub(crate) fn tag(&self) -> String {
        hex::encode(&Sha256::digest(self.state_dir.as_os_str().as_encoded_bytes())[..6])
    }

    pub(crate) fn control_socket(&self) -> PathBuf {
        self.state_dir.join("control.sock")
    }

    pub(crate) fn pid_file(&self) -> PathBuf {
        self.state_dir.join("daemon.pid")
    }

    pub(crate) fn daemon_log(&self) -> PathBuf {
        self.state_dir.join("daemon.log")
    }

    pub(crate) fn sandboxes(&self) -> PathBuf {
        self.state_dir.join("sandboxes")
    }

    pub(crate) fn usage(&self) -> PathBuf {
        self.state_dir.join("usage")
    }

    pub(crate) fn usage_file(&self, agent: &str) -> PathBuf {
        self.usage().join(format!("{agent}.json"))
    }

    pub(crate) fn stop_marks(&self) -> PathBuf {
        self.state_dir.join("stopped")
    }

    /// An empty file that exists while the agent is frozen or blocked.
    pub(crate) fn stop_mark(&self, agent: &str) -> PathBuf {
        self.stop_marks().join(agent)
    }

    pub(crate) fn policies(&self) -> PathBuf {
        self.state_dir.join("policies")
    }

    /// Exists only while the instance is used with no daemon of its own.
    pub(crate) fn last_runs(&self) -> PathBuf {
        self.state_dir.join("last-runs")
    }

    /// The command line that runs `egress` on this instance, for a person to paste.
    pub(crate) fn command(&self, arguments: &str) -> String {
        match self.state_dir.to_string_lossy().as_ref() {
            DEFAULT_STATE_DIR => format!("sudo egress {arguments}"),
            other => format!("sudo egress {arguments} --state-dir {}", crate::wording::for_a_shell(other)),
        }
    }
}

/// Makes a folder with exactly this mode, whatever the umask.
pub(crate) fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Removes a file, if it is there.
pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Replaces a file that only root may read, so that a reader finds either the old or the new one whole.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, |mut draft| draft.write_all(content))
}

/// The same for a file that must also be whole after a power cut.
pub(crate) fn replace_file_durably(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, |mut draft| draft.write_all(content).and_then(|()| draft.sync_data()))
}

fn replace(path: &Path, fill: impl FnOnce(File) -> io::Result<()>) -> Result<()> {
    let draft = path.with_added_extension("new");
    let filled =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft).and_then(fill);
    filled.and_then(|()| fs::rename(&draft, path)).with_context(|| format!("writing {}", path.display()))
}

/// Calls `act` with a name for the socket at `path` that fits a socket address, however deep it lies.
pub(crate) fn by_short_name<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() >= 100 => {
            let folder = File::options().read(true).custom_flags(libc::O_PATH).open(parent)?;
            act(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}
