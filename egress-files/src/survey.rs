//! Searches folders, nearest first, for what a person's tools run unasked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};

use crate::layout::Places;

/// Editors' tasks, shells' and git's hooks, and agents' settings and lists of MCP servers.
const SETTINGS: [&str; 9] =
    [".agents", ".codex", ".envrc", ".gemini", ".husky", ".idea", ".mcp.json", ".vscode", ".zed"];
/// Of these folders only some entries, as their agents also keep notes and work trees there.
const PARTLY: [(&str, &[&str]); 2] = [
    (".claude", &["agents", "commands", "hooks", "settings.json", "settings.local.json", "skills"]),
    (
        ".cursor",
        &["cli.json", "commands", "environment.json", "hooks", "hooks.json", "mcp.json", "worktrees.json"],
    ),
];
const IN_A_GIT_FOLDER: [(&str, Kind); 5] = [
    ("commondir", Kind::CommonDir),
    ("config", Kind::GitConfig),
    ("config.worktree", Kind::GitConfig),
    ("hooks", Kind::Hooks),
    ("info/attributes", Kind::Attributes),
];
/// Nobody opens a package that has been installed, and its folder must stay removable. But git enters any folder that
/// the index names, so repositories are looked for there too.
const OF_PACKAGES: [&str; 2] = ["node_modules", "site-packages"];
const MARKS_OF_A_BUILD: [&str; 3] = ["cachedir.tag", "cmakecache.txt", "pyvenv.cfg"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Settings,
    /// A `.git` that is a file or a link.
    Pointer,
    CommonDir,
    GitConfig,
    Hooks,
    Attributes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// As far as a start can afford, and into no package or build.
    Near,
    Whole,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) found: BTreeMap<PathBuf, Kind>,
    pub(crate) git_folders: BTreeSet<PathBuf>,
    /// The folders that have a `.git`.
    pub(crate) work_trees: BTreeSet<PathBuf>,
    /// The folders that were not searched, with all that is in them.
    pub(crate) unsearched: BTreeSet<PathBuf>,
    /// Each with whether it lies in a package or a build.
    queue: VecDeque<(PathBuf, bool)>,
}

impl Reach {
    /// In entries. Opening a folder counts as [`Reach::FOLDER`] of them.
    fn budget(self) -> usize {
        if self == Reach::Near { 4_000 } else { 20_000_000 }
    }

    const FOLDER: usize = 30;
}

impl Survey {
    pub(crate) fn of(roots: &[PathBuf], places: &Places, reach: Reach) -> Self {
        let mut survey =
            Self { queue: roots.iter().map(|root| (root.clone(), false)).collect(), ..Self::default() };
        let mut left = reach.budget();
        while let Some((folder, is_built)) = survey.queue.pop_front() {
            let is_a_root = roots.contains(&folder);
            // However large a root is, all of it is read.
            let most = if is_a_root { Reach::Whole.budget() } else { left };
            let is_left_out = most == 0 || is_built && reach == Reach::Near;
            let Some(entries) = (!is_left_out).then(|| list(&folder, most)).flatten() else {
                // A folder that is too large has used up the rest.
                left = if is_left_out || fs::read_dir(&folder).is_err() { left } else { 0 };
                survey.unsearched.insert(folder);
                continue;
            };
            left = left.saturating_sub(Reach::FOLDER + entries.len());
            let has = |wanted: &str| entries.iter().any(|(name, ..)| name == wanted);
            let is_built = is_built || !is_a_root && MARKS_OF_A_BUILD.into_iter().any(has);
            if is_built && reach == Reach::Near {
                survey.unsearched.insert(folder);
                continue;
            }
            // Git takes such a folder for a repository, whatever its name.
            if has("head") && (has("objects") && has("refs") || has("commondir")) {
                survey.add_git_folder(&folder);
                if is_a_root && !has(".git") && places.at(&folder).cause == crate::Cause::GitFolder {
                    continue;
                }
            }
            for (name, path, kind) in entries {
                if survey.take(&name, &path, kind, is_built)
                    && places.0.get(&path).is_none_or(|place| place.is_written())
                    && !roots.contains(&path)
                {
                    survey.queue.push_back((path, is_built || OF_PACKAGES.contains(&name.as_str())));
                }
            }
        }
        survey
    }

    /// Says whether the entry is a folder to search.
    fn take(&mut self, name: &str, path: &Path, kind: FileType, is_built: bool) -> bool {
        let partly = PARTLY.iter().find(|(folder, _)| *folder == name).filter(|_| !is_built);
        if name == ".git" {
            self.work_trees.extend(path.parent().map(PathBuf::from));
            if kind.is_dir() {
                self.add_git_folder(path);
            } else {
                self.found.insert(path.into(), Kind::Pointer);
            }
            return false;
        } else if SETTINGS.contains(&name) && !is_built || partly.is_some() && kind.is_symlink() {
            self.found.insert(path.into(), Kind::Settings);
        } else if let Some((_, entries)) = partly {
            let present =
                entries.iter().map(|entry| path.join(entry)).filter(|entry| entry.symlink_metadata().is_ok());
            self.found.extend(present.map(|entry| (entry, Kind::Settings)));
        }
        kind.is_dir()
    }

    /// Also those of its submodules and further work trees.
    pub(crate) fn add_git_folder(&mut self, folder: &Path) {
        let mut folders = vec![(folder.to_owned(), true)];
        while let Some((folder, is_one)) = folders.pop() {
            if !is_one {
                // A submodule's name may have slashes.
                let inner = list(&folder, Reach::Whole.budget())
                    .into_iter()
                    .flatten()
                    .filter(|(.., kind)| kind.is_dir());
                folders.extend(
                    inner.map(|(_, path, _)| (path.clone(), path.join("HEAD").symlink_metadata().is_ok())),
                );
            } else if self.git_folders.insert(folder.clone()) {
                for (name, kind) in IN_A_GIT_FOLDER {
                    let file = folder.join(name);
                    // If `info` is a link, it is the link that has to stay or go.
                    let file = file
                        .parent()
                        .filter(|parent| parent.is_symlink())
                        .map_or(file.clone(), PathBuf::from);
                    self.found.extend(file.symlink_metadata().ok().map(|_| (file, kind)));
                }
                let inner = ["modules", "worktrees"].map(|name| folder.join(name));
                folders.extend(
                    inner
                        .into_iter()
                        .filter(|inner| !inner.is_symlink() && inner.is_dir())
                        .map(|inner| (inner, false)),
                );
            }
        }
    }
}

pub(crate) fn is_settings(path: &Path) -> bool {
    let mut partly = PARTLY
        .iter()
        .flat_map(|(folder, entries)| entries.iter().map(move |entry| Path::new(folder).join(entry)));
    SETTINGS.iter().any(|name| path.ends_with(name)) || partly.any(|name| path.ends_with(name))
}

/// Each entry with its name in lower case, as some file systems make no difference. `None` past `most` entries.
fn list(folder: &Path, most: usize) -> Option<Vec<(String, PathBuf, FileType)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).ok()?.flatten() {
        let (name, kind) =
            (entry.file_name().to_string_lossy().to_ascii_lowercase(), entry.file_type().ok()?);
        if entries.len() == most {
            return None;
        }
        entries.push((name, entry.path(), kind));
    }
    Some(entries)
}
