//! Writes a temporary layer to its real folder. It destroys nothing that has changed there during the run, and nothing
//! at all unless everything else could be written, as a file that is gone may have been moved.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use egress_system::clock::changed_at;
use egress_system::held::Held;

use crate::changes::{ASIDE, Change, Changes, Effect};
use crate::layout::Places;

/// What did not go as the command had it, by paths from the folder.
#[derive(Default)]
pub struct WrittenBack {
    pub lost: Vec<PathBuf>,
    /// Written under these names, as the real file of their own had changed.
    pub aside: Vec<PathBuf>,
    pub not_removed: Vec<PathBuf>,
}

/// `merged` is the layer as the command saw it, and `upper` the folder with its writes.
pub fn write_back(
    folder: &Path,
    merged: &Held,
    upper: &Held,
    places: &Places,
    began: i64,
) -> io::Result<WrittenBack> {
    let real = Held::real(folder)?;
    let is_apart = |path: &Path| !places.at(&folder.join(path)).is_written();
    let holds_another_place = |path: &Path| places.0.keys().any(|place| place.starts_with(folder.join(path)));
    // Only root can read the mark of a folder that was removed and made again. It shows none of what was there.
    let detached = |path: &Path| {
        let names =
            real.below(path).and_then(|real| real.names()).ok().filter(|_| !holds_another_place(path))?;
        let is_old = |entry: &PathBuf| {
            real.below(entry).and_then(|real| real.metadata()).is_ok_and(|found| changed_at(&found) < began)
        };
        let mut old = names
            .iter()
            .map(|name| path.join(name))
            .filter(|entry| upper.below(entry).is_err() && is_old(entry));
        let is_gone =
            |entry: PathBuf| merged.below(entry).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        (old.next().is_some_and(is_gone) && old.all(is_gone)).then_some(None)
    };
    let changes = Changes { upper, real: &real, detached: &detached, skip: &is_apart };
    let (mut listed, mut outcome) = (changes.list()?, WrittenBack::default());
    listed.retain(|change| change.effect != Effect::Unchanged && !holds_another_place(&change.path));
    let has_changed = |change: &Change| change.real_time.is_some_and(|time| time >= began);
    let (removals, others): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|change| change.effect == Effect::Removed);

    // The last entry that went aside, and where to. All that is in a folder follows it.
    let mut aside: Option<(PathBuf, PathBuf)> = None;
    for change in &others {
        if has_changed(change) {
            let name = change.path.with_added_extension(format!("{}.{ASIDE}", std::process::id()));
            outcome.aside.push(name.clone());
            aside = Some((change.path.clone(), name));
        }
        let inside = aside.as_ref().and_then(|(from, to)| {
            Some(
                to.components().chain(change.path.strip_prefix(from).ok()?.components()).collect::<PathBuf>(),
            )
        });
        if changes.apply_at(&change.path, inside.as_ref().unwrap_or(&change.path), &change.effect).is_err() {
            outcome.lost.push(change.path.clone());
        }
    }
    for change in removals {
        if !outcome.lost.is_empty() || has_changed(&change) || changes.apply(&change).is_err() {
            outcome.not_removed.push(change.path);
        }
    }
    Ok(outcome)
}
