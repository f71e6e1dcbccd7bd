//! One instance's kernel programs: putting them on cgroups, and in place of those of another release.
//!
//! Programs are attached to cgroups directly, not through links, so they stay for exactly as long as the
//! cgroup does, whatever happens to the helper. An empty anchor cgroup holds them too, and is where the
//! next helper finds the maps. Its one child is named for the build that it holds.
//!
//! New programs go on with each map that they know by its name, so a map whose layout changes gets a new name.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use egress_common::{Binding, MAX_SANDBOXES, Sandbox};

use super::hooks::Hook;
use super::load::{self, Loaded};
use super::maps::FOR_THE_DAEMON;
use super::sys::{self, Table};
use crate::cgroup::Cgroup;
use crate::record_queue;

pub(super) const BINDINGS: &str = "BINDINGS";
/// No program reads it. It is bound to the wall only to last as long as that.
const RECORDS: &str = "RECORDS";

pub struct Programs {
    pub sandboxes: &'static [Sandbox],
    /// Whether some map of the last release could not be kept, so that all its contents have to be made again.
    pub is_migration: bool,
    loaded: Loaded,
    bindings: Table<u64, Binding>,
    anchor: Cgroup,
    build: Cgroup,
}

impl Programs {
    /// Finds this release's programs on the anchor, or loads them over the maps that are there. Attaches nothing.
    pub fn open(instance: &str) -> Result<Self> {
        let anchor = anchor_of(instance)?;
        let build = anchor.child(load::build_id());
        let left = anchor.exists().then(|| Loaded::attached_to(&anchor)).transpose();
        let left = left.context("adopting the last daemon's kernel programs")?.flatten();
        let is_known = |name: &str| FOR_THE_DAEMON.contains(&name) || [BINDINGS, RECORDS].contains(&name);
        let is_migration = left.iter().flat_map(|left| left.maps.keys()).any(|name| !is_known(name));
        let mut loaded = match left {
            Some(left) if build.exists() => left,
            left => {
                let mut kept = left.map(|left| left.maps).unwrap_or_default();
                let records = kept.remove(RECORDS);
                let make = || sys::create_shared(RECORDS, size_of::<record_queue::Shared>());
                // Clearing its megabytes need not hold up the other maps.
                let making = std::thread::Builder::new().spawn(move || records.map_or_else(make, Ok))?;
                let mut loaded = Loaded::from_object(&kept)
                    .context("loading the kernel programs, which need root and Linux 6.1 or later")?;
                let records = making.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                let records = records.context("making the queue for records")?;
                sys::bind(loaded.programs[0].descriptor.as_fd(), records.as_fd())?;
                loaded.maps.insert(RECORDS.into(), records);
                loaded
            }
        };
        let bindings = Table::new(loaded.maps.remove(BINDINGS).context("the wall has no bindings")?);
        let sandboxes = sys::share(loaded.map(FOR_THE_DAEMON[0])?, MAX_SANDBOXES)?;
        Ok(Self { sandboxes, is_migration, loaded, bindings, anchor, build })
    }

    pub fn maps_for_the_daemon(&self) -> Result<Vec<BorrowedFd<'_>>> {
        FOR_THE_DAEMON.iter().map(|name| self.loaded.map(name).map(AsFd::as_fd)).collect()
    }

    /// The memory of the [`RecordQueue`](record_queue::RecordQueue).
    pub fn record_queue(&self) -> Result<&OwnedFd> {
        self.loaded.map(RECORDS)
    }

    /// Puts the wall around a new cgroup. It denies everything until the binding is written, which comes last.
    pub fn confine(&self, cgroup: &Cgroup, binding: Binding) -> Result<()> {
        let folder = cgroup.open()?;
        for program in &self.loaded.programs {
            sys::attach(program.descriptor.as_fd(), folder.as_fd(), program.hook as u32, None)
                .with_context(|| format!("attaching `{}` to {cgroup}", program.name))?;
        }
        self.bind(cgroup, binding)
    }

    /// Replaces another release's programs on a running sandbox, one hook at a time and each in one step.
    pub fn replace(&self, cgroup: &Cgroup, binding: Binding) -> Result<()> {
        if self.build.exists() {
            return Ok(());
        }
        let old = Loaded::attached_to(cgroup)?.with_context(|| format!("{cgroup} has no wall"))?;
        // The programs of version 0.1.0 have no quotas, and keep in that word how many Unix sockets they let the
        // sandbox reach directly. Such a sandbox has no relay, so it keeps those programs.
        let lists_sockets = |slot: &Sandbox| slot.tcp_origins.load(SeqCst) != 0;
        let has_quotas = old.maps.contains_key(FOR_THE_DAEMON[3]);
        if !has_quotas
            && !self.is_migration
            && self.sandboxes.get(usize::from(binding.slot)).is_some_and(lists_sockets)
        {
            return Ok(());
        }
        let folder = cgroup.open()?;
        for program in &self.loaded.programs {
            let is_its_forerunner = |old: &&load::Program| {
                old.hook == program.hook && (old.hook != Hook::Security || old.name == program.name)
            };
            let replaced = old.programs.iter().find(is_its_forerunner).map(|old| old.descriptor.as_fd());
            // A sandbox keeps the kind of guard on Unix sockets that it was started with.
            if replaced.is_some() || program.hook != Hook::Security {
                sys::attach(program.descriptor.as_fd(), folder.as_fd(), program.hook as u32, replaced)
                    .with_context(|| format!("replacing `{}` on {cgroup}", program.name))?;
            }
        }
        self.bind(cgroup, binding)
    }

    /// Leaves these programs for the next helper. Call it once every sandbox has them.
    pub fn anchor(&self) -> Result<()> {
        if self.build.exists() {
            return Ok(());
        }
        let (folder, old) = match self.anchor.exists() {
            true => (self.anchor.open()?, Loaded::programs_on(&self.anchor)?),
            false => (self.anchor.create().and_then(|()| self.anchor.open())?, Vec::new()),
        };
        // The old build's name goes first and the new one's comes last, so that neither ever names a mixture.
        self.anchor.remove_children()?;
        for program in self.loaded.programs.iter().rev() {
            sys::attach(program.descriptor.as_fd(), folder.as_fd(), program.hook as u32, None)
                .with_context(|| format!("attaching `{}` to {}", program.name, self.anchor))?;
        }
        for program in old {
            sys::detach(program.descriptor.as_fd(), folder.as_fd(), program.hook as u32)?;
        }
        self.build.create()
    }

    /// The slot and the id of the sandbox that a cgroup is bound to.
    pub fn binding_of(&self, cgroup: &Cgroup) -> Option<Binding> {
        self.bindings.get(&cgroup.id().ok()?)
    }

    /// Whether the kernel itself keeps sandboxes from outside Unix sockets.
    pub fn guards_unix_sockets(&self) -> bool {
        self.loaded.programs.iter().any(|program| program.hook == Hook::Security)
    }

    /// Lets the programs and maps go with this process. Only for when no sandbox is left, and no record waits.
    pub fn release(&self) {
        if let Err(error) = self.anchor.remove() {
            tracing::warn!("{error:#}");
        }
    }

    /// The same for an instance whose helper has gone without it. A sandbox that still runs keeps its wall.
    pub fn unload(instance: &str) -> Result<()> {
        anchor_of(instance)?.remove()
    }

    fn bind(&self, cgroup: &Cgroup, binding: Binding) -> Result<()> {
        self.bindings.set(&cgroup.id()?, &binding).with_context(|| format!("binding {cgroup} to its sandbox"))
    }
}

fn anchor_of(instance: &str) -> Result<Cgroup> {
    Ok(Cgroup::root()?.child(format!("egress-anchor-{instance}-v1")))
}
