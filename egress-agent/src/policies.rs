//! Policy files as the commands of `egress` read them: directly, and knowing the scanner's kinds of secret.

use std::path::Path;

use anyhow::Result;
use egress_content::scan::secret_kinds;
use egress_policy::{Policy, PolicyError};
use egress_proto::PolicyFile;
use egress_system::policy_file::{self, FileAccess, LoadedPolicy};

/// The policy and its text, for a command that only looks at it. The error is a [`PolicyError`] when the
/// file was read but is invalid.
pub(crate) fn read(path: &Path) -> Result<(Policy, String)> {
    let loaded = policy_file::load(policy_file::read_file(path)?, FileAccess::default(), &secret_kinds())?;
    Ok((loaded.policy, loaded.source.text))
}

pub(crate) fn parse(source: &PolicyFile) -> Result<Policy, PolicyError> {
    policy_file::parse(source, &secret_kinds())
}

pub(crate) fn load(source: PolicyFile, state_dir: &Path) -> Result<LoadedPolicy, PolicyError> {
    let files = FileAccess::direct(&source, state_dir);
    policy_file::load(source, files, &secret_kinds())
}
