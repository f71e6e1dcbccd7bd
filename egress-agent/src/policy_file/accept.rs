//! Root's consent to a change in a policy that another user, and so that user's agent, can write.

use std::fmt;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use egress_audit::inert;
use nix::sys::termios::{FlushArg, tcflush};
use serde::{Deserialize, Serialize};

/// Which change root consents to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Accept {
    #[default]
    None,
    Any,
    /// The one that leads to the policy with this hash, which root was shown.
    Only(String),
}

/// A policy that is not root's, and that differs from the one that root last used at its path.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Unaccepted {
    pub(crate) file: PathBuf,
    pub(crate) hash: String,
    pub(crate) changes: Vec<String>,
}

impl Accept {
    pub(crate) fn from_flag(accept: bool) -> Self {
        if accept { Self::Any } else { Self::None }
    }

    pub(crate) fn covers(&self, hash: &str) -> bool {
        matches!(self, Self::Any) || matches!(self, Self::Only(shown) if shown == hash)
    }
}

impl Unaccepted {
    /// Shows the changes and asks at the terminal. With none, or without a yes, it is an error.
    pub(crate) fn ask(self) -> Result<Accept> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            bail!("{self}\nif you made these changes, run this again with --accept");
        }
        // An agent that had this terminal can have made it queue an answer.
        tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
        eprint!("{self}\nAccept these changes? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "the changes were not accepted");
        Ok(Accept::Only(self.hash))
    }
}

impl fmt::Display for Unaccepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.to_string_lossy();
        write!(
            f,
            "{} can be written by others than root, and has changed since root used it:",
            inert(&file)
        )?;
        self.changes.iter().try_for_each(|change| write!(f, "\n  {}", inert(change)))
    }
}

impl std::error::Error for Unaccepted {}
