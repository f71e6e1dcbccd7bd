//! The daemon's side of the kernel programs.
//!
//! ```text
//! embedded object ─ load ─┐                       ┌─▶ attach to each sandbox's cgroup
//!                         ├─▶ programs and maps ──┼─▶ grants, settings, meters
//! anchor cgroup ── adopt ─┘                       └─◀ events, origins
//! ```
//!
//! Programs are attached to cgroups directly, not through links, so they stay for exactly as long as the
//! cgroup does, whatever happens to the daemon. An empty anchor cgroup holds them too, and is where the
//! next daemon finds the maps.

mod btf;
mod load;
mod origins;
mod ring;
mod sys;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use egress_common::{
    Binding, Grant, GrantKey, LAYOUT, MAX_AGENTS, MAX_SANDBOXES, Meter, Sandbox, Socket, mark,
};

use crate::cgroup::Cgroup;
use load::{Hook, Loaded};
pub use load::{runs_security_hooks, try_security_programs};
pub use origins::Origins;
pub use ring::Ring;
pub use sys::Table;

pub struct Kernel {
    pub sandboxes: &'static [Sandbox],
    pub meters: &'static [Meter],
    pub grants: Table<GrantKey, Grant>,
    pub origins: Origins,
    /// Whether the maps are a dead daemon's, with its counters still in them.
    pub adopted: bool,
    bindings: Table<u64, Binding>,
    sockets: Table<i32, Socket>,
    programs: Vec<(Hook, OwnedFd)>,
    anchor: Cgroup,
}

impl Kernel {
    /// Takes over what the instance's last daemon left, if that has sandboxes or `described` says that it had
    /// some. Otherwise loads afresh.
    pub fn open(instance: &str, described: bool) -> Result<(Self, Ring)> {
        let anchor = Cgroup::root()?.child(format!("egress-anchor-{instance}-v{LAYOUT}"));
        if anchor.exists() {
            match Loaded::attached_to(&anchor).and_then(|left| Self::with(left, anchor.clone(), true)) {
                left if described => return left.context("adopting the last daemon's kernel programs"),
                Ok(left) if left.0.sandboxes.iter().any(|slot| slot.id.load(SeqCst) != 0) => return Ok(left),
                _ => {}
            }
        }
        let loaded = Loaded::from_object()
            .context("loading the kernel programs, which need root and Linux 6.1 or later")?;
        Self::with(loaded, anchor, false)
    }

    fn with(mut loaded: Loaded, anchor: Cgroup, adopted: bool) -> Result<(Self, Ring)> {
        let kernel = Self {
            sandboxes: sys::share(loaded.map("SANDBOXES")?, MAX_SANDBOXES)?,
            meters: sys::share(loaded.map("METERS")?, MAX_AGENTS)?,
            grants: Table::new(loaded.map("GRANTS")?),
            origins: Origins {
                own: loaded.map("OWN_ORIGINS").ok().map(Table::new),
                shared: Table::new(loaded.map("ORIGINS")?),
            },
            bindings: Table::new(loaded.map("BINDINGS")?),
            sockets: Table::new(loaded.map("SOCKETS")?),
            programs: std::mem::take(&mut loaded.programs),
            adopted,
            anchor,
        };
        if !adopted {
            kernel.anchor.remove()?;
            kernel.anchor.create()?;
            kernel.confine(&kernel.anchor, Binding::default()).inspect_err(|_| kernel.release())?;
        }
        Ok((kernel, Ring::new(loaded.map("EVENTS")?)?))
    }

    /// Puts the wall around a cgroup. It denies everything until the binding is written, which comes last.
    pub fn confine(&self, cgroup: &Cgroup, binding: Binding) -> Result<()> {
        let folder = cgroup.open()?;
        for (hook, program) in &self.programs {
            sys::attach(program.as_fd(), folder.as_fd(), *hook as u32)
                .with_context(|| format!("attaching the {hook:?} program to {cgroup}"))?;
        }
        self.bindings.set(&cgroup.id()?, &binding).with_context(|| format!("binding {cgroup} to its sandbox"))
    }

    /// The id of the sandbox that a cgroup is bound to.
    pub fn bound_id(&self, cgroup: &Cgroup) -> Option<u32> {
        Some(self.bindings.get(&cgroup.id().ok()?)?.id)
    }

    /// Whether the kernel itself keeps sandboxes from outside Unix sockets.
    pub fn guards_unix_sockets(&self) -> bool {
        self.programs.iter().any(|(hook, _)| *hook == Hook::Security)
    }

    /// Lets one sandbox reach a listener of the daemon's. The mark dies with the socket, so whoever binds
    /// its port after a crash receives nothing.
    pub fn serve(&self, listener: &impl AsRawFd, sandbox: u32) -> Result<()> {
        let socket = Socket { owner: sandbox, marks: mark::DAEMON, ..Socket::default() };
        self.sockets.set(&listener.as_raw_fd(), &socket).context("marking a listener as the daemon's")
    }

    /// Lets the programs and maps go with this process. Only for when no sandbox is left.
    pub fn release(&self) {
        if let Err(error) = self.anchor.remove() {
            tracing::warn!("{error:#}");
        }
    }
}
