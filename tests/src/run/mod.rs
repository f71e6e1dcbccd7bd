//! Runs programs in a lab: any command, the product's three binaries, and a probe to steer step by step.

mod clock;
pub(crate) mod command;
pub(crate) mod daemon;
pub(crate) mod probe;
pub(crate) mod running;
pub(crate) mod sandbox;
pub(crate) mod terminal;

use std::path::Path;

use crate::{BIN_DIR, Cmd, Lab};

impl Lab {
    /// A program to run on the host, unconfined and as root.
    pub fn command(&self, program: &str) -> Cmd {
        self.host.command(program)
    }

    /// A bash script to run on the host, unconfined and as root.
    pub fn sh(&self, script: &str) -> Cmd {
        self.host.sh(script)
    }

    /// `egress` with these arguments, split at white space.
    pub fn egress(&self, arguments: &str) -> Cmd {
        self.product("egress").args(arguments.split_whitespace())
    }

    /// Fails unless `egress audit verify` accepts the log.
    #[track_caller]
    pub fn assert_log_verifies(&self) {
        self.egress("audit verify").output().assert_success();
    }

    fn product(&self, binary: &str) -> Cmd {
        let built = Path::new(BIN_DIR).join(binary).exists();
        assert!(built, "{binary} is missing: run `cargo build`, or set EGRESS_BIN_DIR to its folder");
        self.command(binary)
    }
}
