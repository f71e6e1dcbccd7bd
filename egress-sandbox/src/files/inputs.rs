//! A file that the command inherits for reading could be opened again for writing, through `/proc/self/fd`, as its
//! descriptor is of the machine's own mount. So the command gets one of a read-only mount in its place.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use egress_system::held::Held;
use egress_system::mount::copy_alone;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::sys;

/// Each descriptor of the caller's, with the one that the command has instead.
#[derive(Default)]
pub(crate) struct Inputs(Vec<(File, File)>);

impl Inputs {
    pub(crate) fn replace(numbers: &[RawFd]) -> Result<Self> {
        let replaced = numbers.iter().filter_map(|number| replace(*number).transpose());
        replaced.collect::<io::Result<_>>().map(Self).context("keeping the command's input read-only")
    }

    /// Has the caller's descriptors go on from where the command has stopped reading.
    pub(crate) fn give_back(self) {
        for (mut callers, mut commands) in self.0 {
            let _ = commands.stream_position().and_then(|position| callers.seek(SeekFrom::Start(position)));
        }
    }
}

fn replace(number: RawFd) -> io::Result<Option<(File, File)>> {
    let mut callers = File::from(sys::inherited(number)?.try_clone_to_owned()?);
    let (found, flags) =
        (callers.metadata()?, OFlag::from_bits_truncate(fcntl(&callers, FcntlArg::F_GETFL)?));
    if !found.is_file() || flags & OFlag::O_ACCMODE != OFlag::O_RDONLY {
        return Ok(None);
    }
    // What has no name any more, or none that init may use, is no file that anything outside will run.
    let named = fs::read_link(format!("/proc/self/fd/{number}")).and_then(Held::real).ok();
    let is_the_same = |named: &Held| {
        named.metadata().is_ok_and(|named| (named.dev(), named.ino()) == (found.dev(), found.ino()))
    };
    let Some(named) = named.filter(is_the_same) else { return Ok(None) };
    let mount = copy_alone(named)?;
    sys::lock_down(&mount)?;
    let Ok(mut commands) = File::open(mount.path()) else { return Ok(None) };
    commands.seek(SeekFrom::Start(callers.stream_position()?))?;
    sys::replace(number, &commands);
    Ok(Some((callers, commands)))
}
