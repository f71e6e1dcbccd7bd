//! `egress doctor`: the machine and the instance are examined, and each check comes out as a verdict with its fix.

mod instance;
mod machine;
mod namespaces;
mod self_test;
mod unix_sockets;

use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use egress_audit::inert;
use serde::Serialize;

use super::{Answer, Common};

const AFTER_HELP: &str = "\
Examples:
  sudo egress doctor
  egress doctor --json | jq 'select(.status != \"ok\")'

As root it also runs a sandbox against servers of its own, in a private network and state directory.
Nothing leaves the machine, and running agents do not notice. Exits 1 if a check fails; a warning is no failure.";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check this machine, prove that the wall holds, and say how to fix what is missing
    #[command(after_help = AFTER_HELP)]
    Doctor {
        /// The policy to check [default: /etc/egress/policy.yaml, if there is one]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// Be the program that the self-test confines
        #[arg(long, hide = true)]
        probe_address: Vec<SocketAddr>,
        /// Be the program that tries to make a user namespace
        #[arg(long, hide = true)]
        probe_namespaces: bool,
    },
}

impl Command {
    pub(super) fn run(self, common: &Common) -> anyhow::Result<Answer> {
        let Self::Doctor { policy, probe_address, probe_namespaces } = self;
        if probe_namespaces {
            return namespaces::probe().map(|()| Answer::Yes);
        }
        if !probe_address.is_empty() {
            self_test::probe(&probe_address);
            return Ok(Answer::Yes);
        }
        ensure!(
            std::env::var_os("EGRESS_SOCKET").is_none(),
            "a sandbox hides what this looks at, so run it outside; `egress why` says what was refused here"
        );
        let bpf_lsm = unix_sockets::BpfLsm::find();
        let checks: [(_, &dyn Fn() -> Finding); _] = [
            ("kernel", &machine::kernel),
            ("cgroups", &machine::cgroups),
            ("user-namespaces", &namespaces::user_namespaces),
            ("apparmor", &namespaces::apparmor),
            ("landlock", &unix_sockets::landlock),
            ("bpf-lsm", &|| bpf_lsm.state()),
            ("unix-sockets", &|| bpf_lsm.guard(instance::unix_guard(&common.state_dir))),
            ("programs", &machine::programs),
            ("policy", &|| instance::policy(policy.as_deref())),
            ("daemon", &|| instance::daemon(&common.state_dir)),
            ("log", &|| instance::log(&common.state_dir)),
            ("self-test", &self_test::run),
        ];
        let mut answer = Answer::Yes;
        for (check, examine) in checks {
            let finding = examine();
            if finding.status == Status::Fail {
                answer = Answer::No;
            }
            finding.print(check, common.json)?;
        }
        Ok(answer)
    }
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Egress works, with a limit.
    Warn,
    Fail,
    /// It takes root to tell.
    Skip,
}

impl Finding {
    fn ok(message: impl Display) -> Self {
        Self { status: Status::Ok, message: message.to_string(), fix: None }
    }

    fn warn(message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warn, fix: Some(fix.to_string()), ..Self::ok(message) }
    }

    fn fail(message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Fail, ..Self::warn(message, fix) }
    }

    fn needs_root(message: impl Display) -> Self {
        Self { status: Status::Skip, ..Self::warn(message, "run `sudo egress doctor`") }
    }

    fn print(&self, check: &str, json: bool) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            check: &'a str,
            #[serde(flatten)]
            finding: &'a Finding,
        }
        let mut out = io::stdout().lock();
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string(&Line { check, finding: self })?)?);
        }
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warn => "warn",
            Status::Fail => "FAIL",
            Status::Skip => "skip",
        };
        writeln!(out, "{status:5} {check:16} {}", inert(&self.message))?;
        Ok(self.fix.iter().try_for_each(|fix| writeln!(out, "{:22} fix: {}", "", inert(fix)))?)
    }
}

/// Where one of the other two programs has to be.
fn sibling(name: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(name)
}

/// A value under `/proc/sys`, by the name that `sysctl` knows.
fn sysctl(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().to_owned())
}
