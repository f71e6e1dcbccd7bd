//! The maps that a daemon uses. A descriptor is all that it takes, so it needs no privilege for them.

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use egress_common::{Grant, GrantKey, MAX_AGENTS, MAX_SANDBOXES, Meter, Sandbox, Socket, mark};

use super::sys::{Table, share};
use super::{Origins, Ring};

/// In the order in which they are passed.
pub(super) const FOR_THE_DAEMON: [&str; 7] =
    ["SANDBOXES", "METERS", "GRANTS", "OWN_ORIGINS", "ORIGINS", "SOCKETS", "EVENTS"];

pub struct Maps {
    pub sandboxes: &'static [Sandbox],
    pub meters: &'static [Meter],
    pub grants: Table<GrantKey, Grant>,
    pub origins: Origins,
    sockets: Table<i32, Socket>,
}

impl Maps {
    /// Takes what [`Programs::maps_for_the_daemon`](super::Programs::maps_for_the_daemon) gave.
    pub fn open(descriptors: &mut impl Iterator<Item = OwnedFd>) -> Result<(Self, Ring)> {
        let mut next = || descriptors.next().context("a kernel map is missing");
        let maps = Self {
            sandboxes: share(&next()?, MAX_SANDBOXES)?,
            meters: share(&next()?, MAX_AGENTS)?,
            grants: Table::new(next()?),
            origins: Origins { own: Table::new(next()?), shared: Table::new(next()?) },
            sockets: Table::new(next()?),
        };
        Ok((maps, Ring::new(next()?)?))
    }

    /// Lets one sandbox reach a listener of the daemon's. The mark dies with the socket, so whoever binds
    /// its port after a crash receives nothing.
    pub fn serve(&self, listener: &impl AsRawFd, sandbox: u32) -> Result<()> {
        let socket = Socket { owner: sandbox, marks: mark::DAEMON, ..Socket::default() };
        self.sockets.set(&listener.as_raw_fd(), &socket).context("marking a listener as the daemon's")
    }
}
