//! The three programs of egress: [`sandbox`] is `egress-run`, [`daemon`] is `egress-agent`, and [`cli`]
//! is `egress`. `docs/architecture.md` draws how they fit.
#![deny(unsafe_code)]

mod alerts;
mod ca;
pub mod cli;
mod control;
pub mod daemon;
mod fault;
mod gateway;
mod inspect;
mod instance;
mod kernel;
mod pem;
mod policy_file;
mod proxy;
mod proxy_variables;
mod rego;
mod resolver;
pub mod sandbox;
mod scanner;
mod secret_file;
mod tools;
mod trust;
mod vital;
mod wording;

use clap::CommandFactory;

/// The command lines of the three programs, for manual pages and completions.
pub fn commands() -> [clap::Command; 3] {
    [cli::Cli::command(), sandbox::Options::command(), daemon::Options::command()]
}
