//! Keeps the policy's secret files from the command, also once they have been replaced.
//!
//! The mount that hides a file goes when the host renames another file over it, which is how secrets are
//! rotated. So the sandbox gets a snapshot of the file's folder: a read-only folder of its own, on which
//! each other entry is mounted. Nothing that is put in the real folder later shows there.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use egress_proto::Plan;
use egress_system::held::Held;
use nix::mount::{MsFlags, mount};
use nix::unistd::{AccessFlags, Uid, access};

use crate::identity::Identity;
use crate::mount_ops::{bind, cover};

/// A snapshot of these would keep the command from seeing the machine change.
const LIVE_FOLDERS: [&str; 4] = ["/", "/dev", "/etc", "/run"];
/// The command has no business writing here, whatever else it holds.
const POLICY_FOLDER: &str = "/etc/egress";
/// Each entry takes a mount.
const MAX_ENTRIES: usize = 256;
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// One folder that holds a secret file, or a link to one.
pub(crate) struct Snapshot {
    folder: PathBuf,
    /// The mount options that give the command the same access as the real folder does.
    options: String,
    entries: Vec<PathBuf>,
    secrets: BTreeSet<PathBuf>,
}

/// The snapshots to take, outer folders first. It fails if a secret that the command's user can read
/// lies in a folder of which none can be taken.
pub(crate) fn snapshots(plan: &Plan, identity: &Identity) -> Result<Vec<Snapshot>> {
    if plan.secrets.is_empty() {
        return Ok(Vec::new());
    }
    let secrets: BTreeSet<_> = plan.secrets.iter().flat_map(|file| links_and_target(file)).collect();
    let mut policy_files = secrets.clone();
    policy_files.extend(plan.read_only.iter().flat_map(|file| links_and_target(file)));
    let folders: BTreeSet<_> = secrets.iter().filter_map(|file| file.parent()).collect();
    let uid = identity.uid;

    identity.with_real_ids(|| {
        let mut snapshots = Vec::new();
        for folder in folders.into_iter().filter(|folder| may(uid, folder, AccessFlags::X_OK)) {
            let secrets = secrets.iter().filter(|file| file.parent() == Some(folder)).cloned().collect();
            match list(folder, &policy_files) {
                Ok((found, entries)) => {
                    let options = options(folder, &found, uid);
                    snapshots.push(Snapshot { folder: folder.to_owned(), options, entries, secrets });
                }
                Err(cause) => refuse_readable(&secrets, uid, cause)?,
            }
        }
        Ok(snapshots)
    })?
}

impl Snapshot {
    pub(crate) fn take(&self) -> Result<()> {
        self.mount().with_context(|| format!("hiding the secrets in {}", self.folder.display()))
    }

    fn mount(&self) -> Result<()> {
        let here = std::env::current_dir().unwrap_or_default();
        let real = Held::open(&self.folder)?;
        cover(&self.folder, &self.options)?;
        for entry in &self.entries {
            let Some(original) = entry.file_name().map(|name| real.path().join(name)) else { continue };
            // An entry that has gone since the listing is left out.
            let Ok(found) = original.symlink_metadata() else { continue };
            if self.secrets.contains(entry) {
                File::create(entry)?;
            } else if found.is_symlink() {
                symlink(fs::read_link(&original)?, entry)?;
            } else {
                if found.is_dir() { fs::create_dir(entry) } else { File::create(entry).map(drop) }?;
                bind(&original, entry)?;
            }
        }
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        let flags = read_only | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        mount(None::<&str>, &self.folder, None::<&str>, flags, None::<&str>)?;
        // A working directory is a handle, which would still lead to the real folder.
        if here.starts_with(&self.folder) {
            std::env::set_current_dir(here)?;
        }
        Ok(())
    }
}

/// The folder and its entries, or why a snapshot of it would be in the way of honest work.
fn list(folder: &Path, policy_files: &BTreeSet<PathBuf>) -> Result<(Metadata, Vec<PathBuf>), &'static str> {
    if LIVE_FOLDERS.map(Path::new).contains(&folder) {
        return Err("is a folder of the system");
    }
    let (Ok(found), Ok(listing)) = (folder.metadata(), fs::read_dir(folder)) else {
        return Err("cannot be listed");
    };
    let entries: Vec<_> = listing.flatten().map(|entry| entry.path()).take(MAX_ENTRIES + 1).collect();
    if entries.len() > MAX_ENTRIES {
        return Err("holds too many other files");
    }
    let has_other_uses = found.mode() & libc::S_ISVTX != 0
        || std::env::current_dir().is_ok_and(|here| here == folder)
        || entries.iter().any(|entry| !policy_files.contains(entry));
    if has_other_uses && folder != Path::new(POLICY_FOLDER) && access(folder, AccessFlags::W_OK).is_ok() {
        return Err("is a folder in which it may write");
    }
    Ok((found, entries))
}

fn refuse_readable(secrets: &BTreeSet<PathBuf>, uid: Uid, cause: &str) -> Result<()> {
    let other_cure = if uid.is_root() { "use --user" } else { "make it root's, with mode 600" };
    for file in secrets {
        ensure!(
            !may(uid, file, AccessFlags::R_OK),
            "the command could read the secret in {} once that file is replaced, because {} {cause}; \
             move the file to {POLICY_FOLDER} or a folder of its own, or {other_cure}",
            file.display(),
            file.parent().unwrap_or(file).display(),
        );
    }
    Ok(())
}

fn options(folder: &Path, found: &Metadata, uid: Uid) -> String {
    if uid.is_root() {
        format!("mode={:o},uid={},gid={}", found.mode() & 0o777, found.uid(), found.gid())
    } else if may(uid, folder, AccessFlags::R_OK) {
        "mode=755".into()
    } else {
        "mode=711".into()
    }
}

/// An owner can give itself any right.
fn may(uid: Uid, path: &Path, right: AccessFlags) -> bool {
    access(path, right).is_ok() || path.metadata().is_ok_and(|found| found.uid() == uid.as_raw())
}

/// Each symbolic link on the way from `file` to its content, and the file at the end, by their real folders.
fn links_and_target(file: &Path) -> impl Iterator<Item = PathBuf> {
    let in_real_folder = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let follow = move |link: &PathBuf| in_real_folder(&link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(in_real_folder(file), follow).take(MAX_LINKS)
}
