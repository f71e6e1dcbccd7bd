//! The wrapper's connection to the daemon: starting one on demand, and finding it again after a restart.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use egress_proto::{Plan, Reply, Request, Start};
use egress_system::instance::Instance;
use egress_system::policy_file;
use egress_system::socket::Client;
use nix::unistd::Uid;

use crate::sys;

/// How long another daemon may take to finish starting or leaving.
const PATIENCE: Duration = Duration::from_secs(30);
/// A service that is taking over from an on-demand daemon gets this long before the wrapper starts another.
const RESTART_AFTER: Duration = Duration::from_secs(1);
/// Longer than the daemon gives a finished sandbox's last bytes to leave.
const FINISH_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct DaemonLink {
    instance: Instance,
    session: String,
    /// Whether a lost daemon is this wrapper's to replace.
    restarts: bool,
    state: State,
    started: Option<Child>,
}

enum State {
    Connected(Client),
    Lost(Instant),
}

impl DaemonLink {
    pub(crate) fn start(instance: &Instance, mut start: Start) -> Result<(Self, Plan)> {
        let may_start_one = start.policy.is_some() || start.overrides.is_some();
        let (request, socket) = (Request::Start(start.clone().into()), instance.control_socket());
        let (mut started, deadline) = (None, Instant::now() + PATIENCE);
        loop {
            let answer = Client::connect(&socket).and_then(|mut client| Ok((client.ask(&request)?, client)));
            let error = match answer {
                Ok((Reply::Plan(plan), client)) => {
                    let (instance, session) = (instance.clone(), plan.session.clone());
                    let restarts = plan.on_demand && Uid::effective().is_root();
                    return Ok((
                        Self { instance, session, restarts, state: State::Connected(client), started },
                        *plan,
                    ));
                }
                Ok((Reply::Unaccepted(changes), client)) => {
                    drop(client);
                    start.accept = policy_file::ask_to_accept(changes)?;
                    return Self::start(instance, start);
                }
                Ok((Reply::Failed(message), _)) => bail!(message),
                Ok((other, _)) => bail!("the daemon answered {other:?}"),
                Err(error) => error,
            };
            let absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
            let leaving = matches!(
                error.kind(),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
            );
            ensure!(
                may_start_one || !absent,
                "no daemon is listening at {}; start egress-agent, or as root bring a policy with --policy, --allow or --observe",
                socket.display()
            );
            ensure!(
                (absent || leaving) && Instant::now() < deadline,
                "cannot reach the daemon at {}: {error}",
                socket.display()
            );
            if absent {
                started = spawn_daemon(instance)?;
            }
            if started.is_none() || leaving {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    pub(crate) fn client(&mut self) -> Option<&mut Client> {
        match &mut self.state {
            State::Connected(client) => Some(client),
            State::Lost(_) => None,
        }
    }

    pub(crate) fn lose(&mut self) {
        self.state = State::Lost(Instant::now());
    }

    /// Makes one attempt to get back to a daemon, and says whether there is one now.
    pub(crate) fn reconnect(&mut self, urgent: bool) -> bool {
        let State::Lost(since) = self.state else { return true };
        self.started.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        let socket = self.instance.control_socket();
        let mut client = Client::connect(&socket);
        if client.is_err() && self.restarts && (urgent || since.elapsed() >= RESTART_AFTER) {
            self.started = spawn_daemon(&self.instance).ok().flatten().or(self.started.take());
            self.lose();
            client = Client::connect(&socket);
        }
        let request = Request::Resume { session: self.session.clone() };
        if let Ok(mut client) = client
            && client.send(&request).is_ok()
        {
            self.state = State::Connected(client);
        }
        self.client().is_some()
    }

    /// Tells the last `news` and the command's status, and hands each reply to `hear` until the daemon has cleaned up and
    /// sealed the log. Says whether it has.
    pub(crate) fn finish(
        &mut self,
        status: i32,
        mut news: Vec<Request>,
        mut hear: impl FnMut(Reply),
    ) -> bool {
        let (mut done, mut attempts) = (false, 3);
        news.push(Request::Finish { status });
        while !done && attempts > 0 {
            attempts -= 1;
            if self.reconnect(true)
                && let Some(client) = self.client()
            {
                let _ = client.stream().set_read_timeout(Some(FINISH_TIMEOUT));
                let _ = news.iter().try_for_each(|request| client.send(request));
                // To the very end, which is when a daemon that was started on demand has left.
                while let Ok(reply) = client.receive() {
                    done |= matches!(reply, Reply::Done(_));
                    attempts += usize::from(matches!(reply, Reply::Reconnect));
                    hear(reply);
                }
                self.lose();
            }
        }
        self.reap();
        done
    }

    /// Collects a daemon that this wrapper started and that is on its way out.
    fn reap(&mut self) {
        if let Some(mut child) = self.started.take()
            && Client::connect(&self.instance.control_socket()).is_err()
        {
            let _ = child.wait();
        }
    }
}

/// Returns once the daemon listens, or with `None` if another holds the instance.
pub fn spawn_daemon(instance: &Instance) -> Result<Option<Child>> {
    let instance = instance.create()?;
    let program = std::env::current_exe()?.with_file_name("egress-agent");
    let log = File::options().append(true).create(true).mode(0o600).open(instance.daemon_log());
    let mut command = Command::new(&program);
    command.arg("--on-demand").arg("--state-dir").arg(&instance.state_dir).current_dir("/");
    for for_the_wrapper in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "LISTEN_FDS", "JOURNAL_STREAM"] {
        command.env_remove(for_the_wrapper);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command.stderr(log.with_context(|| format!("opening {}", instance.daemon_log().display()))?);
    sys::start_detached(&mut command);
    let mut child = command.spawn().with_context(|| format!("starting {}", program.display()))?;
    let said = io::read_to_string(child.stdout.take().context("the daemon has no output")?)?;
    if said == egress_proto::READY {
        return Ok(Some(child));
    }
    let status = child.wait()?;
    ensure!(status.success(), "the daemon could not start ({status}): {}", said.trim());
    Ok(None)
}
