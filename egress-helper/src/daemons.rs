//! The helper's children: the daemon that serves, and those that have handed over and are finishing.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use egress_system::channel::Door;
use egress_system::instance::Instance;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;

use crate::jail;
use crate::protocol::Order;

/// All of the helper's environment that a daemon gets. On demand the rest is a user's, with whatever secrets.
const VARIABLES: [&str; 4] = ["EGRESS_LOG", "RUST_LOG", "RUST_BACKTRACE", "JOURNAL_STREAM"];
/// How long a daemon may take over an order that waits for no client.
pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(20);

pub(crate) struct Daemon {
    pub(crate) pid: u32,
    pub(crate) door: Door,
}

#[derive(Default)]
pub(crate) struct Daemons {
    state: Mutex<State>,
    changed: Condvar,
    /// The versions of the files that the jails have copies of.
    copied: Mutex<Option<jail::Versions>>,
}

#[derive(Default)]
struct State {
    current: Option<Arc<Daemon>>,
    draining: Vec<Arc<Daemon>>,
}

impl Daemon {
    /// Runs this very program again, whatever has become of its file. The daemon dies with the calling thread.
    pub(crate) fn spawn(instance: &Instance, uid: u32) -> Result<Arc<Self>> {
        let (door, theirs) = Door::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("egress-agent")
            .args(["--daemon", &uid.to_string(), "--state-dir"])
            .arg(&instance.state_dir);
        command.env_clear().envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.stdin(theirs.as_fd().try_clone_to_owned()?).stdout(Stdio::null());
        if io::stderr().is_terminal() {
            // The inherited descriptor would also read what root types.
            command.stderr(
                File::options().write(true).open("/proc/self/fd/2").map_or(Stdio::null(), Stdio::from),
            );
        }
        let pid = command.spawn().context("starting the daemon")?.id();
        Ok(Arc::new(Self { pid, door }))
    }

    pub(crate) fn order<T: DeserializeOwned>(&self, order: &Order, descriptors: &[BorrowedFd]) -> Result<T> {
        self.order_within(order, descriptors, None)
    }

    pub(crate) fn order_within<T: DeserializeOwned>(
        &self,
        order: &Order,
        descriptors: &[BorrowedFd],
        timeout: Option<Duration>,
    ) -> Result<T> {
        let ask = || {
            let channel = self.door.call()?;
            timeout.map(|timeout| channel.set_timeout(timeout)).transpose()?;
            channel.send(order, descriptors)?;
            channel.outcome()
        };
        let outcome = ask().context("the daemon does not answer")?;
        outcome.map(|(answer, _)| answer).map_err(|error| anyhow!(error))
    }

    pub(crate) fn kill(&self) {
        let _ = kill(Pid::from_raw(self.pid as i32), Signal::SIGKILL);
    }

    /// How it ended, if it has.
    pub(crate) fn reap(&self, flags: Option<WaitPidFlag>) -> Option<String> {
        match waitpid(Pid::from_raw(self.pid as i32), flags) {
            Ok(WaitStatus::Exited(_, code)) => Some(format!("exit code {code}")),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(signal.to_string()),
            _ => None,
        }
    }
}

impl Daemons {
    /// Waits through a hand-over.
    pub(crate) fn current(&self) -> Result<Arc<Daemon>> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.current.is_none(), 3 * ANSWER_WITHIN);
        state.current.clone().context("no daemon is running")
    }

    pub(crate) fn order<T: DeserializeOwned>(&self, order: &Order, descriptors: &[BorrowedFd]) -> Result<T> {
        self.current()?.order(order, descriptors)
    }

    pub(crate) fn has_current(&self) -> bool {
        self.state.lock().current.is_some()
    }

    pub(crate) fn set_current(&self, daemon: Arc<Daemon>) {
        self.state.lock().current = Some(daemon);
        self.changed.notify_all();
    }

    /// Makes the current one a draining one, and returns it.
    pub(crate) fn retire(&self) -> Option<Arc<Daemon>> {
        let mut state = self.state.lock();
        let retired = state.current.take();
        state.draining.extend(retired.clone());
        retired
    }

    pub(crate) fn draining(&self) -> Vec<Arc<Daemon>> {
        self.state.lock().draining.clone()
    }

    /// The current one is the last.
    pub(crate) fn all(&self) -> Vec<Arc<Daemon>> {
        let state = self.state.lock();
        state.draining.iter().chain(&state.current).cloned().collect()
    }

    /// Passes a change in how the machine resolves names on to each daemon.
    pub(crate) fn refresh_jails(&self) {
        let (mut copied, versions) = (self.copied.lock(), Some(jail::versions()));
        if *copied != versions {
            let failures = self.all().iter().filter(|daemon| jail::refresh(daemon.pid).is_err()).count();
            *copied = versions.filter(|_| failures == 0);
        }
    }

    /// One that does not obey would go on under rules that no longer hold, so it is killed.
    pub(crate) fn order_draining(&self, order: &Order) {
        std::thread::scope(|scope| {
            for daemon in self.draining() {
                scope.spawn(move || {
                    if daemon.order_within::<()>(order, &[], Some(ANSWER_WITHIN)).is_err() {
                        self.kill_if_draining(&daemon);
                    }
                });
            }
        });
    }

    /// Collects those that have ended. Each comes with how, and with whether it was the current one.
    pub(crate) fn reap(&self) -> Vec<(u32, String, bool)> {
        let (State { current, draining }, mut ended) = (&mut *self.state.lock(), Vec::new());
        let mut has_ended = |daemon: &Daemon, is_current| {
            daemon
                .reap(Some(WaitPidFlag::WNOHANG))
                .map(|how| ended.push((daemon.pid, how, is_current)))
                .is_some()
        };
        draining.retain(|daemon| !has_ended(daemon, false));
        current.take_if(|daemon| has_ended(daemon, true));
        ended
    }

    /// Once it has been collected, its pid may be another's.
    fn kill_if_draining(&self, daemon: &Arc<Daemon>) {
        self.state
            .lock()
            .draining
            .iter()
            .filter(|known| Arc::ptr_eq(known, daemon))
            .for_each(|known| known.kill());
    }
}
