//! A process that watches the working folder while the command runs, and settles its writes once it has ended. It has
//! the command's user's rights and no more, and does its work even if the wrapper is killed.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Result;
use egress_audit::inert;
use egress_files::{Appeared, Changes, Effect, Places, Watch, is_routine};
use egress_proto::{LayerKind, Request};
use egress_system::clock::changed_at;
use egress_system::held::Held;
use egress_system::socket::Client;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::CloneFlags;
use nix::unistd::{Pid, setsid};

use super::stage::{self, Stage};
use super::view::{MountedLayer, View};
use crate::identity::Identity;
use crate::report::say;
use crate::{descriptors, sys};

/// In milliseconds.
const TICK: u16 = 250;
/// How many paths a line names.
const NAMED: usize = 5;

/// The wrapper's hold on the keeper, and on the remounter if there is one.
pub(crate) struct Keeper {
    /// Brings a [`Request::Appeared`] for the daemon now and then, and ends when the keeper has finished.
    pub(crate) news: Client,
    processes: Vec<Pid>,
}

impl Keeper {
    pub(super) fn start(
        view: View,
        stage: Stage,
        identity: &Identity,
        init: BorrowedFd,
        remounter: Option<Pid>,
        quiet: bool,
    ) -> Result<Self> {
        let (news, keepers_end) = UnixStream::pair()?;
        let keeper = || match run(view, stage, identity, init, &mut Client::from(keepers_end)) {
            Ok(lines) => lines.iter().filter(|_| !quiet).for_each(|line| say(inert(line))),
            Err(error) => {
                say(format_args!("the sandbox is ended, as its files cannot be watched: {error:#}"));
                let _ = rustix::process::pidfd_send_signal(init, rustix::process::Signal::KILL);
            }
        };
        #[allow(unsafe_code)]
        // SAFETY: the wrapper has one thread: those that open files as another user have been joined.
        let (pid, _) = unsafe { sys::fork_into(CloneFlags::empty(), None, keeper) }?;
        Ok(Self { news: news.into(), processes: remounter.into_iter().chain([pid]).collect() })
    }

    /// Call it once the sandbox's processes are gone. Returns the last news.
    pub(crate) fn finish(mut self) -> Vec<Request> {
        let news = std::iter::from_fn(|| self.news.receive().ok()).collect();
        self.processes.iter().for_each(|pid| _ = sys::wait(pid.as_raw(), 0));
        news
    }
}

/// Returns the lines for the person.
fn run(
    mut view: View,
    stage: Stage,
    identity: &Identity,
    init: BorrowedFd,
    wrapper: &mut Client,
) -> Result<Vec<String>> {
    let copies = stage.below(stage::GIT).or_else(|_| Held::open("/"))?;
    drop(stage);
    let of_layers = view.layers.iter().flatten().flat_map(|layer| layer.upper.iter().chain([&layer.mount]));
    let own = of_layers.map(AsFd::as_fd).chain([copies.as_fd(), init, wrapper.as_fd()]);
    #[allow(unsafe_code)]
    // SAFETY: the keeper holds no other descriptor, and never returns to the wrapper's code, which owns the rest.
    unsafe { sys::close_all_but(&Vec::from_iter(own.map(|descriptor| descriptor.as_raw_fd()))) }?;
    descriptors::let_go(&[0, 1]);
    setsid()?;
    if identity.from_root {
        identity.assume()?;
    }
    let mut tell = |news: Vec<Appeared>| {
        for Appeared { path, advice } in news {
            let _ = wrapper.send(&Request::Appeared { path: path.to_string_lossy().into(), advice });
        }
    };
    let mut watch = Watch::new(std::mem::take(&mut view.protected), view.layout.places.clone(), &copies);
    for tick in 0_u64.. {
        if poll(&mut [PollFd::new(init, PollFlags::POLLIN)], TICK) == Ok(1) {
            break;
        }
        tell(watch.carry_settings());
        if tick % 2 == 0 {
            tell(watch.search());
        }
    }
    let layers = view
        .layout
        .layers
        .iter()
        .zip(&view.layers)
        .filter_map(|((folder, kind), layer)| Some((folder, *kind, layer.as_ref()?)));
    let (mut lost, mut held) = (Vec::new(), Vec::new());
    for (folder, kind, layer) in layers {
        let (listed, paths) = match kind {
            LayerKind::Temporary => (&mut lost, write_back(folder, layer, &view.layout.places, view.began)),
            _ => (&mut held, held_writes(folder, layer, view.began)),
        };
        listed.extend(paths.unwrap_or_else(|_| vec![PathBuf::new()]).iter().map(|path| folder.join(path)));
    }
    let (news, mut lines) = watch.finish();
    tell(news);
    lines.extend(
        named(&lost, &view)
            .map(|paths| format!("these could not be written to the real folder, and are lost: {paths}")),
    );
    lines.extend(named(&held, &view).map(|paths| {
        format!(
            "held in the layer of {}, and not written to your files: {paths}; see `egress files ls`",
            view.agent
        )
    }));
    Ok(lines)
}

fn held_writes(folder: &Path, layer: &MountedLayer, began: i64) -> io::Result<Vec<PathBuf>> {
    let Some(upper) = &layer.upper else { return Ok(Vec::new()) };
    let changes = Changes {
        upper,
        real: &Held::real(folder)?,
        detached: &|_| None,
        skip: &|path| is_routine(folder, path),
    }
    .list()?;
    let held = changes.into_iter().filter(|change| {
        change.time >= began && !matches!(change.effect, Effect::NewFolder | Effect::Unchanged)
    });
    Ok(held.map(|change| change.path).collect())
}

/// Returns the paths that it could not write.
fn write_back(folder: &Path, layer: &MountedLayer, places: &Places, began: i64) -> io::Result<Vec<PathBuf>> {
    let (Some(upper), real) = (&layer.upper, Held::real(folder)?) else { return Ok(Vec::new()) };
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
            |entry: PathBuf| layer.mount.below(entry).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        (old.next().is_some_and(is_gone) && old.all(is_gone)).then_some(None)
    };
    let changes = Changes { upper, real: &real, detached: &detached, skip: &is_apart };
    let listed = changes
        .list()?
        .into_iter()
        .filter(|change| change.effect == Effect::NewFolder || !holds_another_place(&change.path));
    Ok(listed.filter(|change| changes.apply(change).is_err()).map(|change| change.path).collect())
}

fn named(paths: &[PathBuf], view: &View) -> Option<String> {
    let short = |path: &PathBuf| match view.home.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
        Some(inside) => Path::new("~").join(inside).display().to_string(),
        None => path.display().to_string(),
    };
    let more =
        paths.len().checked_sub(NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let first = Vec::from_iter(paths.iter().take(NAMED).map(short)).join(", ");
    (!paths.is_empty()).then(|| first + &more.unwrap_or_default())
}
