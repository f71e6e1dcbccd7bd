//! `egress upgrade`: tries the program that is now installed, and then becomes it. The pid stays, and so do the daemons.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use egress_proto::{Accept, READY, Reply};
use egress_system::channel::Channel;
use egress_system::process::pidfd_open;
use egress_system::wall::Programs;
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::daemons::Daemon;
use crate::gate::{Next, Pass};
use crate::helper::{Helper, Settings};
use crate::policies::Policies;
use crate::protocol::Order;
use crate::{secret_files, state_folder};

const TRIAL_MILLISECONDS: u16 = 60_000;
const SEALED_WITHIN: Duration = Duration::from_secs(5);

/// What the new helper gets from the old.
pub(crate) struct Inherited {
    pub(crate) lock: File,
    pub(crate) listener: UnixListener,
    pub(crate) bell: OwnedFd,
    /// Whoever asked for the upgrade.
    pub(crate) client: UnixStream,
    /// The current one is the last.
    pub(crate) daemons: Vec<Arc<Daemon>>,
}

/// One message on the new helper's standard input. A later release reads these, so variants are only ever added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    /// With the lock, the listener, the bell and the client.
    Helper,
    /// With its door.
    Daemon { pid: u32 },
}

/// Runs the trial, and then leaves the rest to the main thread.
pub(crate) fn begin(helper: &'static Helper, client: &Client, pass: Pass) -> Result<()> {
    drop(pass);
    if let Err(error) = check(helper).and_then(|()| run_trial(&helper.settings)) {
        return client.send(&Reply::Refused(format!(
            "the old version goes on, as the new one cannot start: {error:#}"
        )));
    }
    let next = Next::Upgrade(client.stream.try_clone()?);
    helper.gate.close_for(next).or_else(|_| bail!("the daemon is stopping, or being upgraded already"))
}

/// What the new version does to show that it can start. It changes nothing that the old one uses.
pub fn trial(settings: &Settings) -> Result<()> {
    let (instance, policies) =
        (&settings.instance, Policies::new(&settings.instance, &settings.secret_kinds));
    let policy = settings.policy_file.as_ref().map(|file| policies.read(file, &Accept::None)).transpose()?;
    let uid = state_folder::uid_for(instance)?;
    state_folder::divide(instance, uid)?;
    state_folder::check_writable(instance)?;
    let daemon = Daemon::spawn(instance, uid)?;
    let programs = Programs::open(&instance.tag())?;
    let (policy, guard) =
        (policy.map(|policy| policy.source.clone()), (settings.guard)(programs.guards_unix_sockets(), false));
    let prepared = daemon.order(&Order::Prepare { policy, guard }, &[]);
    daemon.kill();
    daemon.reap(None);
    prepared
}

/// Returns only if that fails. It has to be the main thread that calls it, as the daemons die with that one.
pub(crate) fn exec(helper: &Helper, lock: &File, listener: &UnixListener, client: &UnixStream) -> Result<()> {
    let (writer, reader) = Channel::mailbox()?;
    writer.send(&Item::Helper, &[lock.as_fd(), listener.as_fd(), helper.log.queue.bell(), client.as_fd()])?;
    for daemon in helper.daemons.all() {
        writer.send(&Item::Daemon { pid: daemon.pid }, &[daemon.door.as_fd()])?;
    }
    let mut command = command(&helper.settings, "--upgraded")?;
    command.stdin(reader.as_fd().try_clone_to_owned()?);
    // With no seal at its end, the log would look as it does after a crash.
    let _closed = helper.log.close();
    let error = command.exec();
    // Standard input holds the descriptors already, and would keep the client waiting.
    while reader.receive::<Item>().is_ok() {}
    Err(error).context("the old version goes on, as the new one cannot be run")
}

pub(crate) fn inherit() -> Result<Inherited> {
    let mailbox = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (_, descriptors) = mailbox.receive::<Item>().context("reading what the last helper has left")?;
    let Ok([lock, listener, bell, client]) = <[OwnedFd; 4]>::try_from(descriptors) else {
        bail!("the last helper has left other descriptors than this one knows");
    };
    let mut daemons = Vec::new();
    while let Ok((Item::Daemon { pid }, mut door)) = mailbox.receive() {
        daemons.extend(door.pop().map(|door| Arc::new(Daemon { pid, door: door.into() })));
    }
    Ok(Inherited { lock: lock.into(), listener: listener.into(), bell, client: client.into(), daemons })
}

/// What only the running helper can tell.
fn check(helper: &'static Helper) -> Result<()> {
    // Nobody is served from when the log is closed until the new helper has opened it, not even for a freeze.
    ensure!(helper.log.seal_within(SEALED_WITHIN), "the log's disk does not answer");
    let _changes = helper.changes.lock();
    // One that this version cannot read is the trial's to judge.
    let policy =
        helper.settings.policy_file.as_ref().and_then(|file| helper.policies.read(file, &Accept::None).ok());
    policy.map_or(Ok(()), |policy| secret_files::check_added(helper, &policy))
}

fn run_trial(settings: &Settings) -> Result<()> {
    let mut command = command(settings, "--trial")?;
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child =
        command.spawn().with_context(|| format!("starting {}", command.get_program().display()))?;
    let pidfd = pidfd_open(child.id())?;
    if poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], TRIAL_MILLISECONDS) != Ok(1) {
        child.kill()?;
    }
    let output = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    ensure!(said == READY || !said.trim().is_empty(), "it said nothing ({})", output.status);
    ensure!(said == READY, "{}", said.trim());
    Ok(())
}

/// The program by the path that this one was started by, so that a link which now points elsewhere is followed.
fn command(settings: &Settings, mode: &str) -> Result<Command> {
    let program = PathBuf::from(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    let mut command = Command::new(std::path::absolute(program)?);
    match &settings.policy_file {
        Some(file) => command.arg("--policy").arg(file),
        None => command.arg("--on-demand"),
    };
    command.arg("--state-dir").arg(&settings.instance.state_dir).arg(mode);
    for taken in ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"] {
        command.env_remove(taken);
    }
    Ok(command)
}
