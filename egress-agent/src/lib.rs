//! The three programs of egress: [`egress_sandbox`] is `egress-run`, [`daemon`] is `egress-agent`, and [`cli`]
//! is `egress`. `docs/architecture.md` draws how they fit.
#![forbid(unsafe_code)]

mod alerts;
mod ca;
pub mod cli;
mod control;
pub mod daemon;
mod fault;
mod gateway;
mod inspect;
mod proxy;
mod readiness;
mod rego;
mod resolver;
mod scanner;
mod tools;
mod trust;
mod vital;

use clap::CommandFactory;

/// The command lines of the three programs, for manual pages and completions.
pub fn commands() -> [clap::Command; 3] {
    [cli::Cli::command(), egress_sandbox::Options::command(), daemon::Options::command()]
}
