//! One stored layer. Its files and the real ones are read and written with its user's rights, even for root.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use egress_files::{Change, Changes, Effect, is_routine};
use egress_proto::StoredLayer;
use egress_system::held::Held;
use egress_system::instance::Instance;
use egress_system::user;
use nix::unistd::{Uid, User};

pub(super) struct Layer {
    pub(super) stored: StoredLayer,
    pub(super) upper: Held,
}

impl Layer {
    pub(super) fn all(instance: &Instance, uid: Option<u32>) -> Result<Vec<Self>> {
        let list = |folder: PathBuf| match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .with_context(|| format!("cannot list {} (try sudo)", folder.display())),
        };
        let users = uid.map_or_else(
            || list(instance.layers()),
            |uid| Ok(vec![instance.layers().join(uid.to_string())]),
        )?;
        let mut folders = users.into_iter().map(list).collect::<Result<Vec<_>>>()?.concat();
        folders.retain(|folder| folder.join(StoredLayer::FILE).exists());
        folders.sort_unstable();
        let open = |folder: &PathBuf| {
            let stored = serde_json::from_slice(&fs::read(folder.join(StoredLayer::FILE))?)?;
            anyhow::Ok(Self { stored, upper: Held::open(folder.join(StoredLayer::UPPER))? })
        };
        let damaged = |folder: &Path| {
            format!("cannot read the layer in {}; the agent's next run mends it", folder.display())
        };
        folders.iter().map(|folder| open(folder).with_context(|| damaged(folder))).collect()
    }

    pub(super) fn owner(&self) -> String {
        format!("agent {} of {}", self.stored.agent, user::name_of(self.stored.uid))
    }

    pub(super) fn real_path(&self, inside: &Path) -> PathBuf {
        self.stored.folder.components().chain(inside.components()).collect()
    }

    pub(super) fn has(&self, inside: &Path) -> bool {
        self.upper.below(inside).is_ok()
    }

    /// Those at or below `inside`. Routine ones count with `all`, or if `inside` is routine itself.
    pub(super) fn changes(&self, inside: &Path, all: bool) -> Result<Vec<Change>> {
        let mut changes = self.with_changes(inside, all, |changes| changes.list())?;
        // The agent has not removed what it never saw.
        changes.retain(|change| {
            change.path.starts_with(inside)
                && change.effect != Effect::FolderMode
                && !(change.effect == Effect::Removed && self.is_masked(&change.path))
        });
        Ok(changes)
    }

    /// Returns what it has written.
    pub(super) fn apply(&self, inside: &Path, all: bool, force: bool) -> Result<Vec<Change>> {
        let (lock, mut changes) = (self.lock(), self.changes(inside, all)?);
        changes.retain(|change| self.is_masked(inside) || !self.is_masked(&change.path));
        // Which folders have been renamed or replaced is known only once the last sandbox has ended.
        let lock = match changes.iter().any(|change| {
            change.effect == Effect::Removed
                || change.real_time.is_some() && self.real_path(&change.path).is_dir()
        }) {
            true => Some(lock?),
            false => lock.ok(),
        };
        self.check_moves(&changes)?;
        changes.iter().filter(|_| !force).try_for_each(|change| self.check_loss(change))?;
        // A folder has to move before its old name is removed.
        changes.sort_by_key(|change| !matches!(change.effect, Effect::Moved(_)));
        self.with_changes(inside, all, |layer| {
            let apply = |change: &Change| {
                layer.apply(change).map_err(|error| {
                    io::Error::other(format!("{}: {error}", self.real_path(&change.path).display()))
                })
            };
            changes.iter().try_for_each(apply)
        })?;
        // What stayed in the layer would hide later edits. A sandbox that is running goes on seeing it.
        if lock.is_some() {
            let left = self.changes(inside, true)?.into_iter().filter(|left| {
                left.effect != Effect::Unchanged && !changes.iter().any(|done| done.path == left.path)
            });
            let left = Vec::from_iter(left.map(|change| change.path));
            let detached =
                self.stored.detached.keys().map(Path::new).filter(|folder| folder.starts_with(inside));
            for path in changes.iter().map(|change| change.path.as_path()).chain(detached) {
                let shows_through = !self.is_masked(path)
                    && !path.ancestors().skip(1).any(|above| self.detached(above).is_some());
                if shows_through && !left.iter().any(|left| left.starts_with(path)) {
                    self.remove(path)?;
                }
            }
        }
        changes.retain(|change| change.effect != Effect::Unchanged);
        Ok(changes)
    }

    /// A renamed folder's files are still in the real folder of its old name, so nothing there may change without it.
    fn check_moves(&self, changes: &[Change]) -> Result<()> {
        for other in self.changes(Path::new(""), true)? {
            let Effect::Moved(from) = &other.effect else { continue };
            let is_affected = |change: &Change| {
                change.path.starts_with(&other.path)
                    || change.path.starts_with(from)
                    || from.starts_with(&change.path)
            };
            if changes.iter().any(is_affected) && !changes.iter().any(|change| change.path == other.path) {
                let (from, to) = (self.real_path(from), self.real_path(&other.path));
                bail!("the agent has renamed {} to {1}, so apply {1} first", from.display(), to.display());
            }
        }
        Ok(())
    }

    fn check_loss(&self, change: &Change) -> Result<()> {
        let (path, mask) = (&change.path, &self.stored.mask);
        let holds_a_store =
            mask.paths().any(|store| store.starts_with(path) && self.real_path(store).exists());
        let shown = self.real_path(path);
        match change.effect {
            Effect::Unchanged => Ok(()),
            _ if change.hides_an_edit() => bail!(
                "{} has changed since the agent wrote its own; to replace it, add --force",
                shown.display()
            ),
            Effect::Added | Effect::NewFolder => Ok(()),
            _ if holds_a_store || self.is_masked(path) => {
                bail!(
                    "that would replace credentials in {}, which the agent never saw; to do it, add --force",
                    shown.display()
                )
            }
            _ => Ok(()),
        }
    }

    pub(super) fn reset(&self, inside: &Path) -> Result<()> {
        let _lock = self.lock()?;
        if let Some(folder) = inside.ancestors().skip(1).find(|above| self.detached(above).is_some()) {
            bail!("the agent has replaced all of {}, so reset that", self.real_path(folder).display());
        } else if inside.file_name().is_some() {
            return self.remove(inside);
        }
        let _ = fs::set_permissions(self.upper.path(), Permissions::from_mode(0o700));
        self.upper.names()?.iter().try_for_each(|name| self.remove(Path::new(name)))
    }

    /// Runs `work` with the rights of the layer's user.
    pub(super) fn as_its_user<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let uid = self.stored.uid;
        if Uid::effective().as_raw() == uid {
            return work();
        }
        let gid = User::from_uid(uid.into())?.map_or(uid, |account| account.gid.as_raw());
        user::as_user(uid, gid, &[gid], work)
    }

    fn with_changes<T: Send>(
        &self,
        inside: &Path,
        all: bool,
        work: impl FnOnce(&Changes) -> io::Result<T> + Send,
    ) -> Result<T> {
        let folder = &self.stored.folder;
        let all = all || is_routine(folder, inside);
        let skip = |path: &Path| {
            !(path.starts_with(inside) || inside.starts_with(path)) || !all && is_routine(folder, path)
        };
        let work = || {
            work(&Changes {
                upper: &self.upper,
                real: &Held::real(folder)?,
                detached: &|path| self.detached(path),
                skip: &skip,
            })
        };
        self.as_its_user(work)
            .with_context(|| format!("in the layer of {} on {}", self.owner(), folder.display()))
    }

    fn detached(&self, folder: &Path) -> Option<Option<PathBuf>> {
        self.stored.detached.get(&*folder.to_string_lossy()).map(|from| from.as_ref().map(PathBuf::from))
    }

    fn is_masked(&self, path: &Path) -> bool {
        path.ancestors().any(|above| {
            self.stored.mask.absent.contains(above) || self.stored.mask.files.contains_key(above)
        })
    }

    fn lock(&self) -> Result<File> {
        let _ = self.upper.names().or_else(|_| {
            fs::set_permissions(self.upper.path(), Permissions::from_mode(0o700)).map(|()| Vec::new())
        });
        let lock = File::open(self.upper.path())?;
        ensure!(lock.try_lock().is_ok(), "a sandbox of {} is using the layer; end it first", self.owner());
        Ok(lock)
    }

    fn remove(&self, inside: &Path) -> Result<()> {
        let remove = || {
            let (_folder, entry) = self.upper.entry(inside)?;
            if !entry.symlink_metadata()?.is_dir() {
                return fs::remove_file(entry);
            }
            // Some caches, such as Go's, close their folders to writing.
            fs::remove_dir_all(&entry)
                .or_else(|_| open_up(&self.upper.below(inside)?).and_then(|()| fs::remove_dir_all(&entry)))
        };
        match remove() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed
                .with_context(|| format!("removing {} from the layer", self.real_path(inside).display())),
        }
    }
}

fn open_up(top: &Held) -> io::Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(path) = folders.pop() {
        let folder = top.below(&path)?;
        if folder.is_dir() {
            fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
            folders.extend(folder.names()?.iter().map(|name| path.join(name)));
        }
    }
    Ok(())
}
