//! An agent's `files` key: how its view of the files differs from the default one.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Invalid, quote};

/// Each path is absolute, or starts at `~` or at the working folder. Only a run knows where those two are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Files {
    pub write: BTreeSet<PathBuf>,
    pub read: BTreeSet<PathBuf>,
    pub hide: BTreeSet<PathBuf>,
    /// The credential stores that its presets show, from the home folder.
    pub shown_by_presets: BTreeSet<PathBuf>,
}

impl Files {
    /// Reads one path of the key or of its flags.
    pub fn path(text: &str) -> Result<PathBuf, Invalid> {
        let cause = if text.is_empty() || text.contains(char::is_control) {
            "is not a path"
        } else if text.starts_with('$') || text.starts_with('~') && !Path::new(text).starts_with("~") {
            "is not expanded; only `~` is, to the home folder of the command's user"
        } else if text.contains('*') {
            "has a wildcard, which `files` does not take; name each file, or their folder"
        } else if text.contains("://") {
            "is a URL; `files` takes paths"
        } else {
            let path: PathBuf =
                Path::new(text).components().filter(|part| *part != Component::CurDir).collect();
            // `./~` is a file of that name.
            let needs_dot = path.as_os_str().is_empty() || path.starts_with("~") && !text.starts_with('~');
            return Ok(if needs_dot { Path::new(".").join(path).components().collect() } else { path });
        };
        Err(Invalid(format!("{} {cause}", quote(text))))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the whole machine is writable, with no layer and no protected file.
    pub fn writes_everywhere(&self) -> bool {
        self.write.contains(Path::new("/"))
    }

    pub(crate) fn extend(&mut self, other: &Files) {
        self.write.extend(other.write.iter().cloned());
        self.read.extend(other.read.iter().cloned());
        self.hide.extend(other.hide.iter().cloned());
    }
}
