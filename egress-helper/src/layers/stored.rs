//! A user's part of `layers/` in the state folder. It is root's, apart from the files that the user's sandboxes wrote.
//! The user can read all of it, so `egress files` needs no daemon.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use egress_proto::{OnceWritable, StoredLayer};
use egress_system::clock::file_time;
use egress_system::files::{make_folder, replace_file};
use egress_system::held::Held;
use egress_system::instance::Instance;
use rustix::fs::{getxattr, removexattr};
use sha2::{Digest, Sha256};

use super::mask::{OPAQUE, Rights};
use crate::spec::Spec;
use crate::state_folder;

const REDIRECT: &str = "trusted.overlay.redirect";
const WRITABLE: &str = "writable.json";
const MAX_WRITABLE: usize = 4096;
/// How long `egress files` may hold up a start.
const LOCK_WITHIN: Duration = Duration::from_secs(10);

pub(super) fn folder(instance: &Instance, spec: &Spec, real: &Path) -> PathBuf {
    let hash = hex::encode(&Sha256::digest(real.as_os_str().as_encoded_bytes())[..6]);
    of_user(instance, spec.start.uid).join(format!("{}.{hash}", spec.agent))
}

pub(super) fn make(stored: &Path, real: &Metadata) -> Result<()> {
    let upper = stored.join(StoredLayer::UPPER);
    if !upper.exists() || !stored.join("work").exists() {
        make_users_folder(stored.parent().unwrap_or(stored), real.uid())?;
        make_folder(stored, 0o755)?;
        [&stored.join("work"), &upper].into_iter().try_for_each(|folder| make_folder(folder, 0o700))?;
    }
    Ok(Rights::of(real).give(&upper)?)
}

/// The folder of a layer's files, with a lock that keeps `egress files` from changing them.
pub(super) fn lock(stored: &Path) -> Result<File> {
    let (upper, began) = (File::open(stored.join(StoredLayer::UPPER))?, Instant::now());
    while upper.try_lock_shared().is_err() {
        ensure!(began.elapsed() < LOCK_WITHIN, "`egress files` is changing it");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(upper)
}

pub(super) fn read(stored: &Path) -> Result<StoredLayer> {
    Ok(serde_json::from_slice(&fs::read(stored.join(StoredLayer::FILE))?)?)
}

pub(super) fn write(stored: &Path, layer: &StoredLayer) -> Result<()> {
    let (file, content) = (stored.join(StoredLayer::FILE), serde_json::to_vec(layer)?);
    if !fs::read(&file).is_ok_and(|last| last == content) {
        replace_file(&file, &content)?;
        fs::set_permissions(file, Permissions::from_mode(0o644))?;
    }
    Ok(())
}

/// For a layer that no sandbox uses: notes which of its folders are detached.
pub(super) fn settle(stored: &Path) -> Result<()> {
    let mut layer = StoredLayer { detached: BTreeMap::new(), ..read(stored)? };
    let (upper, real) = (Held::open(stored.join(StoredLayer::UPPER))?, Held::real(&layer.folder)?);
    find_detached(&upper, Some(&real), Path::new(""), &mut layer.detached);
    write(stored, &layer)
}

/// A link in one of these folders may be a sandbox's work. A file that cannot be read stands for every folder.
pub(crate) fn once_writable(instance: &Instance, uid: u32) -> OnceWritable {
    match fs::read(of_user(instance, uid).join(WRITABLE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => OnceWritable::new(),
        stored => {
            stored.ok().and_then(|stored| serde_json::from_slice(&stored).ok()).unwrap_or_else(everywhere)
        }
    }
}

pub(crate) fn note_writable(instance: &Instance, uid: u32, folders: Vec<PathBuf>) -> Result<()> {
    let (mut known, user) = (once_writable(instance, uid), of_user(instance, uid));
    let count = known.len();
    for folder in folders {
        if !folder.ancestors().any(|above| known.contains_key(above)) {
            known.insert(folder, file_time());
        }
    }
    if known.len() == count {
        return Ok(());
    }
    while known.len() > MAX_WRITABLE {
        // Each of the deepest gives way to its parent, which only makes more links suspect.
        let depth = |folder: &PathBuf| folder.components().count();
        let deepest = known.keys().map(depth).max().unwrap_or_default();
        for (mut folder, time) in Vec::from_iter(known.extract_if(.., |folder, _| depth(folder) == deepest)) {
            folder.pop();
            known.entry(folder).and_modify(|first| *first = time.min(*first)).or_insert(time);
        }
    }
    make_users_folder(&user, uid)?;
    replace_file(&user.join(WRITABLE), &serde_json::to_vec(&known)?)
        .context("noting what the sandbox can write")
}

fn everywhere() -> OnceWritable {
    [("/".into(), 0)].into()
}

fn of_user(instance: &Instance, uid: u32) -> PathBuf {
    instance.layers().join(uid.to_string())
}

fn make_users_folder(folder: &Path, uid: u32) -> Result<()> {
    if !folder.exists() {
        make_folder(folder.parent().unwrap_or(folder), 0o711)?;
        make_folder(folder, 0o700)?;
        // Where there are no access control lists, `egress files` takes root.
        let _ = state_folder::let_in(folder, uid, state_folder::READ | state_folder::SEARCH);
    }
    Ok(())
}

/// `real` is `None` below a folder that is detached itself.
fn find_detached(
    upper: &Held,
    real: Option<&Held>,
    path: &Path,
    found: &mut BTreeMap<String, Option<String>>,
) {
    let entries = fs::read_dir(upper.path()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let (name, path) = (entry.file_name(), path.join(entry.file_name()));
        let Ok(folder) = upper.below(&name) else { continue };
        if !folder.is_dir() || path.components().count() > StoredLayer::MAX_DEPTH {
            continue;
        }
        let attribute = |name| {
            let mut value = [0; 4096];
            getxattr(folder.path(), name, &mut value)
                .ok()
                .map(|length| String::from_utf8_lossy(&value[..length]).into_owned())
        };
        let (key, counterpart) = (path.to_string_lossy().into_owned(), real.map(|real| real.below(&name)));
        match (attribute(REDIRECT), attribute(OPAQUE), counterpart) {
            (Some(from), ..) => {
                let from = from.strip_prefix('/').map_or_else(|| path.with_file_name(&from), PathBuf::from);
                found.insert(key, Some(from.to_string_lossy().into()));
                find_detached(&folder, None, &path, found);
            }
            // Overlayfs marks each new folder so, which would hide a real one that is made later.
            (None, Some(_), Some(Err(error))) if error.kind() == ErrorKind::NotFound => {
                _ = removexattr(folder.path(), OPAQUE)
            }
            (None, Some(_), _) => _ = found.insert(key, None),
            (None, None, Some(Ok(real))) => find_detached(&folder, Some(&real), &path, found),
            (None, None, _) => {}
        }
    }
}
