//! The daemon's process: its command line, its start, its signals and its end.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use egress_proto::{Accept, READY};
use egress_session::Faults;
use egress_system::instance::Instance;
use egress_system::policy_file;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::daemon::{Daemon, own_policy, tick};
use crate::users::actor;
use crate::{control, vital};

const ON_DEMAND: &str = "--on-demand";

const AFTER_HELP: &str = "\
Examples:
  sudo systemctl enable --now egress-agent      as the package installs it
  sudo egress-agent --policy policy.yaml        in the foreground

SIGHUP reloads the policy. After SIGTERM sandboxes stay confined, and the next daemon adopts them.
RUST_LOG=debug or EGRESS_LOG=debug also shows what each connection waits for, and what the kernel programs drop.";

/// The daemon: resolves names, carries and checks flows, keeps budgets, and writes the audit log.
#[derive(Parser)]
#[command(name = "egress-agent", version, after_help = AFTER_HELP)]
pub(crate) struct Options {
    /// The policy
    #[arg(long, value_name = "FILE", default_value = policy_file::DEFAULT_PATH)]
    policy: PathBuf,
    /// Use a policy that is not root's although it has changed since its last use
    #[arg(long)]
    accept: bool,
    /// Have no policy, and exit after the last sandbox
    #[arg(long, hide = true)]
    on_demand: bool,
    #[command(flatten)]
    instance: Instance,
}

pub fn main() -> ExitCode {
    let options = Options::parse();
    start_logging();
    let Err(error) = run(&options) else { return ExitCode::SUCCESS };
    if options.on_demand {
        let _ = writeln!(std::io::stdout(), "{error:#}");
    }
    tracing::error!("{error:#}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    ensure!(Uid::effective().is_root(), "the daemon must run as root; try sudo");
    let file = (!options.on_demand).then(|| std::path::absolute(&options.policy)).transpose()?;
    let (instance, faults) = (options.instance.create()?, Faults::default());
    let mut policy = None;
    if let Some(file) = &file {
        let (loaded, fault) = own_policy::at_start(&instance, file, &Accept::from_flag(options.accept))?;
        fault.into_iter().for_each(|fault| faults.report(fault));
        policy = Some(loaded);
    }
    let Some(_lock) = lock(&instance, options.on_demand)? else { return Ok(()) };
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
    egress_system::heap::limit_arenas(workers);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let served = runtime.block_on(async { serve(Daemon::open(instance, policy, faults)?).await });
    runtime.shutdown_background();
    served
}

async fn serve(daemon: &'static Daemon) -> Result<()> {
    let [mut hang_up, mut terminate, mut interrupt] =
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let clients = TaskTracker::new();
    let listener = tokio::net::UnixListener::from_std(control_socket(&daemon.instance)?)?;
    clients.spawn(vital::task(control::server::serve(daemon, listener, clients.clone())));
    tokio::spawn(vital::task(daemon.events.follow()));
    tick::start(daemon)?;
    if daemon.policy_file.is_none() {
        print!("{READY}");
        nix::unistd::dup2_stdout(File::open("/dev/null")?)?;
    }
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    loop {
        tokio::select! {
            _ = hang_up.recv() => drop(tokio::task::spawn_blocking(|| daemon.reload(actor(0), Some("SIGHUP".into()), &Accept::None))),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = daemon.leaving.cancelled() => break,
        }
    }
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    daemon.leaving.cancel();
    if daemon.sandboxes.is_empty() {
        // Wrappers are still being told that their sandboxes are done.
        clients.close();
        let _ = tokio::time::timeout(Duration::from_secs(1), clients.wait()).await;
    }
    daemon.shut_down();
    daemon.outputs.alerts.flush(Duration::from_secs(2)).await;
    Ok(())
}

/// Makes this the instance's one daemon. A daemon with a policy takes over from one that was started on
/// demand; one that is started on demand gives way with `None`.
fn lock(instance: &Instance, on_demand: bool) -> Result<Option<File>> {
    let path = instance.pid_file();
    let file = File::options().write(true).create(true).truncate(false).mode(0o644).open(&path);
    let file = file.with_context(|| format!("opening {}", path.display()))?;
    let began = Instant::now();
    while file.try_lock().is_err() {
        if on_demand {
            return Ok(None);
        }
        let holder: i32 = fs::read_to_string(&path)?.trim().parse().unwrap_or(0);
        let arguments = fs::read(format!("/proc/{holder}/cmdline")).unwrap_or_default();
        let gives_way = arguments.split(|byte| *byte == 0).any(|argument| argument == ON_DEMAND.as_bytes());
        if gives_way {
            let _ = kill(Pid::from_raw(holder), Signal::SIGTERM);
        }
        if began.elapsed() > Duration::from_secs(if gives_way { 10 } else { 1 }) {
            bail!("another daemon (pid {holder}) is running on {}", instance.state_dir.display());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    // Written over the last, so that it needs no room on a full disk.
    file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0)?;
    Ok(Some(file))
}

/// The socket that systemd holds, if it has passed one.
fn control_socket(instance: &Instance) -> Result<UnixListener> {
    let Some(descriptor) = egress_system::socket::from_systemd()? else {
        return egress_system::socket::listen(&instance.control_socket());
    };
    let listener = UnixListener::from(descriptor);
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn start_logging() {
    let level = ["EGRESS_LOG", "RUST_LOG"].iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    let level = level.unwrap_or(LevelFilter::INFO);
    // Libraries would log names that an agent chose.
    let filter = tracing_subscriber::filter::Targets::new()
        .with_targets(["egress", "aya_log"].map(|own| (own, level)));
    let journal = std::env::var_os("JOURNAL_STREAM").and_then(|_| tracing_journald::layer().ok());
    let plain =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    let plain = journal.is_none().then(|| plain.log_internal_errors(false));
    tracing_subscriber::registry().with(filter).with(journal).with(plain).init();
}
