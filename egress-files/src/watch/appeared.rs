//! Finds the files that a person's tools would run and that were not there at the start, and moves them aside.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use egress_system::clock::{born_at, changed_at};
use egress_system::held::Held;
use nix::unistd::{AccessFlags, access};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::changes::ASIDE;
use crate::git::{self, Config, MAX_CONFIG};
use crate::layout::Places;
use crate::protected::Protected;
use crate::survey::{Kind, Reach, Survey, files_in};

pub(super) struct Suspect {
    pub(super) path: PathBuf,
    cure: Cure,
}

enum Cure {
    MoveAside,
    /// Also leaves this in its place, so that the repository still works.
    Replace(String),
    /// It was there at the start, beyond the search's reach. The change may be the person's own.
    Tell,
    /// A folder that cannot be listed, or for which the search had no room left.
    Unsearched,
}

pub(super) struct Finder<'a> {
    protected: &'a Protected,
    places: &'a Places,
}

impl<'a> Finder<'a> {
    pub(super) fn new(protected: &'a Protected, places: &'a Places) -> Self {
        Self { protected, places }
    }

    pub(super) fn search(&self, reach: Reach) -> Vec<Suspect> {
        let mut survey = self.protected.survey(self.places, reach);
        let is_in_the_working_folder = |folder: &&PathBuf| {
            self.protected.working_folder.as_ref().is_some_and(|top| folder.starts_with(top))
        };
        let unlisted = survey
            .unsearched
            .iter()
            .filter(is_in_the_working_folder)
            .filter(|folder| reach == Reach::Whole && self.is_closed_anew(folder));
        let mut suspects =
            Vec::from_iter(unlisted.map(|path| Suspect { path: path.clone(), cure: Cure::Unsearched }));
        let expected = self.protected.expected.iter().filter_map(|path| first_link_or_itself(path));
        survey.found.extend(Vec::from_iter(
            expected.filter(|path| !survey.found.contains_key(path)).map(|path| (path, Kind::Settings)),
        ));
        for (path, kind) in &survey.found {
            let is_known = path
                .ancestors()
                .take_while(|above| !self.protected.roots.iter().any(|root| root == above))
                .any(|above| self.protected.known.contains(above));
            let is_within_another = suspects.last().is_some_and(|last: &Suspect| {
                matches!(last.cure, Cure::MoveAside) && path.starts_with(&last.path)
            });
            if !is_known
                && !is_within_another
                && !self.protected.known.contains(path)
                && self.places.at(path).is_written()
            {
                suspects.extend(self.judge(path, *kind, &survey, reach));
            }
        }
        suspects
    }

    fn judge(&self, path: &Path, kind: Kind, survey: &Survey, reach: Reach) -> Vec<Suspect> {
        let began = self.protected.began;
        let is_the_users = |found: &Metadata| found.uid() == nix::unistd::getuid().as_raw();
        let Some(found) = path.symlink_metadata().ok().filter(is_the_users) else { return Vec::new() };
        let files = files_in(path);
        let was_searched = !path.ancestors().any(|above| self.protected.unsearched.contains(above));
        if !was_searched
            && changed_at(&found) < began
            && files.iter().flatten().all(|(_, file)| changed_at(file) < began)
        {
            return Vec::new();
        }
        let suspect = |path: &Path, cure| {
            // The person's editor may have changed settings that were there before. Git's files are never left so.
            let is_theirs = !was_searched
                && kind == Kind::Settings
                && files.iter().flatten().all(|(_, found)| born_at(found) < began);
            Suspect { path: path.into(), cure: if is_theirs { Cure::Tell } else { cure } }
        };
        let is_harmless = match (kind, &files) {
            (Kind::Pointer, _) => git::pointed_at(path).is_some_and(|folder| {
                survey.git_folders.contains(&folder) || reach == Reach::Near && self.is_in_a_root(&folder)
            }),
            (_, None) => false,
            (Kind::CommonDir, _) => {
                path.ancestors().nth(2).is_some_and(|above| above.ends_with("worktrees"))
                    && git::path_in(path).as_deref() == path.ancestors().nth(3)
                    && path.ancestors().nth(3).is_some_and(|common| survey.git_folders.contains(common))
            }
            (Kind::GitConfig, _) => {
                let config = Config::read(path);
                let cleaned =
                    self.without_harm(config.clone().or_else(|| self.copied(path)).unwrap_or_default(), path);
                let is_harmless = Some(&cleaned) == config.as_ref();
                return Vec::from_iter(
                    (!is_harmless).then(|| suspect(path, Cure::Replace(cleaned.to_string()))),
                );
            }
            (Kind::Hooks, Some(files)) if found.is_dir() => {
                let is_live =
                    |file: &Path| !file.extension().is_some_and(|end| end == "sample" || end == ASIDE);
                let hooks = files
                    .iter()
                    .filter(|(file, found)| is_live(file) && (was_searched || changed_at(found) >= began));
                return hooks
                    .filter(|(file, _)| !self.protected.known.contains(file))
                    .map(|(file, _)| suspect(file, Cure::MoveAside))
                    .collect();
            }
            (_, Some(files)) => files.iter().all(|(file, found)| self.is_inert(file, found, path)),
        };
        Vec::from_iter((!is_harmless).then(|| suspect(path, Cure::MoveAside)))
    }

    /// Whether a file is empty, named by `write`, or a copy of the working folder's own, as in a further work tree.
    fn is_inert(&self, file: &Path, found: &Metadata, entry: &Path) -> bool {
        let is_a_copy = |top: &Path| {
            let original = self.protected.working_folder.as_ref()?.join(file.strip_prefix(top).ok()?);
            original
                .ancestors()
                .find(|above| self.protected.known.contains(*above) && !self.places.at(above).is_written())?;
            let [copy, original] =
                [file, &original].map(|path| Held::real(path).and_then(|file| file.text(MAX_CONFIG)).ok());
            Some(copy? == original?)
        };
        found.is_file() && found.len() == 0
            || self.protected.known.contains(file)
            || entry.ancestors().skip(1).take(2).any(|top| is_a_copy(top) == Some(true))
    }

    /// A repository that was copied in the sandbox has a link to the sandbox's own configuration, which is now gone.
    fn copied(&self, link: &Path) -> Option<Config> {
        let index: usize = fs::read_link(link).ok()?.parent()?.file_name()?.to_str()?.parse().ok()?;
        Config::parse(&self.protected.copies.get(index)?.1)
    }

    fn without_harm(&self, mut config: Config, path: &Path) -> Config {
        let has_own_work_tree =
            || path.parent().and_then(git::work_tree).is_some_and(|top| self.is_in_a_root(&top));
        let harmful = config.settings().filter(|(name, value)| {
            !(git::is_harmless(name, *value)
                || name.is("core", "worktree") && path.ends_with("config") && has_own_work_tree())
        });
        for name in Vec::from_iter(harmful.map(|(name, _)| name.clone())) {
            config.set(&name, &[]);
        }
        config
    }

    fn is_in_a_root(&self, path: &Path) -> bool {
        self.protected.roots.iter().any(|root| path.starts_with(root))
    }

    /// Tools can still enter a folder that cannot be listed.
    fn is_closed_anew(&self, folder: &Path) -> bool {
        let is_new = folder.symlink_metadata().is_ok_and(|found| {
            found.is_dir()
                && changed_at(&found) >= self.protected.began
                && found.uid() == nix::unistd::getuid().as_raw()
        });
        is_new && access(folder, AccessFlags::X_OK).is_ok()
    }
}

impl Suspect {
    pub(super) fn fate(&self) -> &'static str {
        match self.cure {
            Cure::MoveAside | Cure::Replace(_) => "it is moved aside when the command ends",
            Cure::Tell => "it was there before and has changed, so look at it",
            Cure::Unsearched => "this folder cannot be searched for such files, so look at it",
        }
    }

    /// Returns a line that says what became of it.
    pub(super) fn settle(&self) -> String {
        let path = self.path.display();
        if matches!(self.cure, Cure::Tell | Cure::Unsearched) {
            return format!("{path}: {}", self.fate());
        }
        match self.move_aside() {
            Ok(name) => {
                format!(
                    "{path} would run outside the sandbox, and was moved aside as {}; if it is yours, rename it back",
                    name.display()
                )
            }
            Err(error) => {
                format!("{path} would run outside the sandbox, and COULD NOT BE MOVED ASIDE: {error}")
            }
        }
    }

    fn move_aside(&self) -> io::Result<PathBuf> {
        let (folder, entry) = Held::open("/")?.entry(&self.path)?;
        // The command may have closed the folder, to keep the file there.
        let mode = folder.metadata()?.mode();
        let _ = fs::set_permissions(folder.path(), PermissionsExt::from_mode(mode | 0o700));
        for number in 1.. {
            let aside =
                if number == 1 { entry.clone() } else { entry.with_added_extension(number.to_string()) };
            let aside = aside.with_added_extension(ASIDE);
            match renameat_with(CWD, &entry, CWD, &aside, RenameFlags::NOREPLACE).map_err(io::Error::from) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                // Not every file system takes that flag.
                Err(error) if error.kind() == ErrorKind::InvalidInput && aside.symlink_metadata().is_ok() => {
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => fs::rename(&entry, &aside)?,
                renamed => renamed?,
            }
            if let Cure::Replace(text) = &self.cure {
                fs::File::create_new(&entry)?.write_all(text.as_bytes())?;
            }
            return Ok(aside.file_name().unwrap_or_default().into());
        }
        Err(ErrorKind::AlreadyExists.into())
    }
}

/// The first link on the way to `path`, or `path` if it exists.
fn first_link_or_itself(path: &Path) -> Option<PathBuf> {
    let link = path.ancestors().filter(|above| above.is_symlink()).last();
    link.or(path.exists().then_some(path)).map(PathBuf::from)
}
