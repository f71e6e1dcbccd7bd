//! Follows a path's links, and says which those were and whether a sandbox could have made one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use egress_proto::OnceWritable;
use egress_system::clock::changed_at;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

pub(crate) struct Resolved {
    /// With no link in it. Its end need not exist.
    pub(crate) real: PathBuf,
    pub(crate) links: Vec<PathBuf>,
}

/// `path` with every link followed. Its end need not exist.
pub fn real_path(path: &Path) -> PathBuf {
    resolve(path).real
}

pub(crate) fn resolve(path: &Path) -> Resolved {
    resolve_from(Path::new("/"), path)
}

/// `start` must have no link in it.
pub(crate) fn resolve_from(start: &Path, path: &Path) -> Resolved {
    let mut resolved = Resolved { real: start.into(), links: Vec::new() };
    resolved.follow(path);
    resolved
}

impl Resolved {
    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::ParentDir => _ = self.real.pop(),
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => self.real = "/".into(),
                Component::Normal(name) => {
                    self.real.push(name);
                    if self.links.len() < MAX_LINKS
                        && let Ok(target) = fs::read_link(&self.real)
                    {
                        self.links.push(self.real.clone());
                        self.real.pop();
                        self.follow(&target);
                    }
                }
            }
        }
    }
}

/// Whether a sandbox of `uid` could have put this entry here.
pub(crate) fn may_be_planted(entry: &Path, uid: u32, once_writable: &OnceWritable) -> bool {
    if uid != 0 && entry.symlink_metadata().is_ok_and(|found| found.uid() == 0) {
        return false;
    }
    let mut above =
        entry.ancestors().skip(1).filter_map(|folder| Some((folder, *once_writable.get(folder)?)));
    above.any(|(folder, since)| {
        // A link can also be brought here by renaming a folder above it.
        let mut between = entry.ancestors().take_while(|path| *path != folder);
        between.any(|path| path.symlink_metadata().is_ok_and(|found| changed_at(&found) >= since))
    })
}
