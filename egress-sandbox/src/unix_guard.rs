//! Keeps the sandbox from Unix sockets that are served outside, by the best means that the kernel has.
//! That goes for listed ones too, which it reaches only through the relay.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use egress_proto::paths::SHARE_INSIDE;
use egress_proto::{Guard, Plan};
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};

use crate::mount_ops::{SCRATCH, cover, hide};
use crate::sys;
use crate::unix_relay::proxy::{Listed, Proxies};

/// Folders that hold sockets and little else. Each is replaced by an empty one, so that a socket made there
/// later stays hidden too.
const SOCKET_FOLDERS: [&str; 9] = [
    "/run/dbus",
    "/run/nscd",
    "/run/podman",
    "/run/containerd",
    "/run/docker",
    "/run/screen",
    "/run/systemd/userdb",
    "/tmp/.X11-unix",
    "/tmp/.ICE-unix",
];

/// `nesting` is for a command that has to mount.
pub fn best(bpf: bool, nesting: bool) -> Guard {
    if bpf {
        Guard::Bpf
    } else if sys::landlock_version() >= 9
        && !nesting
        && std::env::var_os("EGRESS_UNIX_GUARD").is_none_or(|guard| guard != "masks")
    {
        Guard::Landlock
    } else {
        Guard::Masks
    }
}

/// Whether sockets with abstract names, which have no file to hide, are out of reach on the host's network.
pub fn covers_abstract_names(guard: Guard) -> bool {
    guard == Guard::Bpf || sys::landlock_version() >= 6
}

/// The step that needs the right to mount. `table` is the host's `/proc/net/unix`.
pub(crate) fn mask(guard: Guard, listed: &[Listed], uid: u32, table: &str) -> Result<()> {
    if guard != Guard::Masks {
        return Ok(());
    }
    // Before their folders are covered, because the working directory may be one of those.
    for socket in outside_sockets(table).iter().filter(|socket| !socket.starts_with(SHARE_INSIDE)) {
        hide(socket)?;
    }
    let own = format!("/tmp/tmux-{uid}");
    for folder in SOCKET_FOLDERS.into_iter().chain([own.as_str()]).map(Path::new) {
        if let Ok(found) = fs::metadata(folder) {
            let owner = if found.uid() == uid { format!(",uid={uid}") } else { String::new() };
            cover(folder, &format!("mode={:o}{owner}", found.mode() & 0o7777))?;
        }
    }
    // A listed socket in one of those folders needs a place for its proxy to be mounted.
    for Listed { path, .. } in listed.iter().filter(|listed| listed.kind.is_some() && !listed.path.exists()) {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        File::create(path)?;
    }
    Ok(())
}

/// The step that comes once the wall is up and privileges are gone.
pub(crate) fn restrict(guard: Guard, plan: &Plan) -> Result<()> {
    match guard {
        Guard::Bpf => Ok(()),
        Guard::Masks if !covers_abstract_names(guard) => Ok(()),
        Guard::Landlock | Guard::Masks => {
            landlock(guard, plan).context("restricting Unix sockets with Landlock")
        }
    }
}

/// Shuts out abstract names and, if Landlock is the guard, every socket file but the sandbox's own.
fn landlock(guard: Guard, plan: &Plan) -> Result<()> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::AbstractUnixSocket)?;
    let mut rules = Vec::new();
    if guard == Guard::Landlock {
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?;
        // A rule for its folder would not cover a proxy where it is mounted.
        let reachable =
            Proxies::files(plan.unix_sockets.len()).chain([SHARE_INSIDE, SCRATCH].map(PathBuf::from));
        let reachable = reachable.filter_map(|path| PathFd::new(path).ok());
        rules.extend(reachable.map(|path| PathBeneath::new(path, AccessFs::ResolveUnix)));
        // Any file rule forbids moves between folders, unless they are given back.
        rules.push(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer));
    }
    let status =
        rules.into_iter().try_fold(ruleset.create()?, RulesetCreatedAttr::add_rule)?.restrict_self()?;
    ensure!(status.ruleset == RulesetStatus::FullyEnforced, "the kernel enforces only some of the rules");
    Ok(())
}

/// The sockets that the kernel lists, and those in `/run` that it may not: ones from another network
/// namespace, or renamed since they were bound.
fn outside_sockets(table: &str) -> BTreeSet<PathBuf> {
    let mut paths: BTreeSet<PathBuf> =
        table.lines().filter_map(|line| Some(line[line.find(" /")? + 1..].into())).collect();
    let mut folders = vec![(PathBuf::from("/run"), 0)];
    while let Some((folder, depth)) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_socket() => _ = paths.insert(entry.path()),
                Ok(kind) if kind.is_dir() && depth < 2 => folders.push((entry.path(), depth + 1)),
                _ => {}
            }
        }
    }
    paths.retain(|path| fs::metadata(path).is_ok_and(|found| found.file_type().is_socket()));
    paths
}
