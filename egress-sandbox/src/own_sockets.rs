//! The sockets that the wrapper serves inside the sandbox: for notifications, and for listed Unix sockets.
//!
//! Init makes them and hands them over. The kernel programs take a socket for the sandbox's own by the
//! cgroup of the process that made it, so this has to wait until the wall is up.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use socket2::Type;

use crate::namespaces::Namespaces;
use crate::notify;
use crate::unix_relay::message::Message;
use crate::unix_relay::proxy::{Listed, Proxies};

/// What the wrapper and init agree on before they part.
pub(crate) struct Wanted {
    pub(crate) notify: bool,
    pub(crate) listed: Vec<Listed>,
}

#[derive(Default)]
pub(crate) struct OwnSockets {
    pub(crate) notify: Option<OwnedFd>,
    pub(crate) proxies: Option<Proxies>,
}

impl Wanted {
    /// Init's side.
    pub(crate) fn make(&self, mut wrapper: &UnixStream) -> Result<()> {
        if self.is_nothing() {
            return Ok(());
        }
        wrapper.read_exact(&mut [0]).context("waiting for the wall")?;
        let mut message = Message::default();
        message.bytes.push(0);
        if !self.listed.is_empty() {
            let Proxies { sockets, namespaces } = Proxies::make(&self.listed)?;
            message.descriptors.extend(sockets.into_iter().chain([namespaces.user, namespaces.mount]));
        }
        if self.notify {
            message.descriptors.push(notify::bind_inside().context("making the notify socket")?);
        }
        message.send(wrapper.as_fd(), 0, None).map(drop).context("handing sockets to the wrapper")
    }

    /// The wrapper's side, once the wall is up. `None` if init has failed.
    pub(crate) fn fetch(&self, mut init: &UnixStream) -> Option<OwnSockets> {
        let mut own = OwnSockets::default();
        if self.is_nothing() {
            return Some(own);
        }
        init.write_all(&[0]).ok()?;
        let mut descriptors = Message::receive(init.as_fd(), Type::STREAM).ok()?.descriptors;
        if self.notify {
            own.notify = Some(descriptors.pop()?);
        }
        if !self.listed.is_empty() {
            let namespaces = Namespaces::pop(&mut descriptors)?;
            own.proxies = Some(Proxies { sockets: descriptors, namespaces });
        }
        Some(own)
    }

    fn is_nothing(&self) -> bool {
        !self.notify && self.listed.is_empty()
    }
}
