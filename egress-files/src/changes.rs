//! How a layer differs from its real folder, and writing such a difference to the real folder.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use egress_system::clock::changed_at;
use egress_system::held::Held;
use serde::Serialize;

/// The mode of an empty file that a sandbox has made in its layer only to mount on.
pub const MOUNT_POINT_MODE: u32 = 0o1600;
const MAX_DEPTH: usize = 128;
/// Caches, and the state of well-known clients. Each is the start of a path from the home folder.
#[rustfmt::skip]
const ROUTINE: [&str; 41] = [
    ".bash_history", ".bun/install", ".cache/", ".cargo/.", ".cargo/git/", ".cargo/registry/", ".claude.json", ".claude/",
    ".codex/", ".config/chromium/", ".config/configstore/", ".config/go/", ".config/google-chrome/", ".config/uv/uv-receipt",
    ".cursor/", ".dbus/", ".gemini/", ".gradle/", ".java/", ".lesshst", ".local/share/claude/", ".local/share/pki/",
    ".local/share/pnpm/", ".local/share/uv/", ".local/share/virtualenv/", ".local/state/", ".m2/repository/", ".node-gyp/",
    ".node_repl_history", ".npm/", ".nuget/", ".pki/", ".python_history", ".rustup/", ".sqlite_history", ".ssh/known_hosts",
    ".viminfo", ".wget-hsts", ".yarn/", ".zsh_history", "go/pkg/",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    NewFolder,
    Added,
    Changed,
    /// The layer has a copy that is the same as the real file, and would hide later edits of that.
    Unchanged,
    Removed,
    /// A folder, from this path.
    Moved(PathBuf),
    /// A folder that is closed, or lies too deep.
    Unreadable,
}

pub struct Change {
    /// From the layer's folder.
    pub path: PathBuf,
    pub effect: Effect,
    /// When the sandbox made it.
    pub time: i64,
    /// Whether the real file has changed since then. The sandbox does not see that.
    pub hides_an_edit: bool,
}

pub struct Changes<'a> {
    pub upper: &'a Held,
    pub real: &'a Held,
    /// For a folder of the layer: `Some(None)` if it is in place of the real one, and `Some(from)` if it was renamed.
    pub detached: &'a dyn Fn(&Path) -> Option<Option<PathBuf>>,
    /// What to leave out, with all that is in it.
    pub skip: &'a dyn Fn(&Path) -> bool,
}

/// Whether a path in the layer on `folder` is in a cache, or in the state of a well-known client.
pub fn is_routine(folder: &Path, path: &Path) -> bool {
    // A part of home that has been moved, such as to /data/cache, mostly keeps its name.
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let paths =
        [format!("{}/", path.display()), format!(".{}/{}/", name.trim_start_matches('.'), path.display())];
    paths.iter().any(|path| ROUTINE.iter().any(|start| path.starts_with(start)))
}

impl Changes<'_> {
    /// A folder comes before what is in it.
    pub fn list(&self) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        self.add(self.upper, Some(self.real), Path::new(""), &mut changes)?;
        Ok(changes)
    }

    /// Makes the real folder as the layer has it, at one path. It follows no link on either side.
    pub fn apply(&self, Change { path, effect, .. }: &Change) -> io::Result<()> {
        for folder in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
            if *effect != Effect::Removed
                && self.real.below(folder).is_err_and(|error| error.kind() == ErrorKind::NotFound)
            {
                self.apply(&Change {
                    path: folder.into(),
                    effect: Effect::NewFolder,
                    time: 0,
                    hides_an_edit: false,
                })?;
            }
        }
        let (_folder, target) = self.real.entry(path)?;
        let remove = || match target.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&target),
            Ok(_) => fs::remove_file(&target),
            Err(_) => Ok(()),
        };
        let source = || self.upper.below(path);
        match effect {
            Effect::Unchanged => Ok(()),
            Effect::Unreadable => Err(io::Error::other("it cannot be read")),
            Effect::Removed => remove(),
            Effect::Moved(from) => {
                self.real.entry(from).and_then(|(_folder, from)| fs::rename(from, &target))
            }
            Effect::NewFolder if self.real.below(path).is_ok_and(|found| found.is_dir()) => Ok(()),
            Effect::NewFolder => {
                remove().and_then(|()| fs::create_dir(&target))?;
                let mode = source()?.metadata()?.mode() & 0o1777 | 0o700;
                fs::set_permissions(self.real.below(path)?.path(), Permissions::from_mode(mode))
            }
            Effect::Added | Effect::Changed => {
                let draft = target.with_file_name(format!(".egress-draft-{}", std::process::id()));
                let replaced = copy(&source()?, &draft).and_then(|()| {
                    if target.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                        remove()?;
                    }
                    fs::rename(&draft, &target)
                });
                replaced.inspect_err(|_| drop(fs::remove_file(&draft)))
            }
        }
    }

    fn add(
        &self,
        upper: &Held,
        real: Option<&Held>,
        folder: &Path,
        changes: &mut Vec<Change>,
    ) -> io::Result<()> {
        let time = changed_at(&upper.metadata()?);
        let Some(names) = upper.names().ok().filter(|_| folder.components().count() <= MAX_DEPTH) else {
            changes.push(Change {
                path: folder.into(),
                effect: Effect::Unreadable,
                time,
                hides_an_edit: false,
            });
            return Ok(());
        };
        if let Some(real) = real.filter(|_| (self.detached)(folder) == Some(None)) {
            let gone = real.names().into_iter().flatten().filter(|name| names.binary_search(name).is_err());
            let gone = gone.map(|name| folder.join(name)).filter(|path| !(self.skip)(path));
            changes.extend(gone.map(|path| Change {
                path,
                effect: Effect::Removed,
                time,
                hides_an_edit: false,
            }));
        }
        for (name, path) in
            names.iter().map(|name| (name, folder.join(name))).filter(|(_, path)| !(self.skip)(path))
        {
            // A running sandbox may have removed it.
            let Ok(entry) = upper.below(name) else { continue };
            let (found, moved_from) =
                (entry.metadata()?, entry.is_dir().then(|| (self.detached)(&path)).flatten().flatten());
            let counterpart = match &moved_from {
                Some(from) => self.real.below(from).ok(),
                None => real.and_then(|real| real.below(name).ok()),
            };
            // The marks of removed files share one inode, so their folder tells their age better.
            let time = if found.file_type().is_char_device() {
                changed_at(&found).min(time)
            } else {
                changed_at(&found)
            };
            let other = counterpart.as_ref().and_then(|real| real.metadata().ok());
            let hides_an_edit =
                !found.is_dir() && other.as_ref().is_some_and(|other| changed_at(other) > time);
            let effect = match (&counterpart, moved_from) {
                (Some(_), Some(from)) => Some(Effect::Moved(from)),
                _ if found.is_dir() => other.is_none_or(|other| !other.is_dir()).then_some(Effect::NewFolder),
                // Overlayfs marks what is removed with a device.
                (real, _) if found.file_type().is_char_device() => real.is_some().then_some(Effect::Removed),
                _ if !found.is_file() && !found.is_symlink() || is_a_mount_point(&found) => None,
                (None, _) => Some(Effect::Added),
                (Some(real), _) => Some(if is_same(&entry, real).unwrap_or(false) {
                    Effect::Unchanged
                } else {
                    Effect::Changed
                }),
            };
            changes.extend(effect.map(|effect| Change { path: path.clone(), effect, time, hides_an_edit }));
            if found.is_dir() {
                self.add(&entry, counterpart.as_ref().filter(|real| real.is_dir()), &path, changes)?;
            }
        }
        Ok(())
    }
}

fn is_a_mount_point(found: &Metadata) -> bool {
    found.len() == 0 && found.mode() & 0o7777 == MOUNT_POINT_MODE
}

fn link_target(link: &Held) -> io::Result<PathBuf> {
    let target = rustix::fs::readlinkat(link, "", Vec::new())?;
    Ok(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(target.into_bytes()).into())
}

fn is_same(one: &Held, other: &Held) -> io::Result<bool> {
    let (first, second) = (one.metadata()?, other.metadata()?);
    if (first.mode(), first.len()) != (second.mode(), second.len()) {
        return Ok(false);
    } else if first.is_symlink() {
        return Ok(link_target(one)? == link_target(other)?);
    }
    let open = |file: &Held| file.file(File::options().read(true)).map(BufReader::new);
    let (mut one, mut other) = (open(one)?, open(other)?);
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

/// Without set-user-id and the like.
fn copy(source: &Held, target: &Path) -> io::Result<()> {
    let found = source.metadata()?;
    if found.is_symlink() {
        return symlink(link_target(source)?, target);
    }
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(target)?;
    io::copy(&mut source.file(File::options().read(true))?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(found.mode() & 0o777))?;
    copy.set_modified(found.modified()?)
}
