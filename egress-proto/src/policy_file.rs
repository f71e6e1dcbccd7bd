//! A policy file as it is sent and stored, and root's consent to a change in one that another user can write.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use egress_audit::inert;
use serde::{Deserialize, Serialize};

/// A policy as it was read. Stored, it gives the same policy again whatever becomes of the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyFile {
    pub file: PathBuf,
    pub text: String,
    #[serde(default)]
    pub owner: Owner,
    /// The text of each Rego file that has been read for it, or why there is none.
    #[serde(default)]
    pub rego: BTreeMap<PathBuf, Result<String, String>>,
}

/// Who can change a policy file. The default is root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Which change root consents to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accept {
    #[default]
    None,
    Any,
    /// The one that leads to the policy with this hash, which root was shown.
    Only(String),
}

/// A policy that is not root's, and that differs from the one that root last used at its path.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unaccepted {
    pub file: PathBuf,
    pub hash: String,
    pub changes: Vec<String>,
}

impl Owner {
    pub fn is_root(&self) -> bool {
        self.uid == 0
    }
}

impl Accept {
    pub fn from_flag(accept: bool) -> Self {
        if accept { Self::Any } else { Self::None }
    }

    pub fn covers(&self, hash: &str) -> bool {
        matches!(self, Self::Any) || matches!(self, Self::Only(shown) if shown == hash)
    }
}

impl fmt::Display for Unaccepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.to_string_lossy();
        write!(
            f,
            "{} can be written by others than root, and has changed since root used it:",
            inert(&file)
        )?;
        self.changes.iter().try_for_each(|change| write!(f, "\n  {}", inert(change)))
    }
}

impl std::error::Error for Unaccepted {}
