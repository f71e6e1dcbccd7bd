//! Pipes to splice through. A few are kept, since making one costs more than a short stream does.

use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use parking_lot::Mutex;

const PIPE_BYTES: usize = 512 << 10;
const MAX_SPARE: usize = 16;

#[derive(Default)]
pub(crate) struct Pipes(Mutex<Vec<Pipe>>);

pub(crate) struct Pipe {
    pub(crate) outlet: OwnedFd,
    pub(crate) inlet: OwnedFd,
}

impl Pipes {
    /// Without one, bytes still move, by copying.
    pub(crate) fn take(&self) -> Option<Pipe> {
        let spare = self.0.lock().pop();
        spare.or_else(|| {
            let (outlet, inlet) = nix::unistd::pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).ok()?;
            let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
            Some(Pipe { outlet, inlet })
        })
    }

    /// Only for a pipe that is empty.
    pub(crate) fn give_back(&self, pipe: Pipe) {
        let mut spare = self.0.lock();
        if spare.len() < MAX_SPARE {
            spare.push(pipe);
        }
    }
}
