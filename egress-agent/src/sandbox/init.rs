//! The sandbox's first process: it builds the inside, starts the command once the wall is up, and reaps.
//! When it ends, the kernel kills whatever is left in the sandbox.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use egress_policy::Network;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::unix_guard::{self, Guard};
use super::{
    CANNOT_EXECUTE, NOT_FOUND, Options, SET_UP_FAILED, mounts, network, notify, roots, seccomp, secrets, sys,
};
use crate::control::Client;
use crate::control::protocol::{Plan, SANDBOX_SOCKET, SHARE_INSIDE};

#[derive(Serialize, Deserialize)]
pub(super) enum ToInit {
    Go,
    Signal(i32),
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromInit {
    NetworkReady,
    Failed {
        code: u8,
        message: String,
    },
    /// The command stopped or ended, with this status from `waitpid`.
    Status(i32),
}

pub(super) struct Init<'a> {
    pub(super) options: &'a Options,
    pub(super) plan: &'a Plan,
    pub(super) identity: &'a Identity,
    pub(super) notify: Option<&'a notify::Relay>,
    /// The one that the wrapper was started with.
    pub(super) signal_mask: SigSet,
    pub(super) host_sockets: String,
    pub(super) channel: Client,
}

impl Init<'_> {
    pub(super) fn run(mut self) -> ! {
        let last_word = match self.prepare() {
            Err(error) => FromInit::Failed { code: SET_UP_FAILED, message: format!("{error:#}") },
            Ok((mut command, followed)) => match command.spawn() {
                Ok(child) => {
                    FromInit::Status(self.watch(child.id() as i32, &followed).unwrap_or(libc::SIGKILL))
                }
                Err(error) => FromInit::Failed {
                    code: if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE },
                    message: format!("cannot run `{}`: {error}", command.get_program().display()),
                },
            },
        };
        let _ = self.channel.send(&last_word);
        sys::exit_now(0)
    }

    fn prepare(&mut self) -> Result<(Command, Vec<PathBuf>)> {
        let Self { options, plan, identity, .. } = *self;
        // Among what goes is the wrapper's connection to the daemon.
        let own = [Some(self.channel.as_fd()), self.notify.map(AsFd::as_fd)]
            .into_iter()
            .flatten()
            .map(|fd| fd.as_raw_fd());
        sys::close_all_but(&own.chain(options.keep_fd.iter().copied()).collect::<Vec<_>>())?;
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
        let guard = plan.unix_guard;
        guard.mask(plan, identity.uid.as_raw(), &self.host_sockets)?;
        snapshots.iter().try_for_each(secrets::Snapshot::take)?;
        mounts::build(plan, identity)?;
        let notify =
            self.notify.map(notify::Relay::bind_inside).transpose().context("making the notify socket")?;
        let variables = roots::variables(plan)?;
        mounts::seal()?;
        identity.assume()?;
        // After the change of user, which clears it. A wrapper that is dead already sends no `Go`.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        seccomp::install(plan.network)?;

        let _: ToInit = self.channel.receive().context("waiting for the wall")?;
        guard.restrict(plan)?;
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]).envs(identity.environment.iter().cloned()).envs(variables);
        command.env("EGRESS_SOCKET", Path::new(SHARE_INSIDE).join(SANDBOX_SOCKET));
        if let Some(path) = notify {
            if guard == Guard::Bpf {
                unix_guard::list(&path);
            }
            command.env("NOTIFY_SOCKET", path).env_remove("WATCHDOG_PID");
        }
        sys::start_with_mask(&mut command, self.signal_mask);
        Ok((command, guard.followed(plan, identity.uid.as_raw())))
    }

    /// Returns the command's status once it ends.
    fn watch(&mut self, command: i32, followed: &[PathBuf]) -> Result<i32> {
        // Whoever reads the command's output must see it end when the command closes it.
        super::descriptors::let_go(&[&[0, 1, 2], &self.options.keep_fd[..]].concat());
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        let timeout = if followed.is_empty() { PollTimeout::NONE } else { PollTimeout::from(500_u16) };
        loop {
            children.read_signal()?;
            while let Some((pid, status)) = sys::wait(-1, libc::WNOHANG | libc::WUNTRACED) {
                if pid == command && libc::WIFSTOPPED(status) {
                    self.channel.send(&FromInit::Status(status))?;
                } else if pid == command {
                    return Ok(status);
                }
            }
            followed.iter().for_each(|path| unix_guard::list(path));
            let mut ready =
                [self.channel.as_fd(), children.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if (self.channel.has_buffered()
                || poll(&mut ready, timeout).is_ok() && ready[0].any() == Some(true))
                && let ToInit::Signal(signal) = self.channel.receive()?
            {
                let _ = kill(Pid::from_raw(command), Signal::try_from(signal)?);
            }
        }
    }
}
