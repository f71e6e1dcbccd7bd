//! The wrapper while the command runs: signals in, stops and status out, denials to the terminal.

use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::Result;
use egress_proto::{Reply, Request};
use egress_system::socket::Client;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgrp, getpid, getsid};

use crate::daemon_link::DaemonLink;
use crate::exit_code::{DENIED, SET_UP_FAILED};
use crate::files::Keeper;
use crate::init::{FromInit, ToInit};
use crate::options::Options;
use crate::report::{Report, say};
use crate::terminal::{BACKGROUND_SIGNALS, FOREGROUND_SIGNALS, Terminal, is_inside};
use crate::{descriptors, notify, sys, unix_relay};

const LOST: &str = "lost the daemon; the wall holds, and look-ups and gateway flows fail until it is back";

/// Every signal that can be held, read as messages.
pub(crate) struct Signals {
    pub(crate) original: SigSet,
    pending: SignalFd,
}

impl Signals {
    pub(crate) fn hold() -> Result<Self> {
        // If it were ignored, children would be reaped before their status could be read.
        sys::restore_default_action(Signal::SIGCHLD);
        let original = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            original,
            pending: SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        })
    }
}

/// What the wrapper does for the sandbox besides watching it, as far as this run needs it.
#[derive(Default)]
pub(crate) struct Services {
    pub(crate) notify: Option<notify::Relay>,
    pub(crate) unix_relay: Option<unix_relay::Relay>,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) keeper: Option<Keeper>,
}

pub(crate) struct Supervisor<'a> {
    options: &'a Options,
    init: Pid,
    channel: Client,
    daemon: DaemonLink,
    signals: Signals,
    services: Services,
    report: Report,
    paused: bool,
    /// The keeper's news, while there is no daemon to tell.
    unsent: Vec<Request>,
    /// How many `SIGCONT`s init has been told to pass on, and has not yet confirmed.
    unconfirmed_continues: usize,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(
        options: &'a Options,
        init: Pid,
        channel: Client,
        daemon: DaemonLink,
        signals: Signals,
        services: Services,
    ) -> Self {
        Self {
            options,
            init,
            channel,
            daemon,
            signals,
            services,
            report: Report::new(options.quiet),
            paused: false,
            unsent: Vec::new(),
            unconfirmed_continues: 0,
        }
    }

    pub(crate) fn run(mut self) -> Result<ExitCode> {
        descriptors::let_go(&[&[0, 1], &self.options.keep_fd[..]].concat());
        let status = self.wait().unwrap_or(libc::SIGKILL);
        while self.services.notify.as_ref().is_some_and(notify::Relay::forward) {}

        let code =
            if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
        self.finish(code);
        let denied = self.report.summarise();
        if libc::WIFSIGNALED(status)
            && let Ok(signal) = Signal::try_from(libc::WTERMSIG(status))
        {
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            take_default_action(signal);
        }
        Ok(ExitCode::from(if code == 0 && denied && self.options.fail_on_deny { DENIED } else { code as u8 }))
    }

    /// Takes down a sandbox whose command never started.
    pub(crate) fn abandon(mut self) {
        self.finish(SET_UP_FAILED.into());
    }

    /// Returns the command's status, as `waitpid` has it.
    fn wait(&mut self) -> Result<i32> {
        loop {
            let [signals, init, daemon, notify, keeper] = self.poll();
            if daemon {
                self.hear_daemon();
            } else if self.daemon.client().is_none() && self.daemon.reconnect(false) {
                self.report.note("the daemon is back");
            }
            if notify {
                self.services.notify.as_ref().map(notify::Relay::forward);
            }
            if keeper {
                self.hear_keeper();
            }
            if init {
                match self.channel.receive()? {
                    FromInit::Status(status) if libc::WIFSTOPPED(status) => {
                        // Otherwise the command is about to go on, and nothing would continue the wrapper.
                        if self.unconfirmed_continues == 0 {
                            self.stop(Signal::try_from(libc::WSTOPSIG(status))?)?;
                        }
                    }
                    FromInit::Continued => {
                        self.unconfirmed_continues = self.unconfirmed_continues.saturating_sub(1)
                    }
                    FromInit::GroupSignal(signal) => self.follow_sandbox(Signal::try_from(signal)?)?,
                    FromInit::Status(status) => return Ok(status),
                    FromInit::Failed { code, message } => {
                        say(message);
                        return Ok(i32::from(code) << 8);
                    }
                    FromInit::NetworkReady => {}
                }
            }
            while signals && let Some(received) = self.signals.pending.read_signal()? {
                let Ok(signal) = Signal::try_from(received.ssi_signo as i32) else { continue };
                if self.paused
                    && matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT)
                {
                    return Ok(signal as i32);
                }
                self.pass_on(signal, received.ssi_code > 0, Pid::from_raw(received.ssi_pid as i32));
            }
        }
    }

    /// Passes a signal that the wrapper has had on to the sandbox, unless it has arrived there already.
    fn pass_on(&mut self, signal: Signal, from_kernel: bool, sender: Pid) {
        if matches!(signal, Signal::SIGCHLD | Signal::SIGPIPE) || sender == getpid() {
            return;
        }
        let Some(terminal) = &mut self.services.terminal else {
            // The command shares the wrapper's process group. Only a session's leader hears of a hang-up.
            let is_for_the_command = match signal {
                Signal::SIGALRM => true,
                Signal::SIGHUP | Signal::SIGCONT if from_kernel => getsid(None) == Ok(getpid()),
                _ => !from_kernel && !is_inside(self.init, sender),
            };
            if is_for_the_command {
                self.tell_init(&ToInit::Signal(signal as i32));
            }
            return;
        };
        let to_group = ToInit::SignalGroup(signal as i32);
        match signal {
            Signal::SIGTTIN | Signal::SIGTTOU if terminal.reclaim() => _ = killpg(getpgrp(), Signal::SIGCONT),
            Signal::SIGTTIN | Signal::SIGTTOU | Signal::SIGTSTP | Signal::SIGHUP => self.tell_init(&to_group),
            Signal::SIGCONT => self.resume(),
            _ if from_kernel && FOREGROUND_SIGNALS.contains(&signal) => self.tell_init(&to_group),
            _ => self.tell_init(&ToInit::Signal(signal as i32)),
        }
    }

    /// Acts on a signal that the sandbox's process group has had, and that the whole job would have had unwrapped.
    fn follow_sandbox(&mut self, signal: Signal) -> Result<()> {
        let wants_terminal = BACKGROUND_SIGNALS.contains(&signal);
        // Once it is continued, the process tries the terminal again.
        if wants_terminal && self.unconfirmed_continues > 0 {
            return Ok(());
        }
        if wants_terminal && self.services.terminal.as_mut().is_some_and(Terminal::lend) {
            self.resume();
            return Ok(());
        }
        let _ = killpg(getpgrp(), signal);
        if wants_terminal { self.stop(signal) } else { Ok(()) }
    }

    /// Stops as the command did, and returns once the job goes on.
    fn stop(&mut self, signal: Signal) -> Result<()> {
        let continued = SignalFd::with_flags(&SigSet::from(Signal::SIGCONT), SfdFlags::SFD_NONBLOCK)?;
        // While the sandbox had the terminal, a Ctrl-Z did not reach the rest of the job.
        if self.services.terminal.as_mut().is_some_and(Terminal::take_back) {
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
        }
        // A shell waits only for its own child, such as a script around the wrapper, so it may have continued
        // the job already. A stop would discard that `SIGCONT`.
        if poll(&mut [PollFd::new(continued.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? == 0 {
            take_default_action(signal);
        }
        if self.services.terminal.is_none() {
            return Ok(());
        }
        // The kernel does not stop a group that no shell is left to continue. Its command would never get the terminal.
        if continued.read_signal()?.is_none() && BACKGROUND_SIGNALS.contains(&signal) {
            self.tell_init(&ToInit::SignalGroup(libc::SIGHUP));
        }
        self.resume();
        Ok(())
    }

    fn resume(&mut self) {
        if !self.paused {
            self.services.terminal.as_mut().map(Terminal::lend_again);
        }
        self.tell_init(&ToInit::SignalGroup(libc::SIGCONT));
    }

    fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        match &mut self.services.terminal {
            // A frozen init could not pass a Ctrl-C on.
            Some(terminal) if paused => _ = terminal.take_back(),
            Some(terminal) => terminal.lend_again(),
            None => {}
        }
    }

    fn tell_init(&mut self, message: &ToInit) {
        if matches!(message, ToInit::Signal(libc::SIGCONT) | ToInit::SignalGroup(libc::SIGCONT)) {
            self.unconfirmed_continues += 1;
        }
        // If init is gone, the next round reads its last word.
        let _ = self.channel.send(message);
    }

    fn poll(&mut self) -> [bool; 5] {
        let daemon = self.daemon.client();
        let buffered = [
            false,
            self.channel.has_buffered(),
            daemon.as_ref().is_some_and(|client| client.has_buffered()),
            false,
            self.services.keeper.as_ref().is_some_and(|keeper| keeper.news.has_buffered()),
        ];
        let timeout = match daemon {
            _ if buffered.contains(&true) => PollTimeout::ZERO,
            Some(_) => PollTimeout::NONE,
            None => PollTimeout::from(100_u8),
        };
        let signals = self.signals.pending.as_fd();
        let sources = [
            Some(signals),
            Some(self.channel.as_fd()),
            daemon.map(|client| (*client).as_fd()),
            self.services.notify.as_ref().map(AsFd::as_fd),
            self.services.keeper.as_ref().map(|keeper| keeper.news.as_fd()),
        ];
        let mut polled = sources.map(|source| {
            source.map_or(PollFd::new(signals, PollFlags::empty()), |fd| PollFd::new(fd, PollFlags::POLLIN))
        });
        let _ = poll(&mut polled, timeout);
        std::array::from_fn(|index| buffered[index] || polled[index].any() == Some(true))
    }

    fn hear_keeper(&mut self) {
        match self.services.keeper.as_mut().map(|keeper| keeper.news.receive()) {
            Some(Ok(news)) => {
                if self.daemon.client().is_none_or(|client| client.send(&news).is_err()) {
                    self.unsent.push(news);
                }
            }
            // It ends only after the sandbox has, unless it is killed, and no sandbox may go on unwatched.
            _ => {
                let _ = kill(self.init, Signal::SIGKILL);
                self.unsent.extend(self.services.keeper.take().into_iter().flat_map(Keeper::finish));
            }
        }
    }

    fn hear_daemon(&mut self) {
        match self.daemon.client().map(Client::receive) {
            Some(Ok(Reply::Paused(paused))) => self.set_paused(paused),
            Some(Ok(Reply::Reconnect)) => {
                self.daemon.lose();
                if !self.daemon.reconnect(false) {
                    self.report.note(LOST);
                }
            }
            Some(Ok(reply)) => self.report.take(reply),
            Some(Err(error)) if error.kind() != std::io::ErrorKind::InvalidData => {
                self.daemon.lose();
                self.report.note(LOST);
            }
            _ => {}
        }
    }

    /// Ends the sandbox, and waits until the daemon has cleaned up and sealed the log.
    fn finish(&mut self, status: i32) {
        let _ = kill(self.init, Signal::SIGKILL);
        sys::wait(self.init.as_raw(), 0);
        self.services.terminal.as_mut().map(Terminal::take_back);
        if let Some(relay) = self.services.unix_relay.take() {
            relay.finish();
        }
        self.unsent.extend(self.services.keeper.take().into_iter().flat_map(Keeper::finish));
        if !self.daemon.finish(status, std::mem::take(&mut self.unsent), |reply| self.report.take(reply)) {
            self.report.note("no daemon is running; the next one will record this sandbox's last events");
        }
    }
}

/// Stops or dies as the command did, so that a shell sees the same.
fn take_default_action(signal: Signal) {
    sys::restore_default_action(signal);
    let only = SigSet::from(signal);
    let _ = raise(signal).and_then(|()| only.thread_unblock()).and_then(|()| only.thread_block());
}
