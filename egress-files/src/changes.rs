//! How a layer differs from its real folder, and writing such a difference to the real folder.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use egress_proto::StoredLayer;
use egress_system::clock::{born_at, changed_at};
use egress_system::held::Held;
use nix::unistd::Uid;

/// The mode of an empty file that a sandbox has made in its layer only to mount on.
pub const MOUNT_POINT_MODE: u32 = 0o1600;
/// Ends the name of every file that has been put aside for the person to look at.
pub const ASIDE: &str = "egress-held";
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    NewFolder,
    FolderMode,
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
    /// When the layer took the place of the real file.
    since: i64,
    /// The last change to the real file that this would replace or remove, or to anything in it.
    pub real_time: Option<i64>,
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

impl Change {
    /// Whether the real file has changed since the layer took its place. The sandbox does not see that.
    pub fn hides_an_edit(&self) -> bool {
        self.real_time.is_some_and(|time| time > self.since)
    }

    fn new(path: PathBuf, effect: Effect, own: &Metadata, real: Option<&Held>) -> Self {
        let real_time =
            real.filter(|_| !matches!(effect, Effect::Moved(_) | Effect::FolderMode)).map(last_change);
        Self { path, effect, time: changed_at(own), since: born_at(own), real_time }
    }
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
        self.apply_at(path, path, effect)
    }

    /// Like [`Changes::apply`], for what the layer has at `path`, but at `place` in the real folder.
    pub fn apply_at(&self, path: &Path, place: &Path, effect: &Effect) -> io::Result<()> {
        let is_missing =
            |path: &Path| self.real.below(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if *effect == Effect::Removed && is_missing(place)
            || *effect == Effect::Unchanged && !is_missing(place)
        {
            return Ok(());
        } else if let Some(parents) =
            path.parent().zip(place.parent()).filter(|(_, parent)| is_missing(parent))
        {
            self.apply_at(parents.0, parents.1, &Effect::NewFolder)?;
        }
        let ((_folder, target), source) = (self.real.entry(place)?, || self.upper.below(path));
        let real = target.symlink_metadata().ok();
        let remove = || match &real {
            Some(found) if found.is_dir() => fs::remove_dir_all(&target),
            Some(_) => fs::remove_file(&target),
            None => Ok(()),
        };
        match effect {
            Effect::Unreadable => Err(io::Error::other("it cannot be read")),
            Effect::Removed => remove(),
            Effect::Moved(from) => {
                self.real.entry(from).and_then(|(_folder, from)| fs::rename(from, &target))
            }
            Effect::NewFolder | Effect::FolderMode => {
                if !real.as_ref().is_some_and(Metadata::is_dir) {
                    remove().and_then(|()| fs::create_dir(&target))?;
                }
                let mode = source()?.metadata()?.mode() & 0o1777 | 0o700;
                fs::set_permissions(self.real.below(place)?.path(), Permissions::from_mode(mode))
            }
            // A new file would be another user's, and would leave the real one's other names behind.
            _ if real.as_ref().is_some_and(|found| {
                found.is_file() && (found.uid() != Uid::effective().as_raw() || found.nlink() > 1)
            }) =>
            {
                let mut text = source()?.file(File::options().read(true))?;
                io::copy(
                    &mut text,
                    &mut self.real.below(place)?.file(File::options().write(true).truncate(true))?,
                )
                .map(drop)
            }
            Effect::Added | Effect::Changed | Effect::Unchanged => {
                let draft = target.with_file_name(format!(".egress-draft-{}", std::process::id()));
                let make_way = || if real.as_ref().is_some_and(Metadata::is_dir) { remove() } else { Ok(()) };
                let replaced = copy(&source()?, &draft)
                    .and_then(|()| make_way())
                    .and_then(|()| fs::rename(&draft, &target));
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
        let own = upper.metadata()?;
        let Some(names) =
            upper.names().ok().filter(|_| folder.components().count() <= StoredLayer::MAX_DEPTH)
        else {
            changes.push(Change::new(folder.into(), Effect::Unreadable, &own, None));
            return Ok(());
        };
        if let Some(real) = real.filter(|_| (self.detached)(folder) == Some(None)) {
            let gone = real.names().into_iter().flatten().filter(|name| names.binary_search(name).is_err());
            let gone = gone.filter(|name| !(self.skip)(&folder.join(name)));
            changes.extend(gone.map(|name| {
                Change::new(folder.join(&name), Effect::Removed, &own, real.below(name).ok().as_ref())
            }));
        }
        for (name, path) in
            names.iter().map(|name| (name, folder.join(name))).filter(|(_, path)| !(self.skip)(path))
        {
            // A running sandbox may have removed it.
            let Ok(entry) = upper.below(name) else { continue };
            let found = entry.metadata()?;
            let moved_from = found.is_dir().then(|| (self.detached)(&path)).flatten().flatten();
            let counterpart = match &moved_from {
                Some(from) => self.real.below(from).ok(),
                None => real.and_then(|real| real.below(name).ok()),
            };
            let real_folder =
                counterpart.as_ref().and_then(|real| real.metadata().ok()).filter(Metadata::is_dir);
            // Overlayfs marks what is removed with a device.
            let is_removed = found.file_type().is_char_device();
            let effect = match (&counterpart, moved_from, &real_folder) {
                (Some(_), Some(from), _) => Some(Effect::Moved(from)),
                (.., Some(real)) if found.is_dir() => {
                    (real.mode() & 0o1777 != found.mode() & 0o1777).then_some(Effect::FolderMode)
                }
                _ if found.is_dir() => Some(Effect::NewFolder),
                (real, ..) if is_removed => real.is_some().then_some(Effect::Removed),
                _ if !found.is_file() && !found.is_symlink() || is_a_mount_point(&found) => None,
                (None, ..) => Some(Effect::Added),
                (Some(real), ..) if is_same(&entry, real).unwrap_or(false) => Some(Effect::Unchanged),
                (Some(_), ..) => Some(Effect::Changed),
            };
            if let Some(effect) = effect {
                let change = Change::new(path.clone(), effect, &found, counterpart.as_ref());
                // Those devices share one inode, so their folder tells their age better.
                changes.push(Change {
                    time: if is_removed { change.time.min(changed_at(&own)) } else { change.time },
                    ..change
                });
            }
            if found.is_dir() {
                self.add(&entry, counterpart.as_ref().filter(|_| real_folder.is_some()), &path, changes)?;
            }
        }
        Ok(())
    }
}

/// Of a file, or of a folder and all that can be read in it.
fn last_change(top: &Held) -> i64 {
    let (mut last, mut folders) = (
        top.metadata().map_or(0, |found| changed_at(&found)),
        Vec::from_iter(top.is_dir().then(|| top.path())),
    );
    while let Some(folder) = folders.pop() {
        for (found, entry) in fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Some((entry.metadata().ok()?, entry)))
        {
            last = last.max(changed_at(&found));
            folders.extend(found.is_dir().then(|| entry.path()));
        }
    }
    last
}

fn is_a_mount_point(found: &Metadata) -> bool {
    found.len() == 0 && found.mode() & 0o7777 == MOUNT_POINT_MODE
}

fn is_same(one: &Held, other: &Held) -> io::Result<bool> {
    let (first, second) = (one.metadata()?, other.metadata()?);
    if (first.mode(), first.len()) != (second.mode(), second.len()) {
        return Ok(false);
    } else if first.is_symlink() {
        return Ok(one.link_target()? == other.link_target()?);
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
        return symlink(source.link_target()?, target);
    }
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(target)?;
    io::copy(&mut source.file(File::options().read(true))?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(found.mode() & 0o777))?;
    copy.set_modified(found.modified()?)
}
