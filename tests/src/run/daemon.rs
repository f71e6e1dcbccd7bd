//! The daemon, whether a test started it or `egress-run` did.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixStream;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait::poll;
use crate::{Cmd, Lab, Output, POLICY_FILE, Running, STATE_DIR, wait_until};

/// `egress-agent`, started as a service would be. Killed when dropped.
pub struct Daemon(Running);

impl Lab {
    /// Starts the daemon on [`POLICY_FILE`] and waits until it takes connections.
    #[track_caller]
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(|command| command)
    }

    /// Likewise, with a change to its command, such as a variable.
    #[track_caller]
    pub fn daemon_with(&self, change: impl FnOnce(Cmd) -> Cmd) -> Daemon {
        self.daemon_by(change(self.product("egress-agent")))
    }

    /// Likewise, by a command for another copy of `egress-agent`.
    #[track_caller]
    pub fn daemon_by(&self, program: Cmd) -> Daemon {
        let mut running = program.args(["--policy", POLICY_FILE, "--state-dir", STATE_DIR]).spawn();
        let listening = || UnixStream::connect(format!("{STATE_DIR}/control.sock")).is_ok();
        if poll(|| if running.is_running() { listening().then_some(true) } else { Some(false) }) != Some(true)
        {
            running.fail("did not come up");
        }
        Daemon(running)
    }

    /// The process that `daemon.pid` names, if it is a live one of this lab's.
    pub fn daemon_pid(&self) -> Option<i32> {
        let pid = fs::read_to_string(format!("{STATE_DIR}/daemon.pid")).ok()?.trim().parse().ok()?;
        self.processes().iter().any(|(live, _)| *live == pid).then_some(pid)
    }

    /// The helper's children: the daemon that serves, and any that has handed over. The oldest is the first.
    pub fn daemon_children(&self) -> Vec<i32> {
        self.daemon_pid().map(children_of).unwrap_or_default()
    }

    /// Runs `egress upgrade`, which must succeed.
    #[track_caller]
    pub fn upgrade(&self) {
        self.egress("upgrade").output().assert_success().assert_stdout_has("the daemon is now version");
    }

    /// Sends SIGKILL to the daemon, whoever started it, and waits until it is gone.
    #[track_caller]
    pub fn kill_daemon(&self) {
        let pid = self.daemon_pid().expect("a daemon is running");
        kill(Pid::from_raw(pid), Signal::SIGKILL).expect("kill the daemon");
        wait_until("the daemon is gone", || self.daemon_pid() != Some(pid));
    }
}

impl Daemon {
    /// The unprivileged process that serves.
    pub fn child_pid(&self) -> i32 {
        *children_of(self.0.pid()).last().expect("the helper has a child")
    }

    pub fn signal_child(&self, signal: Signal) {
        kill(Pid::from_raw(self.child_pid()), signal).expect("signal the daemon");
    }

    /// The root helper, for its id and for what both have logged on stderr.
    pub fn process(&self) -> &Running {
        &self.0
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(self) -> Output {
        self.0.signal(Signal::SIGTERM);
        self.0.finish()
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(self) -> Output {
        self.0.signal(Signal::SIGKILL);
        self.0.finish()
    }
}

fn children_of(pid: i32) -> Vec<i32> {
    let child = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.split_once(" (egress-daemon) ")?.1.split(' ').collect();
        let (started, child): (u64, i32) =
            (fields[19].parse().ok()?, entry.file_name().to_str()?.parse().ok()?);
        (fields[0] != "Z" && fields[1] == pid.to_string()).then_some((started, child))
    };
    let children: BTreeSet<_> =
        fs::read_dir("/proc").expect("list processes").flatten().filter_map(child).collect();
    children.into_iter().map(|(_, pid)| pid).collect()
}
