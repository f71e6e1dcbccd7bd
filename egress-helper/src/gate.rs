//! Counts the clients that are being served, so that the helper stops or is replaced only between two of them.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex};

/// How long clients get to finish. Whoever takes longer loses the connection.
const FINISH_WITHIN: Duration = Duration::from_secs(5);

pub(crate) struct Gate {
    state: Mutex<State>,
    emptied: Condvar,
    /// Wakes the main thread when there is a [`Next`].
    bell: EventFd,
}

#[derive(Default)]
struct State {
    inside: usize,
    is_closed: bool,
    next: Option<Next>,
}

/// What the main thread is asked to do.
pub(crate) enum Next {
    Stop,
    /// With the connection of whoever asked.
    Upgrade(UnixStream),
}

pub(crate) struct Pass<'a>(&'a Gate);

impl Gate {
    pub(crate) fn new() -> nix::Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { state: Mutex::default(), emptied: Condvar::new(), bell })
    }

    pub(crate) fn enter(&self) -> Option<Pass<'_>> {
        let mut state = self.state.lock();
        (!state.is_closed).then(|| {
            state.inside += 1;
            Pass(self)
        })
    }

    /// Closes the gate, unless it is closed already. Then `next` is given back.
    pub(crate) fn close_for(&self, next: Next) -> Result<(), Next> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(next);
        }
        (state.is_closed, state.next) = (true, Some(next));
        let _ = self.bell.write(1);
        Ok(())
    }

    /// Says whether this closed it.
    pub(crate) fn close_if_idle(&self, is_idle: impl FnOnce() -> bool) -> bool {
        let mut state = self.state.lock();
        let closes = !state.is_closed && state.inside == 0 && is_idle();
        if closes {
            (state.is_closed, state.next) = (true, Some(Next::Stop));
            let _ = self.bell.write(1);
        }
        closes
    }

    pub(crate) fn take_next(&self) -> Option<Next> {
        let _ = self.bell.read();
        self.state.lock().next.take()
    }

    pub(crate) fn close_and_wait(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.emptied.wait_while_for(&mut state, |state| state.inside > 0, FINISH_WITHIN);
    }

    pub(crate) fn open(&self) {
        self.state.lock().is_closed = false;
    }
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.state.lock().inside -= 1;
        self.0.emptied.notify_all();
    }
}
