//! The last policy that root used at each path, in `policies/`. A daemon starts on it when its own file is
//! bad, and a policy that is not root's is compared with it.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use egress_audit::Filter;
use egress_policy::PolicyError;
use egress_proto::{Accept, PolicyFile, Unaccepted};
use egress_system::files::{make_folder, replace_file_durably};
use egress_system::instance::Instance;
use egress_system::policy_file::{self, FileAccess, LoadedPolicy};
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub(crate) struct Copies {
    pub(crate) instance: Instance,
    pub(crate) secret_kinds: Vec<&'static str>,
}

impl Copies {
    pub(crate) fn load(&self, source: PolicyFile) -> Result<LoadedPolicy, PolicyError> {
        let files = FileAccess::direct(&source, &self.instance.state_dir);
        policy_file::load(source, files, &self.secret_kinds)
    }

    /// `None` if no policy at that path has been used.
    pub(crate) fn last(&self, file: &Path) -> Result<Option<LoadedPolicy>> {
        let copy = copy_of(&self.instance, file);
        let read = || match fs::read(&copy) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            stored => anyhow::Ok(Some(self.load(serde_json::from_slice(&stored?)?)?)),
        };
        read().with_context(|| format!("reading {}", copy.display()))
    }

    /// Passes a policy of root's, the first at its path, one that means the same as the last, and a change that
    /// root accepts.
    pub(crate) fn check(&self, policy: &LoadedPolicy, accept: &Accept) -> Result<(), Unaccepted> {
        if policy.source.owner.is_root() || accept.covers(policy.hash()) {
            return Ok(());
        }
        let changes = self.unaccepted_changes(policy).unwrap_or_else(|error| {
            Some(vec![format!("the changes cannot be shown, so read the whole file: {error:#}")])
        });
        changes.map_or(Ok(()), |changes| {
            Err(Unaccepted { file: policy.source.file.clone(), hash: policy.hash().into(), changes })
        })
    }

    pub(crate) fn remember(&self, policy: &LoadedPolicy) -> Result<()> {
        let content = serde_json::to_vec(&policy.source)?;
        for copy in paths_of(policy).iter().map(|path| copy_of(&self.instance, path)) {
            if !fs::read(&copy).is_ok_and(|stored| stored == content) {
                make_folder(&self.instance.policies(), 0o700)
                    .with_context(|| format!("writing {}", copy.display()))?;
                replace_file_durably(&copy, &content)?;
            }
        }
        Ok(())
    }

    fn unaccepted_changes(&self, policy: &LoadedPolicy) -> Result<Option<Vec<String>>> {
        let paths = paths_of(policy);
        let copies: Vec<_> =
            paths.iter().filter_map(|path| self.last(path).transpose()).collect::<Result<_>>()?;
        if copies.is_empty() && last_in_log(&self.instance, &paths).is_some_and(|hash| hash != policy.hash())
        {
            bail!("the copy of its last use is missing from {}", self.instance.policies().display());
        }
        let changed = copies.iter().find(|last| last.hash() != policy.hash());
        Ok(changed.map(|last| policy.changes_from(last).iter().map(ToString::to_string).collect()))
    }
}

/// The hash in the last `policy` record about one of `paths`. It counts only if a `rules` record follows some such
/// record: a log without those comes from a daemon that kept no copies.
fn last_in_log(instance: &Instance, paths: &BTreeSet<PathBuf>) -> Option<String> {
    let filter = Filter { events: vec!["policy".into(), "rules".into()], ..Filter::default() };
    let (mut named, mut copied) = (None, false);
    for record in egress_audit::records(&instance.state_dir, &filter).into_iter().flatten().flatten() {
        if record.event == "rules" {
            copied = named.is_some();
        } else if let Ok(Used { file, policy }) = serde_json::from_str(&record.line)
            && (paths.contains(&file) || file.canonicalize().is_ok_and(|real| paths.contains(&real)))
        {
            named = Some(policy);
        }
    }
    named.filter(|_| copied)
}

/// The fields of a `policy` record.
#[derive(Deserialize)]
struct Used {
    file: PathBuf,
    policy: String,
}

/// The path as root gave it, in which a link can be pointed elsewhere, and the file's own, to which other paths lead.
fn paths_of(policy: &LoadedPolicy) -> BTreeSet<PathBuf> {
    let given = &policy.source.file;
    given.canonicalize().into_iter().chain([given.clone()]).collect()
}

fn copy_of(instance: &Instance, file: &Path) -> PathBuf {
    let name = hex::encode(&Sha256::digest(file.as_os_str().as_encoded_bytes())[..16]);
    instance.policies().join(format!("{name}.json"))
}
