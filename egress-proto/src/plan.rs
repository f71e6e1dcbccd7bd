//! The daemon's answer to a wrapper's `Start`.

use std::path::PathBuf;

use egress_policy::Network;
use serde::{Deserialize, Serialize};

use crate::layer::FilesPlan;

/// What the wrapper has to build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub session: String,
    pub network: Network,
    pub unix_sockets: Vec<PathBuf>,
    pub unix_guard: Guard,
    /// The folder to show at [`SHARE_INSIDE`](crate::paths::SHARE_INSIDE).
    pub share: PathBuf,
    /// `None` from a daemon that is too old to confine files.
    pub files: Option<FilesPlan>,
    pub hidden: Vec<PathBuf>,
    /// The hidden files that hold secrets, and must stay hidden when they are replaced.
    #[serde(default)]
    pub secrets: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Files of the shared folder, by name, to show in place of the host's files at these paths.
    pub replaced: Vec<(String, PathBuf)>,
    /// Folders of the shared one, by name, to lay over these of the host. They hold the `replaced` files there.
    #[serde(default)]
    pub overlays: Vec<(String, PathBuf)>,
    pub environment: Vec<(String, String)>,
    /// Whether the daemon was started on demand, and so is the wrapper's to start again.
    pub on_demand: bool,
    pub warnings: Vec<String>,
}

/// How a sandbox is kept from the Unix sockets that are served outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    /// The kernel programs judge every connection.
    Bpf,
    /// As tight, but silent, and it forbids the mounts that a nested sandbox needs.
    Landlock,
    /// Hides the sockets that exist at the start.
    Masks,
}
