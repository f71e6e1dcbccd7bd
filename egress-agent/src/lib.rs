//! The programs of egress: [`egress_sandbox`] is `egress-run`, [`egress_runtime`] is `egress-runtime`, [`service`] is
//! `egress-agent`, and [`cli`] is `egress`. `docs/architecture.md` draws how they fit.
#![deny(unsafe_code)]

mod accounts;
mod alerts;
mod approvals;
pub mod cli;
mod connection;
mod daemon;
mod endpoint;
mod events;
mod export;
mod fleet;
mod helper;
mod logging;
mod machine;
mod outputs;
mod policies;
mod recorder;
mod sandbox;
mod sandbox_sockets;
pub mod service;
mod threads;

use clap::CommandFactory;

/// The command lines of the programs, for manual pages and completions.
pub fn commands() -> [clap::Command; 4] {
    [
        cli::Cli::command(),
        egress_sandbox::Options::command(),
        egress_runtime::Options::command(),
        service::Options::command(),
    ]
}
