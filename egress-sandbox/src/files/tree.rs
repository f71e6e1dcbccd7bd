//! Mounts a layout. The sandbox's root is a copy of the machine's, laid on top of that, and each place is mounted on it
//! by descriptor, so no link in a layer or in the working folder can send a mount elsewhere.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_files::{ASIDE, Access, Cause, MOUNT_POINT_MODE, Place};
use egress_proto::Plan;
use egress_proto::paths::LAYOUT_INSIDE;
use egress_system::held::Held;
use egress_system::mount::{attach, copy_tree, create};
use egress_system::process::mounts;
use nix::unistd::{chroot, fchdir};

use super::cover::{Cover, git_copies};
use super::stage::{self, Stage};
use super::view::View;
use super::{Built, devices};
use crate::identity::Identity;
use crate::mounts::REVEALING;
use crate::report::say;
use crate::sys;
use crate::unix_relay::proxy::Listed;

pub(crate) struct Tree<'a> {
    view: &'a View,
    /// The machine's root, which nothing in the sandbox can reach any more.
    machine: Held,
    root: Held,
    stage: Stage,
    /// For each private or hidden folder, a way to make mount points in it.
    own_folders: BTreeMap<&'a Path, Held>,
}

impl<'a> Tree<'a> {
    /// Also makes it this process's root, and enters the working folder there.
    pub(crate) fn build(view: &'a View, identity: &Identity, listed: &[Listed], quiet: bool) -> Result<Self> {
        identity.use_its_file_ids()?;
        let table = if identity.uid.is_root() { mounts("self")? } else { Vec::new() };
        let mut tree = Self::enter(view).context("making the sandbox's root")?;
        for (path, place) in view.layout.places.0.iter().skip(1) {
            tree.mount(path, *place).with_context(|| format!("mounting {}", path.display()))?;
        }
        // A socket that cannot have its proxy stays closed.
        listed
            .iter()
            .filter(|listed| listed.is_covered)
            .for_each(|listed| drop(tree.mount_point(&listed.path, false)));
        if let Some(devices) = tree.own_folders.get(Path::new("/dev")).filter(|_| view.is_confined()) {
            let _ = sys::make_top_read_only(devices);
        }
        tree.copy_git_configurations().context("copying git's configuration")?;
        // While one of these is whole anywhere in the namespace, uid 0 could mount another from a namespace of its own.
        for mount in
            table.iter().filter(|mount| REVEALING.contains(&mount.kind.as_str()) || mount.kind == "sysfs")
        {
            if let Some(point) =
                tree.machine.below(&mount.point).ok().filter(|_| !mount.point.starts_with("/proc"))
            {
                tree.stage.cover(&point, &Cover::Empty(String::new()))?;
            }
        }
        let mut notes = Vec::from_iter(
            view.hints.iter().filter(|(store, _)| !store.exists()).map(|(_, text)| text.clone()),
        );
        if let Err(error) = tree.root.below(&view.working_folder).and_then(|folder| Ok(fchdir(folder)?)) {
            notes.push(format!(
                "the command starts in /, as {} cannot be entered: {error}",
                view.working_folder.display()
            ));
        }
        notes.iter().filter(|_| !quiet).for_each(|note| say(egress_audit::inert(note)));
        identity.use_own_file_ids().map(|()| tree)
    }

    /// Comes after every other mount that protects something, and before the sandbox's own folder is sealed.
    /// `fixed` has further paths that must stay where they are.
    pub(crate) fn pin(&self, plan: &Plan, fixed: Vec<PathBuf>) -> Result<()> {
        let layout = &self.view.layout;
        let covered = layout.places.0.keys().filter(|path| self.view.cover_of(path).is_some());
        let paths = Vec::from_iter(covered.chain(&layout.links).cloned().chain(fixed));
        self.stage
            .pin(&self.root, Path::new("/"), &paths, &layout.places)
            .context("keeping protected files in place")?;

        let mut places = layout.places.clone();
        self.view.read_only.iter().for_each(|path| places.set(path, Access::ReadOnly, Cause::Egress));
        plan.hidden.iter().for_each(|path| places.set(path, Access::Hidden, Cause::Egress));
        places.0.retain(|path, _| path.to_str().is_some());
        fs::write(LAYOUT_INSIDE, serde_json::to_vec(&places)?)?;
        fs::set_permissions(LAYOUT_INSIDE, Permissions::from_mode(0o644))?;
        Ok(fs::create_dir(git_copies())?)
    }

    /// Comes after that folder is sealed.
    pub(crate) fn show_git_copies(&self) -> Result<()> {
        if let Ok(copies) = self.stage.below(stage::GIT) {
            attach(copy_tree(copies)?, Held::open(git_copies())?).context("showing git's configuration")?;
        }
        Ok(())
    }

    pub(crate) fn hand_over(&self, wrapper: &UnixStream) -> Result<()> {
        Built::send(&self.stage, wrapper)
    }

    fn enter(view: &'a View) -> Result<Self> {
        let machine = Held::open("/")?;
        let root = copy_tree(&machine)?;
        if view.is_confined() {
            sys::lock_down(&root)?;
        }
        // On top of the old root, the kernel does not count it as a chroot, in which no user namespace could be made.
        attach(&root, &machine)?;
        fchdir(&root).and_then(|()| chroot("."))?;
        let stage = Stage::make(&machine.below("proc")?)?;
        view.layers.iter().flatten().try_for_each(|layer| stage.hold(&layer.mount))?;
        Ok(Self { view, machine, root, stage, own_folders: BTreeMap::new() })
    }

    fn mount(&mut self, path: &'a Path, place: Place) -> Result<()> {
        if let Some(cover) = self.view.cover_of(path) {
            let target = if_there(self.root.below(path))?
                .filter(|target| !target.metadata().is_ok_and(|found| found.is_symlink()));
            let shown = target.map(|target| self.stage.cover(&target, &cover)).transpose()?;
            self.own_folders.extend(shown.flatten().map(|folder| (path, folder)));
            return Ok(());
        }
        let source = match (place.access, place.layer) {
            (Access::Hidden, _) => return Ok(()),
            // One mount lets files be renamed between the two.
            (Access::Writable, _) if self.view.layout.places.around(path).1.access == Access::Writable => {
                return Ok(());
            }
            (Access::Private, _) => {
                let folder =
                    create("tmpfs", &[("mode", if place.cause == Cause::Devices { "755" } else { "700" })])?;
                attach(&folder, self.mount_point(path, true)?)?;
                self.own_folders.insert(path, folder);
                return if place.cause == Cause::Devices {
                    devices::fill(&self.machine.below(path)?)
                } else {
                    Ok(())
                };
            }
            (_, Some(index)) => {
                if_there(self.in_layer(index, path).and_then(|(layer, inside)| layer.below(inside)))?
                    .filter(Held::is_dir)
            }
            (_, None) => if_there(self.machine.below(path))?,
        };
        let Some(source) = source else { return Ok(()) };
        let mount = copy_tree(&source)?;
        if place.access == Access::ReadOnly {
            sys::lock_down(&mount)?;
        }
        let target = if_there(self.mount_point(path, source.is_dir()))?;
        Ok(target.map_or(Ok(()), |target| attach(mount, target))?)
    }

    /// Makes it if need be, in a layer or a folder of the sandbox's own, and never on the machine.
    fn mount_point(&self, path: &Path, is_dir: bool) -> io::Result<Held> {
        let found = self.root.below(path);
        if found.as_ref().is_ok_and(|found| found.is_dir() == is_dir) {
            return found;
        }
        let (start, around) = self.view.layout.places.around(path);
        let (top, inside) = match (around.layer, self.own_folders.get(start)) {
            (_, Some(folder)) => (folder, path.strip_prefix(start).unwrap_or(path)),
            (Some(index), None) => self.in_layer(index, path)?,
            (None, None) => return found,
        };
        for step in
            Vec::from_iter(inside.ancestors().filter(|step| step.file_name().is_some())).into_iter().rev()
        {
            let ((_folder, entry), is_dir) = (top.entry(step)?, is_dir || step != inside);
            match entry.symlink_metadata() {
                Ok(found) if found.is_dir() == is_dir => continue,
                // The command of an earlier run has put something else there.
                Ok(_) => {
                    fs::rename(&entry, entry.with_added_extension(format!("{}.{ASIDE}", self.view.began)))?
                }
                Err(_) => {}
            }
            match is_dir {
                true => fs::create_dir(entry)?,
                false => {
                    File::create_new(entry)?.set_permissions(Permissions::from_mode(MOUNT_POINT_MODE))?
                }
            }
        }
        self.root.below(path)
    }

    fn in_layer<'p>(&self, index: usize, path: &'p Path) -> io::Result<(&'a Held, &'p Path)> {
        let inside = path.strip_prefix(&self.view.layout.layers[index].0).ok();
        self.view.layers[index]
            .as_ref()
            .map(|layer| &layer.mount)
            .zip(inside)
            .ok_or(ErrorKind::NotFound.into())
    }

    fn copy_git_configurations(&self) -> io::Result<()> {
        let copies = &self.view.protected.copies;
        if copies.is_empty() {
            return Ok(());
        }
        let needed: usize = copies.iter().map(|(_, text)| 2 * text.len() + (16 << 10)).sum();
        let folder = create(
            "tmpfs",
            &[("mode", "700"), ("size", &(needed + (4 << 20)).to_string()), ("nr_inodes", "8192")],
        )?;
        self.stage.hold_as(stage::GIT, &folder)?;
        for (index, (_, text)) in copies.iter().enumerate() {
            let own = folder.path().join(index.to_string());
            fs::create_dir(&own).and_then(|()| fs::write(own.join("config"), text))?;
        }
        Ok(())
    }
}

/// What init cannot reach, the command cannot either.
fn if_there(found: io::Result<Held>) -> io::Result<Option<Held>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match found {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => Ok(None),
        found => found.map(Some),
    }
}
