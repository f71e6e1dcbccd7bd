//! Keeps a layer from filling the disk that it shares with the log. It must leave [`MARGIN`], or as much as it takes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egress_policy::ByteSize;
use egress_proto::{Fault, StoredLayer};
use egress_system::clock::changed_at;
use egress_system::held::Held;
use nix::sys::statvfs::statvfs;

use crate::helper::Helper;
use crate::sandboxes::Sandbox;

const MARGIN: u64 = 1 << 30;
/// A run that has written less than this is not the cause, and a file that is smaller is never removed.
const SMALL: u64 = 1 << 20;

/// The layer's size and the disk's room when both were last measured, since measuring takes long.
#[derive(Default)]
pub(super) struct Measured(Option<(u64, u64)>);

#[derive(Default)]
struct Usage {
    size: u64,
    /// The part of it that has changed during the run.
    recent: u64,
    /// The large files among that, each with when it changed, and its size.
    large: Vec<(i64, u64, PathBuf)>,
}

/// Ends the layer's `users` if they have taken too much.
pub(super) fn keep(helper: &Helper, stored: &Path, measured: &mut Measured, users: &[Arc<Sandbox>]) {
    let room = || {
        statvfs(stored).map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
    };
    let left = room();
    let may_be_over = measured.0.is_none_or(|(size, then)| {
        left.abs_diff(then) >= SMALL && size.saturating_add(then.saturating_sub(left)) > left
    });
    let Some(first) =
        users.iter().min_by_key(|user| user.spec.started).filter(|_| left < MARGIN && may_be_over)
    else {
        return;
    };
    let Ok(upper) = Held::open(stored.join(StoredLayer::UPPER)) else { return };
    let mut usage = Usage::default();
    usage.add(&upper, Path::new(""), first.spec.started.as_nanosecond() as i64);
    measured.0 = Some((usage.size, left));
    if usage.size <= left || usage.recent < SMALL {
        return;
    }
    users.iter().for_each(|user| drop(user.pause(true, helper.instance())));
    // One call can take the whole disk before this thread looks. Such a write should have failed, so it is undone.
    let (mut size, mut left, mut removed) = (usage.size, room(), Vec::new());
    usage.large.sort_unstable();
    while let Some((_, freed, path)) = usage.large.pop().filter(|_| left < size.min(MARGIN) / 4) {
        // Emptied first, as a process may still hold it open.
        let _ = upper.below(&path).and_then(|file| file.file(fs::File::options().write(true).truncate(true)));
        if upper.entry(&path).and_then(|(_folder, file)| fs::remove_file(file)).is_ok() {
            (size, left) = (size.saturating_sub(freed), left.saturating_add(freed));
            removed.push(path.display().to_string());
        }
    }
    let (agent, cure) =
        (&first.spec.agent, helper.instance().command(&format!("files reset --agent {}", first.spec.agent)));
    let removed = match &removed[..] {
        [] => String::new(),
        [first, rest @ ..] => {
            format!(", and {first} and {} more of its newest files were removed", rest.len())
        }
    };
    let message = format!(
        "the layer of {agent} took {} and left the log's disk too little, so its sandboxes were ended{removed}; make room, or run: {cure}",
        ByteSize(usage.size)
    );
    helper.end(users, Fault::of_agent(agent, stored, message));
}

impl Usage {
    fn add(&mut self, folder: &Held, path: &Path, since: i64) {
        for entry in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
            let (Ok(found), path) = (entry.metadata(), path.join(entry.file_name())) else { continue };
            // What lies too deep to be measured counts as too much.
            let is_too_deep = path.components().count() > StoredLayer::MAX_DEPTH;
            let size = if is_too_deep { MARGIN } else { found.blocks() * 512 };
            self.size += size;
            if changed_at(&found) >= since {
                self.recent += size;
                self.large.extend(
                    (found.is_file() && size >= SMALL).then(|| (changed_at(&found), size, path.clone())),
                );
            }
            if found.is_dir()
                && !is_too_deep
                && let Ok(inner) = folder.below(entry.file_name())
                && inner.is_dir()
            {
                self.add(&inner, &path, since);
            }
        }
    }
}
