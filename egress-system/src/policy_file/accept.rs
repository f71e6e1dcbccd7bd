//! Asks root, at the terminal, to accept a change in a policy that another user can write.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use egress_proto::{Accept, Unaccepted};
use nix::sys::termios::{FlushArg, tcflush};

/// Shows the changes and asks at the terminal. With none, or without a yes, it is an error.
pub fn ask_to_accept(changes: Unaccepted) -> Result<Accept> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        bail!("{changes}\nif you made these changes, run this again with --accept");
    }
    // An agent that had this terminal can have made it queue an answer.
    tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
    eprint!("{changes}\nAccept these changes? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "the changes were not accepted");
    Ok(Accept::Only(changes.hash))
}
