//! A policy file from disk to a [`Policy`], with who owns it and how the files that it names are opened.

mod accept;
mod access;
mod owner;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result};
use egress_policy::{MAX_POLICY_BYTES, Policy, PolicyError};
use egress_proto::PolicyFile;

pub use accept::ask_to_accept;
pub use access::{Broker, FileAccess};

pub const DEFAULT_PATH: &str = "/etc/egress/policy.yaml";
const MAX_REGO_BYTES: u64 = 1 << 20;

/// A policy that is ready for use.
pub struct LoadedPolicy {
    pub policy: Policy,
    pub source: PolicyFile,
    pub files: FileAccess,
}

/// Whether the user could open the file.
pub fn is_readable_by(path: &Path, uid: u32) -> bool {
    uid == 0 || owner::act_as(&owner::user(uid), || File::open(path)).is_ok()
}

pub fn read_file(path: &Path) -> Result<PolicyFile> {
    let unreadable = || format!("cannot read the policy {}", path.display());
    // Paths in the policy must mean the same to a process with another working directory.
    let file = std::path::absolute(path).with_context(unreadable)?;
    // A pipe has no path to resolve.
    let chooser = owner::resolve(&file).ok().and_then(|(_, chooser)| chooser);
    let opened =
        owner::act_as(&chooser.clone().unwrap_or_default(), || File::open(&file)).with_context(unreadable)?;
    let owner = match chooser {
        Some(chooser) => chooser,
        None => owner::of_file(&opened.metadata().with_context(unreadable)?),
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
    Ok(PolicyFile { file, text, owner, rego: BTreeMap::new() })
}

/// The policy without its Rego files. `secret_kinds` are the scanner's.
pub fn parse(source: &PolicyFile, secret_kinds: &[&str]) -> Result<Policy, PolicyError> {
    Policy::parse_with(&source.file.to_string_lossy(), &source.text, secret_kinds)
}

/// Also reads the Rego files that the text names. One that is bad is an error only to whoever would run it.
pub fn load(
    source: PolicyFile,
    files: FileAccess,
    secret_kinds: &[&str],
) -> Result<LoadedPolicy, PolicyError> {
    let rego = RefCell::new(source.rego.clone());
    let policy = parse(&source, secret_kinds)?.with_rego(|path| {
        let read = || files.open(path).and_then(read_rego).map_err(|error| error.to_string());
        rego.borrow_mut().entry(path.into()).or_insert_with(read).clone()
    });
    Ok(LoadedPolicy { policy, source: PolicyFile { rego: rego.into_inner(), ..source }, files })
}

/// The text, the same however the file was saved.
fn read_rego(file: File) -> io::Result<String> {
    if file.metadata()?.len() > MAX_REGO_BYTES {
        return Err(io::Error::other("it is not a plain file of at most 1 MiB"));
    }
    Ok(io::read_to_string(file.take(MAX_REGO_BYTES))?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Deref for LoadedPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}
