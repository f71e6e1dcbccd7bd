//! The sandbox's first process: it builds the inside, starts the command once the wall is up, and reaps.
//! When it ends, the kernel kills whatever is left in the sandbox.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use egress_policy::Network;
use egress_proto::Plan;
use egress_proto::paths::{SANDBOX_SOCKET, SHARE_INSIDE};
use egress_system::held::Held;
use egress_system::socket::Client;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, getpid};
use serde::{Deserialize, Serialize};

use crate::exit_code::{CANNOT_EXECUTE, NOT_FOUND, SET_UP_FAILED};
use crate::files::{Inputs, Tree, View};
use crate::identity::Identity;
use crate::options::Options;
use crate::own_sockets::Wanted;
use crate::terminal::{BACKGROUND_SIGNALS, FOREGROUND_SIGNALS};
use crate::{mounts, network, notify, roots, seccomp, secrets, sys, unix_guard};

#[derive(Serialize, Deserialize)]
pub(crate) enum ToInit {
    Go,
    /// For the command.
    Signal(i32),
    /// For the command and all of the process group that init leads.
    SignalGroup(i32),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromInit {
    NetworkReady,
    Failed {
        code: u8,
        message: String,
    },
    /// The command stopped or ended, with this status from `waitpid`.
    Status(i32),
    /// The process group that init leads has had this signal, from the terminal or from inside.
    GroupSignal(i32),
    /// Init has passed on a `SIGCONT`, which ends every stop that it reported before.
    Continued,
}

pub(crate) struct Init<'a> {
    pub(crate) options: &'a Options,
    pub(crate) plan: &'a Plan,
    pub(crate) identity: &'a Identity,
    pub(crate) view: &'a View,
    pub(crate) own_sockets: &'a Wanted,
    /// Where those, and what the files' keeper needs, go to the wrapper.
    pub(crate) handover: UnixStream,
    /// The one that the wrapper was started with.
    pub(crate) signal_mask: SigSet,
    pub(crate) host_sockets: String,
    pub(crate) channel: Client,
}

impl Init<'_> {
    /// Only for the child of [`sys::fork_into`].
    pub(crate) fn run(mut self) {
        let last_word = match self.prepare() {
            Err(error) => FromInit::Failed { code: SET_UP_FAILED, message: format!("{error:#}") },
            Ok((mut command, inputs)) => match command.spawn() {
                Ok(child) => {
                    let status = self.watch(child.id() as i32).unwrap_or(libc::SIGKILL);
                    inputs.give_back();
                    FromInit::Status(status)
                }
                Err(error) => FromInit::Failed {
                    code: if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE },
                    message: format!("cannot run `{}`: {error}", command.get_program().display()),
                },
            },
        };
        let _ = self.channel.send(&last_word);
    }

    fn prepare(&mut self) -> Result<(Command, Inputs)> {
        let Self { options, plan, identity, view, .. } = *self;
        // Among what goes is the wrapper's connection to the daemon.
        let own = Vec::from_iter(
            view.descriptors().chain([self.channel.as_fd().as_raw_fd(), self.handover.as_raw_fd()]),
        );
        #[allow(unsafe_code)]
        // SAFETY: init holds no other descriptor, and never returns to the wrapper's code, which owns the rest.
        unsafe { sys::close_all_but(&[&own[..], &options.keep_fd[..]].concat()) }?;
        if !identity.from_root {
            identity.map_into_namespace()?;
        }
        if plan.network == Network::Isolated {
            network::set_up()?;
            network::allow_ping_sockets(identity.gid);
        }
        let snapshots = secrets::snapshots(plan, identity)?;
        self.channel.send(&FromInit::NetworkReady)?;

        // The daemon puts up the wall meanwhile.
        mounts::detach_from_host()?;
        let (guard, share) = (plan.unix_guard, Held::open(&plan.share).context("opening the shared folder")?);
        let inputs = match view.is_confined() {
            true => Inputs::replace(&[&[0], &options.keep_fd[..]].concat())?,
            false => Inputs::default(),
        };
        let tree = Tree::build(view, identity, &self.own_sockets.listed, options.quiet)?;
        unix_guard::mask(guard, &self.own_sockets.listed, identity.uid.as_raw(), &self.host_sockets)?;
        snapshots.iter().try_for_each(secrets::Snapshot::take)?;
        tree.pin(plan, mounts::build(plan, identity, &share)?)?;
        let variables = roots::variables(plan)?;
        self.own_sockets.make(&self.handover)?;
        mounts::seal()?;
        tree.show_git_copies()?;
        tree.hand_over(&self.handover)?;
        drop((tree, share));
        identity.assume()?;
        // After the change of user, which clears it. A wrapper that is dead already sends no `Go`.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        seccomp::install(plan.network)?;

        let _: ToInit = self.channel.receive().context("waiting for the wall")?;
        unix_guard::restrict(guard, plan)?;
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]).envs(identity.environment.iter().cloned()).envs(variables);
        command.envs(view.variables()).env("EGRESS_SOCKET", Path::new(SHARE_INSIDE).join(SANDBOX_SOCKET));
        if self.own_sockets.notify {
            command.env("NOTIFY_SOCKET", notify::path_inside()).env_remove("WATCHDOG_PID");
        }
        sys::start_with_mask(&mut command, self.signal_mask);
        Ok((command, inputs))
    }

    /// Returns the command's status once it ends.
    fn watch(&mut self, command: i32) -> Result<i32> {
        // Whoever reads the command's output must see it end when the command closes it.
        crate::descriptors::let_go(&[&[0, 1, 2], &self.options.keep_fd[..]].concat());
        let mut watched = SigSet::from(Signal::SIGCHLD);
        if getpgrp() == getpid() {
            watched.extend(FOREGROUND_SIGNALS.into_iter().chain(BACKGROUND_SIGNALS));
        }
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK)?;
        let is_in_group = || getpgid(Some(Pid::from_raw(command))) == Ok(getpid());
        loop {
            self.report_signals(&signals)?;
            while let Some((pid, status)) = sys::wait(-1, libc::WNOHANG | libc::WUNTRACED) {
                if pid != command {
                    continue;
                }
                // The wrapper has to hear of a Ctrl-C before the end that it caused.
                self.report_signals(&signals)?;
                if !libc::WIFSTOPPED(status) {
                    return Ok(status);
                }
                let signal = Signal::try_from(libc::WSTOPSIG(status))?;
                self.channel.send(&if BACKGROUND_SIGNALS.contains(&signal) && is_in_group() {
                    FromInit::GroupSignal(signal as i32)
                } else {
                    FromInit::Status(status)
                })?;
            }
            let mut ready =
                [self.channel.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if self.channel.has_buffered()
                || poll(&mut ready, PollTimeout::NONE).is_ok() && ready[0].any() == Some(true)
            {
                let (signal, to_group) = match self.channel.receive()? {
                    ToInit::Signal(signal) => (Signal::try_from(signal)?, false),
                    ToInit::SignalGroup(signal) => (Signal::try_from(signal)?, true),
                    ToInit::Go => continue,
                };
                if to_group {
                    let _ = kill(Pid::from_raw(0), signal);
                }
                if !(to_group && is_in_group()) {
                    let _ = kill(Pid::from_raw(command), signal);
                }
                if signal == Signal::SIGCONT {
                    self.channel.send(&FromInit::Continued)?;
                }
            }
        }
    }

    fn report_signals(&mut self, signals: &SignalFd) -> Result<()> {
        while let Some(received) = signals.read_signal()? {
            // A sender outside the sandbox shows as process 0, and init itself is process 1.
            let is_news = received.ssi_code == libc::SI_KERNEL || received.ssi_pid > 1;
            if is_news && received.ssi_signo != Signal::SIGCHLD as u32 {
                self.channel.send(&FromInit::GroupSignal(received.ssi_signo as i32))?;
            }
        }
        Ok(())
    }
}
