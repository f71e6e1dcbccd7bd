//! Searches folders, nearest first, for what a person's tools run unasked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, open, statat};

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
/// A build's folder is known by one of these files, and by a path with one of the names below. The file alone would let
/// a command take any folder out of the search.
const MARKS_OF_A_BUILD: [&str; 4] = [".cargo-checksum.json", "cachedir.tag", "cmakecache.txt", "pyvenv.cfg"];
const NAMES_OF_A_BUILD: [&str; 8] = ["build", "cache", "env", "out", "target", "tox", "vendor", "venv"];
/// The other names that matter, besides folders and names that start with a dot.
const OF_A_GIT_FOLDER: [&str; 4] = ["commondir", "head", "objects", "refs"];
/// Of one protected folder.
const MAX_ENTRIES: usize = 10_000;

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
    /// As far as can be afforded twice a second, and into no package or build.
    Near,
    /// For a folder of `write`, which may be a whole disk. Into no package or build either.
    Far,
    /// Everywhere but in packages and builds.
    Own,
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
}

impl Reach {
    /// In entries. Opening a folder counts as [`Reach::FOLDER`] of them.
    fn budget(self) -> usize {
        match self {
            Reach::Near => 2_000,
            Reach::Far => 20_000,
            Reach::Own | Reach::Whole => 20_000_000,
        }
    }

    const FOLDER: usize = 30;
}

impl Survey {
    /// Searches the working folder as far as `reach`, and the other roots no further than [`Reach::Far`].
    pub(crate) fn of(
        roots: &[PathBuf],
        working_folder: Option<&Path>,
        places: &Places,
        reach: Reach,
    ) -> Self {
        let (mut survey, mut buffer) = (Self::default(), Vec::with_capacity(32 << 10));
        for root in roots {
            let is_cut_short = reach != Reach::Near && Some(root.as_path()) != working_folder;
            survey.search(root, roots, places, if is_cut_short { Reach::Far } else { reach }, &mut buffer);
        }
        survey
    }

    fn search(
        &mut self,
        root: &Path,
        roots: &[PathBuf],
        places: &Places,
        reach: Reach,
        buffer: &mut Vec<u8>,
    ) {
        // Each with whether it lies in a package or a build.
        let (mut queue, mut left) = (VecDeque::from([(root.to_owned(), false)]), reach.budget());
        while let Some((folder, is_built)) = queue.pop_front() {
            let (is_a_root, is_left_out) = (folder == root, |is_built| is_built && reach != Reach::Whole);
            // However large a root is, all of it is read.
            let mut of_the_root = Reach::Whole.budget();
            let left = if is_a_root { &mut of_the_root } else { &mut left };
            let Some(entries) = (!is_left_out(is_built)).then(|| list(&folder, left, buffer)).flatten()
            else {
                self.unsearched.insert(folder);
                continue;
            };
            let has = |wanted: &str| entries.iter().any(|(name, ..)| name == wanted);
            let is_built =
                is_built || MARKS_OF_A_BUILD.into_iter().any(has) && is_named_like_a_build(&folder, root);
            if is_left_out(is_built) {
                self.unsearched.insert(folder);
                continue;
            }
            // Git takes such a folder for a repository, whatever its name.
            if has("head") && (has("objects") && has("refs") || has("commondir")) {
                self.add_git_folder(&folder);
                if is_a_root && !has(".git") && places.at(&folder).cause == crate::Cause::GitFolder {
                    continue;
                }
            }
            for (name, path, kind) in entries {
                if self.take(&name, &path, kind, is_built)
                    && places.0.get(&path).is_none_or(|place| place.is_written())
                    && !roots.contains(&path)
                {
                    queue.push_back((path, is_built || OF_PACKAGES.contains(&name.as_str())));
                }
            }
        }
    }

    /// Says whether the entry is a folder to search.
    fn take(&mut self, name: &str, path: &Path, kind: FileType, is_built: bool) -> bool {
        let partly = PARTLY.iter().find(|(folder, _)| *folder == name).filter(|_| !is_built);
        if name == ".git" {
            self.work_trees.extend(path.parent().map(PathBuf::from));
            if kind == FileType::Directory {
                self.add_git_folder(path);
            } else {
                self.found.insert(path.into(), Kind::Pointer);
            }
            return false;
        } else if SETTINGS.contains(&name) && !is_built || partly.is_some() && kind == FileType::Symlink {
            self.found.insert(path.into(), Kind::Settings);
        } else if let Some((_, entries)) = partly {
            let present =
                entries.iter().map(|entry| path.join(entry)).filter(|entry| entry.symlink_metadata().is_ok());
            self.found.extend(present.map(|entry| (entry, Kind::Settings)));
        }
        kind == FileType::Directory
    }

    /// Also those of its submodules and further work trees.
    fn add_git_folder(&mut self, folder: &Path) {
        let mut folders = vec![(folder.to_owned(), true)];
        while let Some((folder, is_one)) = folders.pop() {
            if !is_one {
                // A submodule's name may have slashes.
                let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
                let inner = entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path());
                folders
                    .extend(inner.map(|path| (path.clone(), path.join("HEAD").symlink_metadata().is_ok())));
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

/// All that is at or below `path` and is no folder. `None` if that cannot be told, or is too much.
pub(crate) fn files_in(path: &Path) -> Option<Vec<(PathBuf, Metadata)>> {
    let (mut waiting, mut files) = (vec![path.to_owned()], Vec::new());
    for _ in 0..MAX_ENTRIES {
        let Some(path) = waiting.pop() else { return Some(files) };
        match path.symlink_metadata().ok()? {
            found if found.is_dir() => {
                waiting.extend(fs::read_dir(path).ok()?.flatten().take(MAX_ENTRIES).map(|entry| entry.path()))
            }
            found => files.push((path, found)),
        }
    }
    None
}

fn is_named_like_a_build(folder: &Path, root: &Path) -> bool {
    let names = folder.strip_prefix(root).into_iter().flatten();
    names
        .map(OsStr::to_string_lossy)
        .any(|name| name.split(['.', '-', '_']).any(|word| NAMES_OF_A_BUILD.contains(&word)))
}

/// The entries that matter, each with its name in lower case, as some file systems make no difference. `None` if the
/// folder cannot be read, or has more entries than are `left`.
fn list(folder: &Path, left: &mut usize, buffer: &mut Vec<u8>) -> Option<Vec<(String, PathBuf, FileType)>> {
    *left = left.checked_sub(Reach::FOLDER)?;
    let opened = open(folder, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut listing, mut entries) = (RawDir::new(&opened, buffer.spare_capacity_mut()), Vec::new());
    while let Some(entry) = listing.next() {
        *left = left.checked_sub(1)?;
        let entry = entry.ok()?;
        let (name, mut kind) = (entry.file_name().to_bytes(), entry.file_type());
        if kind == FileType::Unknown {
            kind = statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(kind, |found| FileType::from_raw_mode(found.st_mode));
        }
        let is_listed = |listed: &&str| name.eq_ignore_ascii_case(listed.as_bytes());
        let matters = kind == FileType::Directory
            || name.starts_with(b".")
            || MARKS_OF_A_BUILD.iter().chain(&OF_A_GIT_FOLDER).any(is_listed);
        if matters && name != b"." && name != b".." {
            entries.push((
                String::from_utf8_lossy(name).to_ascii_lowercase(),
                folder.join(OsStr::from_bytes(name)),
                kind,
            ));
        }
    }
    Some(entries)
}
