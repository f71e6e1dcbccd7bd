//! What a layout depends on besides the policy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::unistd::User;

use crate::resolve::resolve;

pub struct Caller {
    /// The command's.
    pub uid: u32,
    pub working_folder: PathBuf,
    /// Whether nothing but an overlay keeps the command from a Unix socket that appears later.
    pub needs_overlays: bool,
    /// False for `egress explain`, which makes no missing folder, and also asks about stores that are not there.
    pub is_a_run: bool,
    /// The account's, and then that of `HOME` if it is another.
    pub homes: Vec<PathBuf>,
    variables: BTreeMap<OsString, OsString>,
}

impl Caller {
    /// The command runs as `uid` in this process's working folder, with its variables and `changed` ones.
    pub fn new(uid: u32, changed: &[(&str, OsString)]) -> Self {
        let changed = changed.iter().map(|(name, value)| (name.into(), value.clone()));
        let variables: BTreeMap<_, _> = std::env::vars_os().chain(changed).collect();
        let of_account = User::from_uid(uid.into()).ok().flatten().map(|account| account.dir);
        let named = of_account.into_iter().chain(variables.get(&OsString::from("HOME")).map(PathBuf::from));
        let mut homes =
            Vec::from_iter(named.filter(|home| home.is_absolute()).map(|home| resolve(&home).real));
        homes.dedup();
        let working_folder = std::env::current_dir().unwrap_or("/".into());
        Self { uid, working_folder, needs_overlays: false, is_a_run: false, homes, variables }
    }

    /// A path of the `files` key. `None` if it starts at a home folder and there is none.
    pub fn expand(&self, path: &Path) -> Option<PathBuf> {
        match path.strip_prefix("~") {
            Ok(rest) => Some(self.homes.first()?.join(rest)),
            Err(_) => Some(self.working_folder.join(path)),
        }
    }

    /// The absolute paths in a variable, between colons.
    pub(crate) fn paths_in(&self, variable: &str) -> Vec<PathBuf> {
        let value = self.variables.get(&OsString::from(variable));
        value.into_iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute()).collect()
    }
}
