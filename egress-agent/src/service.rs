//! `egress-agent`: its command line, and the two processes that it becomes, the root helper and the daemon.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Parser;
use egress_helper::{Settings, jail};
use egress_proto::READY;
use egress_system::instance::Instance;
use egress_system::policy_file;
use nix::unistd::Uid;

use crate::daemon::orders;
use crate::helper::Helper;
use crate::logging;

const AFTER_HELP: &str = "\
Examples:
  sudo systemctl enable --now egress-agent      as the package installs it
  sudo egress-agent --policy policy.yaml        in the foreground

It stays root as a small helper, and starts the daemon as a child with no privilege.
`egress upgrade` replaces both and resets no flow. SIGHUP reloads the policy.
After SIGTERM sandboxes stay confined, and the next daemon adopts them.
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
    /// Only show that this version can start
    #[arg(long, hide = true)]
    trial: bool,
    /// Take the place of the helper that this process was
    #[arg(long, hide = true)]
    upgraded: bool,
    /// Be the helper's daemon, with this uid
    #[arg(long, hide = true, value_name = "UID")]
    daemon: Option<u32>,
    #[command(flatten)]
    instance: Instance,
}

pub fn main() -> ExitCode {
    let options = Options::parse();
    logging::start();
    let Err(error) = run(&options) else { return ExitCode::SUCCESS };
    if options.on_demand || options.trial {
        let _ = writeln!(io::stdout(), "{error:#}");
    }
    tracing::error!("{error:#}");
    ExitCode::FAILURE
}

#[allow(unsafe_code)]
fn run(options: &Options) -> Result<()> {
    ensure!(Uid::effective().is_root(), "the daemon must run as root; try sudo");
    // From the cgroup's limits, which the jail hides.
    let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
    egress_system::heap::limit_arenas(cores);
    if let Some(uid) = options.daemon {
        // SAFETY: this process has started no thread, and has nothing open.
        unsafe { jail::enter(&options.instance, uid) }?;
        let helper = Arc::new(Helper(io::stdin().as_fd().try_clone_to_owned()?.into()));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(cores).enable_all().build()?;
        let served = {
            let _context = runtime.enter();
            orders::serve(options.instance.clone(), helper)
        };
        runtime.shutdown_background();
        return served;
    }
    let settings = Settings {
        instance: options.instance.create()?,
        policy_file: (!options.on_demand).then(|| std::path::absolute(&options.policy)).transpose()?,
        accept: options.accept,
        is_upgrade: options.upgraded,
        secret_kinds: egress_content::scan::secret_kinds(),
        guard: egress_sandbox::unix_guard::best,
    };
    if options.trial {
        return egress_helper::trial(&settings).map(|()| print!("{READY}"));
    }
    // SAFETY: this is the only call.
    egress_helper::run(settings, unsafe { egress_system::socket::from_systemd() }?)
}
