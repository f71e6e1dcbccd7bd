//! Job control across the PID namespace.
//!
//! The wrapper's process group has no number inside the sandbox, so a shell there could never hand the
//! terminal back to it. At a terminal the sandbox therefore has a group of its own, which init leads.
//! The wrapper makes the two groups act as one job: it lends the terminal to the sandbox, and passes the
//! terminal's signals from whichever group gets them to the other.

use std::fs::File;
use std::io::{self, IsTerminal};

use egress_system::cgroup::Cgroup;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgrp, getpid, setpgid, tcgetpgrp, tcsetpgrp};

/// What a terminal sends to its foreground group, apart from the signals that stop it.
pub(crate) const FOREGROUND_SIGNALS: [Signal; 4] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP, Signal::SIGWINCH];
/// What a background group gets when it uses the terminal.
pub(crate) const BACKGROUND_SIGNALS: [Signal; 2] = [Signal::SIGTTIN, Signal::SIGTTOU];

pub(crate) struct Terminal {
    file: File,
    init: Pid,
    /// The sandbox's group that has the terminal whenever the job is in the foreground, if one does.
    borrower: Option<Pid>,
    is_lent: bool,
}

impl Terminal {
    /// Gives the sandbox its group, if the wrapper has a controlling terminal. Call it before the command starts.
    pub(crate) fn share(init: Pid) -> nix::Result<Option<Self>> {
        let Ok(file) = File::open("/dev/tty") else { return Ok(None) };
        setpgid(init, init)?;
        // Otherwise a script, a pager or a program that started the wrapper may be using the terminal, and
        // the sandbox gets it only once it tries to use it too.
        let is_whole_job = getpgrp() == getpid() && io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut terminal = Self { file, init, borrower: is_whole_job.then_some(init), is_lent: false };
        terminal.lend_again();
        Ok(Some(terminal))
    }

    /// For when the sandbox's group has tried to use the terminal. Says whether it now may.
    pub(crate) fn lend(&mut self) -> bool {
        self.borrower = Some(self.init);
        self.lend_again();
        self.foreground() == Some(self.init)
    }

    /// Undoes [`Terminal::take_back`], if the job is in the foreground.
    pub(crate) fn lend_again(&mut self) {
        if let Some(borrower) = self.borrower.filter(|_| self.foreground() == Some(getpgrp())) {
            self.is_lent = tcsetpgrp(&self.file, borrower).is_ok();
        }
    }

    /// Says whether the sandbox had the terminal.
    pub(crate) fn take_back(&mut self) -> bool {
        let was_lent = std::mem::take(&mut self.is_lent);
        let is_the_sandboxes =
            |group: &Pid| is_inside(self.init, *group) || was_lent && killpg(*group, None).is_err();
        let Some(group) = self.foreground().filter(is_the_sandboxes) else { return false };
        self.borrower = Some(group);
        tcsetpgrp(&self.file, getpgrp()).is_ok()
    }

    /// For when another process of the wrapper's group has tried to use the terminal. Says whether it now may.
    pub(crate) fn reclaim(&mut self) -> bool {
        self.take_back();
        self.borrower = None;
        self.foreground() == Some(getpgrp())
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.file).ok()
    }
}

pub(crate) fn is_inside(init: Pid, process: Pid) -> bool {
    let cgroup = |pid: Pid| Cgroup::of(pid.as_raw() as u32).ok();
    cgroup(init).zip(cgroup(process)).is_some_and(|(sandbox, other)| sandbox.contains(&other))
}
