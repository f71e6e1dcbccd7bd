//! A policy file from disk to a [`Policy`], with who owns it and how the files that it names are opened.

mod accept;
mod access;
mod owner;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_content::scan::secret_kinds;
use egress_policy::{MAX_POLICY_BYTES, Policy, PolicyError};
use serde::{Deserialize, Serialize};

pub(crate) use accept::{Accept, Unaccepted};
pub(crate) use access::FileAccess;
pub(crate) use owner::Owner;

pub(crate) const DEFAULT_PATH: &str = "/etc/egress/policy.yaml";

/// A policy as it was read. Stored, it gives the same policy again whatever becomes of the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PolicyFile {
    pub(crate) file: PathBuf,
    pub(crate) text: String,
    #[serde(default)]
    pub(crate) owner: Owner,
    /// The text of each Rego file that has been read for it, or why there is none.
    #[serde(default)]
    rego: BTreeMap<PathBuf, Result<String, String>>,
}

/// A policy that is ready for use.
pub(crate) struct LoadedPolicy {
    policy: Policy,
    pub(crate) source: PolicyFile,
    pub(crate) files: FileAccess,
}

/// The policy and its text, for a command that only looks at it. The error is a [`PolicyError`] when the
/// file was read but is invalid.
pub(crate) fn read(path: &Path) -> Result<(Policy, String)> {
    let loaded = PolicyFile::read(path)?.load_with(FileAccess::default())?;
    Ok((loaded.policy, loaded.source.text))
}

impl PolicyFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read the policy {}", path.display());
        // Paths in the policy must mean the same to a process with another working directory.
        let file = std::path::absolute(path).with_context(unreadable)?;
        // A pipe has no path to resolve.
        let chooser = owner::resolve(&file).ok().and_then(|(_, chooser)| chooser);
        let opened =
            chooser.clone().unwrap_or_default().act(|| File::open(&file)).with_context(unreadable)?;
        let owner = match chooser {
            Some(chooser) => chooser,
            None => Owner::of(&opened.metadata().with_context(unreadable)?),
        };
        let mut bytes = Vec::new();
        opened.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            PolicyError {
                file: file.display().to_string(),
                line: valid.split(|byte| *byte == b'\n').count(),
                cause: "this is not UTF-8 text; save the file as UTF-8".into(),
            }
        })?;
        Ok(Self { file, text, owner, rego: BTreeMap::new() })
    }

    /// The policy without its Rego files.
    pub(crate) fn parse(&self) -> Result<Policy, PolicyError> {
        Policy::parse_with(&self.file.to_string_lossy(), &self.text, &secret_kinds())
    }

    /// Also reads the Rego files that the text names. One that is bad is an error only to whoever would run it.
    pub(crate) fn load(self, state_dir: &Path) -> Result<LoadedPolicy, PolicyError> {
        let files = FileAccess::new(self.owner.clone(), state_dir);
        self.load_with(files)
    }

    fn load_with(self, files: FileAccess) -> Result<LoadedPolicy, PolicyError> {
        let rego = RefCell::new(self.rego.clone());
        let policy = self.parse()?.with_rego(|path| {
            let read = || files.open(path).and_then(crate::rego::read).map_err(|error| error.to_string());
            rego.borrow_mut().entry(path.into()).or_insert_with(read).clone()
        });
        Ok(LoadedPolicy { policy, source: Self { rego: rego.into_inner(), ..self }, files })
    }
}

impl Deref for LoadedPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}
