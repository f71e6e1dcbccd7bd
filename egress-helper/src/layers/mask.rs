//! The small file system between a layer and its real folder. What it hides stays hidden even if it is made or
//! replaced later, and the sandbox can still have a file of its own by that name.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use egress_proto::Mask;
use egress_system::held::Held;
use rustix::fs::{CWD, FileType, Mode, XattrFlags, mknodat, setxattr};

pub(super) const OPAQUE: &str = "trusted.overlay.opaque";

/// By their paths from the folder, parents first.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Entries(BTreeMap<PathBuf, Entry>);

#[derive(Clone, PartialEq, Eq)]
enum Entry {
    Absent,
    /// An overlay shows the owner and mode of its uppermost folder, so these are the real one's.
    Parent(Rights),
    /// A mount point, without what the mount covers.
    Empty,
    File(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Rights {
    uid: u32,
    gid: u32,
    mode: u32,
}

impl Entries {
    pub(super) fn of(folder: &Held, mask: &Mask, mount_points: Vec<PathBuf>) -> Result<Self> {
        let top = Rights::of(&folder.metadata()?);
        let mount_point = |point: PathBuf| match folder.below(&point).is_ok_and(|found| !found.is_dir()) {
            true => (point, Entry::File(String::new())),
            false => (point, Entry::Empty),
        };
        let mut wanted = BTreeMap::from_iter(mount_points.into_iter().map(mount_point));
        wanted.extend(mask.absent.iter().map(|path| (path.clone(), Entry::Absent)));
        wanted.extend(mask.files.iter().map(|(path, text)| (path.clone(), Entry::File(text.clone()))));

        let mut entries = BTreeMap::from([(PathBuf::new(), Entry::Parent(top))]);
        'wanted: for (path, entry) in wanted {
            let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_plain && path.file_name().is_some(), "{} is not below the folder", path.display());
            for parent in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
                if !entries.contains_key(parent) {
                    let stand_in = match folder.below(parent).and_then(|found| found.metadata()) {
                        Ok(found) if found.is_dir() => Entry::Parent(Rights::of(&found)),
                        Ok(found) if found.is_file() => continue 'wanted,
                        Err(error) if error.kind() == ErrorKind::NotFound && entry != Entry::Absent => {
                            Entry::Parent(top)
                        }
                        _ => Entry::Absent,
                    };
                    entries.insert(parent.into(), stand_in);
                }
                if !matches!(entries.get(parent), Some(Entry::Parent(_))) {
                    continue 'wanted;
                }
            }
            entries.insert(path, entry);
        }
        Ok(Self(entries))
    }

    pub(super) fn write(&self, folder: &Path) -> io::Result<()> {
        for (path, entry) in &self.0 {
            let path = folder.join(path);
            match entry {
                // Overlayfs takes the device numbered zero for a removed file.
                Entry::Absent => mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), 0)?,
                Entry::Parent(rights) => fs::create_dir(&path).and_then(|()| rights.give(&path))?,
                Entry::Empty => {
                    fs::create_dir(&path)?;
                    setxattr(&path, OPAQUE, b"y", XattrFlags::empty())?;
                }
                Entry::File(text) => {
                    fs::write(&path, text)?;
                    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
                }
            }
        }
        Ok(())
    }
}

impl Rights {
    pub(super) fn of(found: &Metadata) -> Self {
        Self { uid: found.uid(), gid: found.gid(), mode: found.mode() & 0o1777 }
    }

    pub(super) fn give(self, folder: &Path) -> io::Result<()> {
        if Self::of(&folder.metadata()?) != self {
            fs::set_permissions(folder, Permissions::from_mode(self.mode))?;
            lchown(folder, Some(self.uid), Some(self.gid))?;
        }
        Ok(())
    }
}
