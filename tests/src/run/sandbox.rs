//! Builds an `egress-run` command line.

use std::fmt;

use crate::{ALICE, Cmd, Lab, Probe, User};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    Isolated,
    Host,
}

/// `egress-run` and its options, still without a command.
#[must_use]
pub struct Sandbox(Cmd);

impl Network {
    pub const BOTH: [Self; 2] = [Self::Isolated, Self::Host];
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Isolated => "isolated",
            Self::Host => "host",
        })
    }
}

impl Lab {
    /// A sandbox that root starts, whose command runs as alice.
    pub fn sandbox(&self) -> Sandbox {
        Sandbox(self.product("egress-run")).options(&format!("--user {}", ALICE.name))
    }

    /// A probe in each network, side by side and so with one daemon, in sandboxes that `options` sets up.
    #[track_caller]
    pub fn probes(&self, options: impl Fn(Sandbox) -> Sandbox) -> [Probe; 2] {
        Network::BOTH.map(|network| options(self.sandbox()).network(network).probe())
    }

    /// A sandbox that `user` starts, with no options yet.
    pub fn sandbox_of(&self, user: User) -> Sandbox {
        Sandbox(self.product("egress-run").user(user))
    }
}

impl Sandbox {
    /// One `--allow` for each word of `rules`.
    pub fn allow(self, rules: &str) -> Self {
        Self(self.0.args(rules.split_whitespace().flat_map(|rule| ["--allow", rule])))
    }

    pub fn network(self, network: Network) -> Self {
        self.options(&format!("--network {network}"))
    }

    pub fn policy(self, file: &str) -> Self {
        Self(self.0.args(["--policy", file]))
    }

    pub fn agent(self, name: &str) -> Self {
        Self(self.0.args(["--agent", name]))
    }

    /// Any other options, split at white space.
    pub fn options(self, options: &str) -> Self {
        Self(self.0.args(options.split_whitespace()))
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        Self(self.0.env(name, value))
    }

    pub fn in_folder(self, folder: &str) -> Self {
        Self(self.0.with(|command| command.current_dir(folder)))
    }

    pub fn command(self, program: &str) -> Cmd {
        self.0.args(["--", program])
    }

    /// A bash script.
    pub fn sh(self, script: &str) -> Cmd {
        self.command("bash").args(["-c", script])
    }

    /// Starts the sandbox with a [`Probe`] in it.
    #[track_caller]
    pub fn probe(self) -> Probe {
        Probe::start(self.command("python3"))
    }
}
