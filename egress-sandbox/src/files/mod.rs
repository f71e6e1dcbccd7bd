//! Confines the command's files.
//!
//! ```text
//! wrapper: View ── layers, from the helper ──▶ init: Tree ── stage ──▶ remounter: covers a file that is replaced
//!                                                                  └─▶ keeper: watches, and settles at the end
//! ```

mod cover;
mod devices;
mod inputs;
mod keeper;
mod remounter;
mod stage;
mod tree;
mod view;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use egress_system::socket;

use crate::identity::Identity;
use crate::namespaces::Namespaces;
pub(crate) use inputs::Inputs;
pub(crate) use keeper::Keeper;
use stage::Stage;
pub(crate) use tree::Tree;
pub(crate) use view::View;

/// What init has sent for the two processes that look after the files.
pub(crate) struct Built {
    stage: Stage,
    namespaces: Namespaces,
}

impl Built {
    /// `None` if init has failed.
    pub(crate) fn fetch(init: &UnixStream) -> Option<Self> {
        let mut descriptors = Vec::new();
        socket::receive(init, &mut [0], &mut descriptors).ok()?;
        let namespaces = Namespaces::pop(&mut descriptors)?;
        Some(Self { stage: Stage::from(descriptors.pop()?), namespaces })
    }

    fn send(stage: &Stage, wrapper: &UnixStream) -> Result<()> {
        let namespaces = Namespaces::own()?;
        let [user, mount] = namespaces.descriptors();
        socket::send_all(wrapper, &[0], &[stage.as_fd(), user, mount])
            .context("handing the files to the wrapper")
    }

    /// Starts those processes. They end with `init`, of which that is a pidfd.
    pub(crate) fn keep(
        self,
        view: View,
        identity: &Identity,
        init: BorrowedFd,
        quiet: bool,
    ) -> Result<Keeper> {
        let remounter = remounter::start(&view, &self, identity, init)?;
        Keeper::start(view, self.stage, identity, init, remounter, quiet)
    }
}
