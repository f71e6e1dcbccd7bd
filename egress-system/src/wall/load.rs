//! Gets descriptors for the programs and maps: from the embedded object, or from a cgroup that has them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::MapInfo;
use nix::fcntl::{OFlag, openat};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use parking_lot::Mutex;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use sha2::{Digest, Sha256};

use super::hooks::{Hook, NETWORK_PROGRAMS, SECURITY_PROGRAMS};
use super::object::{self, Object};
use super::sys;
use crate::cgroup::Cgroup;
use crate::clock::boot_time;

pub(super) struct Loaded {
    /// The wall is the first. It uses every map.
    pub(super) programs: Vec<Program>,
    /// Those that hold state, by name.
    pub(super) maps: HashMap<String, OwnedFd>,
}

pub(super) struct Program {
    pub(super) name: String,
    pub(super) hook: Hook,
    pub(super) descriptor: OwnedFd,
}

impl Loaded {
    /// Goes on with each of the `kept` maps that the object names.
    pub(super) fn from_object(kept: &HashMap<String, OwnedFd>) -> Result<Self> {
        let debug = tracing::enabled!(tracing::Level::DEBUG);
        let object = Object::open(debug, kept)?;
        let mut programs = load_network_programs(&object)?;
        if debug {
            forward_debug_output(&programs[0])?;
        }
        match runs_security_hooks().then(|| load_security_programs(&object)) {
            Some(Ok(loaded)) => programs.extend(loaded),
            Some(Err(error)) => tracing::warn!("guarding Unix sockets without BPF: {error:#}"),
            None => {}
        }
        Self::with_maps(programs)
    }

    /// `None` if the cgroup has no wall.
    pub(super) fn attached_to(cgroup: &Cgroup) -> Result<Option<Self>> {
        let programs = Self::programs_on(cgroup)?;
        let has_wall = programs.first().is_some_and(|first| first.hook == Hook::Egress);
        has_wall.then(|| Self::with_maps(programs)).transpose()
    }

    /// Of two at one hook, the one that was attached later comes first.
    pub(super) fn programs_on(cgroup: &Cgroup) -> Result<Vec<Program>> {
        let (folder, mut programs) = (cgroup.open()?, Vec::new());
        for hook in NETWORK_PROGRAMS.map(|(_, hook)| hook).into_iter().chain([Hook::Security]) {
            let attached = match sys::attached(folder.as_fd(), hook as u32) {
                // A kernel without the security module does not know the hook.
                Err(_) if hook == Hook::Security => Vec::new(),
                attached => attached?,
            };
            for descriptor in attached.into_iter().rev() {
                let sys::Description { name, maps, .. } = sys::describe(descriptor.as_fd())?;
                // A container's cgroup may have the programs of systemd or of a network plug-in too.
                if maps.into_iter().filter_map(|id| MapInfo::from_id(id).ok()).any(|map| is_bindings(&map)) {
                    programs.push(Program { name, hook, descriptor });
                }
            }
        }
        Ok(programs)
    }

    pub(super) fn map(&self, name: &str) -> Result<&OwnedFd> {
        self.maps.get(name).with_context(|| format!("the wall has no map named {name}"))
    }

    fn with_maps(programs: Vec<Program>) -> Result<Self> {
        let mut maps = HashMap::new();
        for id in sys::describe(programs[0].descriptor.as_fd())?.maps {
            let info = MapInfo::from_id(id)?;
            let name = info.name_as_str().unwrap_or_default();
            // The others are constants, and the loader's own.
            if name.starts_with(char::is_uppercase) && !name.starts_with("AYA_") {
                maps.insert(name.to_owned(), info.fd()?.as_fd().try_clone_to_owned()?);
            }
        }
        Ok(Self { programs, maps })
    }
}

fn is_bindings(map: &MapInfo) -> bool {
    map.name_as_str().is_some_and(|name| name.starts_with(super::programs::BINDINGS))
}

/// Differs between any two ways in which the programs can be built or loaded.
pub(super) fn build_id() -> String {
    let settings = [tracing::enabled!(tracing::Level::DEBUG), runs_security_hooks()].map(u8::from);
    hex::encode(&Sha256::new_with_prefix(object::BYTES).chain_update(settings).finalize()[..8])
}

/// Whether `bpf` is among the active security modules. If it is not, security programs load and attach
/// without an error, and never run.
pub fn runs_security_hooks() -> bool {
    let from_own_mount = |_| -> io::Result<String> {
        let file = openat(mount_securityfs()?, "lsm", OFlag::O_CLOEXEC, Mode::empty())?;
        io::read_to_string(File::from(file))
    };
    let modules = fs::read_to_string("/sys/kernel/security/lsm").or_else(from_own_mount).unwrap_or_default();
    let wanted = std::env::var_os("EGRESS_UNIX_GUARD").is_none_or(|guard| guard == "bpf");
    wanted && modules.trim().split(',').any(|module| module == "bpf")
}

/// Loads them and lets them go. A kernel may list the module and still refuse its programs.
pub fn try_security_programs() -> Result<()> {
    load_security_programs(&Object::open(false, &HashMap::new())?).map(drop)
}

/// This mount appears nowhere, and goes with its descriptor.
fn mount_securityfs() -> io::Result<OwnedFd> {
    let context = fsopen("securityfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// The verifier takes most of a start, so two threads take the programs in turn.
fn load_network_programs(object: &Object) -> Result<Vec<Program>> {
    let waiting = Mutex::new(NETWORK_PROGRAMS.into_iter());
    let load_some = || -> Result<Vec<_>> {
        let load = |(name, hook): (&str, Hook)| {
            Ok(Program { name: name.into(), hook, descriptor: object.load(name, hook)? })
        };
        std::iter::from_fn(|| waiting.lock().next()).map(load).collect()
    };
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, load_some)?;
        let mut programs = load_some()?;
        programs.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        programs.sort_by_key(|program| NETWORK_PROGRAMS.iter().position(|(_, hook)| *hook == program.hook));
        Ok(programs)
    })
}

fn load_security_programs(object: &Object) -> Result<Vec<Program>> {
    let load = |(name, hook): (&str, &str)| {
        let descriptor = object.load_for_security_hook(name, hook)?;
        Ok(Program { name: name.into(), hook: Hook::Security, descriptor })
    };
    let programs = SECURITY_PROGRAMS.into_iter().map(load).collect::<Result<Vec<_>>>()?;
    // Before Linux 6.4, arm64 loads these programs and then cannot attach them. Only a trial tells, since
    // distributions backport. x86 is spared it, because an attachment patches the kernel's code and is slow.
    if !cfg!(target_arch = "x86_64") {
        try_attaching(&programs[0])?;
    }
    Ok(programs)
}

/// Attaches the program to an empty cgroup, and removes that.
fn try_attaching(program: &Program) -> Result<()> {
    let cgroup = Cgroup::root()?.child(format!("egress-trial-{}-{}", std::process::id(), boot_time()));
    cgroup.create()?;
    let attached = cgroup.open().and_then(|folder| {
        sys::attach(program.descriptor.as_fd(), folder.as_fd(), program.hook as u32, None)
            .context("the kernel cannot attach security programs, which on arm64 takes Linux 6.4")
    });
    if let Err(error) = cgroup.remove() {
        tracing::warn!("{error:#}");
    }
    attached
}

fn forward_debug_output(wall: &Program) -> Result<()> {
    let mut logger = aya_log::EbpfLogger::init_from_id(sys::describe(wall.descriptor.as_fd())?.id)?;
    std::thread::Builder::new().name("bpf-log".into()).spawn(move || {
        loop {
            let _ = poll(&mut [PollFd::new(logger.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            logger.flush();
        }
    })?;
    Ok(())
}
