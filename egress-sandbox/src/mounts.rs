//! Takes from the sandbox's view of the files what would undo the wall, whatever its `files` key says.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use egress_proto::Plan;
use egress_proto::paths::SHARE_INSIDE;
use egress_system::files::make_folder;
use egress_system::held::Held;
use egress_system::process::{Mount, mounts};
use nix::mount::{MsFlags, mount};

use crate::identity::Identity;
use crate::mount_ops::{CGROUPS, SCRATCH, bind, cover, hide};
use crate::{cgroup_view, sys};

/// File systems that show or steer what is outside.
pub(crate) const REVEALING: [&str; 6] = ["cgroup", "cgroup2", "bpf", "debugfs", "tracefs", "proc"];
/// The daemon resolves names by these.
const RESOLVER_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// Comes before any mount, so that none reaches the host.
pub(crate) fn detach_from_host() -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)
        .context("making the sandbox's mounts its own")
}

/// `share` is the plan's, opened before any layer has covered it. Returns the files that have to stay where they are.
pub(crate) fn build(plan: &Plan, identity: &Identity, share: &Held) -> Result<Vec<PathBuf>> {
    let mut hidden = plan.hidden.clone();
    let table = mounts("self")?;
    for mount in &table {
        let extra_sysfs = mount.kind == "sysfs" && identity.uid.is_root() && !mount.point.starts_with("/sys");
        let covered = mount.point.starts_with("/proc") || mount.point.starts_with(CGROUPS);
        if (REVEALING.contains(&mount.kind.as_str()) || extra_sysfs) && !covered {
            hidden.push(mount.point.clone());
        }
    }
    // A working directory is a handle, which a mount on top of it does not affect.
    let here = std::env::current_dir().unwrap_or_default();
    let mut covered = hidden.iter().map(PathBuf::as_path).chain(["/proc", CGROUPS].map(Path::new));
    ensure!(
        !covered.any(|path| here.starts_with(path)),
        "the working directory {} is hidden from sandboxes",
        here.display()
    );
    hidden.iter().try_for_each(|path| hide(path))?;

    let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), inert, None::<&str>).context("mounting /proc")?;
    if identity.uid.is_root() {
        restrain_root()?;
    }

    cgroup_view::show(&plan.session)?;
    bind(&share.path(), Path::new(SHARE_INSIDE))?;
    sys::make_read_only(Path::new(SHARE_INSIDE))?;
    show_trust_stores(plan, identity, &table)?;
    if !identity.from_root {
        adopt_ssh_drop_ins()?;
    }

    let resolver_files = RESOLVER_FILES.iter().filter(|_| identity.uid.is_root()).map(PathBuf::from);
    let fixed: Vec<_> = plan
        .read_only
        .iter()
        .cloned()
        .chain(resolver_files)
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    fixed.iter().filter(|path| path.is_file()).try_for_each(|path| protect(path))?;
    Ok(fixed.into_iter().chain(plan.hidden.iter().filter_map(|path| path.canonicalize().ok())).collect())
}

/// Comes after the last use of [`SCRATCH`].
pub(crate) fn seal() -> Result<()> {
    sys::make_read_only(Path::new(CGROUPS)).context("sealing the sandbox's own folder")
}

fn protect(path: &Path) -> Result<()> {
    bind(path, path)?;
    sys::make_read_only(path).with_context(|| format!("making {} read-only", path.display()))
}

/// Puts the daemon's copies in place of the host's trust stores. `mounts` is the table from before.
///
/// A mount on a file goes when the host renames another file over it, as `update-ca-certificates` does.
/// An overlay on the folder stays. It would hide the mounts inside the folder, though, and not every
/// kernel and file system allows one; there the files are mounted one by one.
fn show_trust_stores(plan: &Plan, identity: &Identity, mounts: &[Mount]) -> Result<()> {
    let mut overlaid = Vec::new();
    for (layer, folder) in &plan.overlays {
        let mut covered = mounts.iter().map(|mount| &mount.point).chain(&plan.hidden);
        let holds_mounts = covered.any(|point| point != folder && point.starts_with(folder));
        if !holds_mounts && overlay(layer, folder, identity.uid.is_root()).is_ok() {
            overlaid.push(folder);
        }
    }
    for (name, path) in &plan.replaced {
        if !overlaid.iter().any(|folder| path.starts_with(folder)) && path.exists() {
            bind(&Path::new(SHARE_INSIDE).join(name), path)?;
        }
    }
    Ok(())
}

/// With `writable`, the command can update the stores as it could unwrapped, until the sandbox ends.
fn overlay(layer: &str, folder: &Path, writable: bool) -> Result<()> {
    let mut options = format!("xino=off,lowerdir={SHARE_INSIDE}/{layer}:{}", folder.display());
    if writable {
        for option in ["upperdir", "workdir"] {
            let path = format!("{SCRATCH}/{layer}-{option}");
            make_folder(Path::new(&path), 0o755)?;
            options += &format!(",{option}={path}");
        }
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    Ok(mount(Some("egress"), folder, Some("overlay"), flags, Some(options.as_str()))?)
}

/// Even without capabilities, uid 0 owns the kernel's knobs and the disks.
fn restrain_root() -> Result<()> {
    sys::make_read_only(Path::new("/sys")).context("making /sys read-only")?;
    let knobs = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"].map(Path::new);
    knobs.into_iter().filter(|path| path.exists()).try_for_each(protect)?;
    let mut disks = fs::read_dir("/dev")?
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_block_device()));
    disks.try_for_each(|disk| bind(Path::new("/dev/null"), &disk.path()))
}

/// In a user namespace root's files seem to be nobody's, and ssh refuses to include those. Copies are the user's.
fn adopt_ssh_drop_ins() -> Result<()> {
    let folder = Path::new("/etc/ssh/ssh_config.d");
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), fs::read(entry.path()).ok()?))).collect();
    if files.is_empty() {
        return Ok(());
    }
    cover(folder, "mode=755")?;
    for (path, content) in files {
        std::io::Write::write_all(
            &mut File::options().write(true).create_new(true).mode(0o644).open(path)?,
            &content,
        )?;
    }
    Ok(sys::make_read_only(folder)?)
}
