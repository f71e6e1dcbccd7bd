//! The last policy that root used at each path, in `policies/`. A daemon starts on it when its own file is
//! bad, and a policy that is not root's is compared with it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_proto::{Accept, PolicyFile, Unaccepted};
use egress_system::files::{make_folder, replace_file_durably};
use egress_system::instance::Instance;
use egress_system::policy_file::{self, LoadedPolicy};
use sha2::{Digest, Sha256};

/// `None` if no policy at that path has been used.
pub(super) fn last(instance: &Instance, file: &Path) -> Result<Option<LoadedPolicy>> {
    let copy = copy_of(instance, file);
    let read = || match fs::read(&copy) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        stored => anyhow::Ok(Some(policy_file::load(
            serde_json::from_slice::<PolicyFile>(&stored?)?,
            &instance.state_dir,
        )?)),
    };
    read().with_context(|| format!("reading {}", copy.display()))
}

/// Passes a policy of root's, the first at its path, one that means the same as the last, and a change that
/// root accepts.
pub(super) fn check(instance: &Instance, policy: &LoadedPolicy, accept: &Accept) -> Result<(), Unaccepted> {
    if policy.source.owner.is_root() || accept.covers(policy.hash()) {
        return Ok(());
    }
    let changes = match last(instance, &policy.source.file) {
        Ok(Some(last)) if last.hash() != policy.hash() => {
            policy.changes_from(&last).iter().map(ToString::to_string).collect()
        }
        Ok(_) => return Ok(()),
        Err(error) => vec![format!("the changes cannot be shown, so read the whole file: {error:#}")],
    };
    Err(Unaccepted { file: policy.source.file.clone(), hash: policy.hash().into(), changes })
}

pub(super) fn remember(instance: &Instance, policy: &LoadedPolicy) -> Result<()> {
    let (copy, content) = (copy_of(instance, &policy.source.file), serde_json::to_vec(&policy.source)?);
    if fs::read(&copy).is_ok_and(|stored| stored == content) {
        return Ok(());
    }
    make_folder(&instance.policies(), 0o700).with_context(|| format!("writing {}", copy.display()))?;
    replace_file_durably(&copy, &content)
}

fn copy_of(instance: &Instance, file: &Path) -> PathBuf {
    let name = hex::encode(&Sha256::digest(file.as_os_str().as_encoded_bytes())[..16]);
    instance.policies().join(format!("{name}.json"))
}
