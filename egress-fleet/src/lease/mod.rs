//! One host's share of one agent's daily budget.
//!
//! A lease is the highest value that the host's own counters may reach. The store's pool keeps the sum of all leases
//! within the budget (see `store/pool.lua`), so the fleet cannot overspend as long as each host does this, in order:
//!
//! ```text
//! keep ─▶ lower the limits ─▶ renewal ─▶ save ─▶ the store ─▶ take ─▶ save ─▶ raise the limits
//! ```

mod amounts;
mod holder;
mod messages;
mod sizing;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use amounts::{Amounts, Terms};
pub use holder::{Demand, Holder, Outcome, Shortage};
pub use messages::{Answer, Renewal};

/// What a host stores with the agent's usage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    fleet: String,
    /// Days since 1970, UTC.
    day: u64,
    /// Each thaw begins a round with a fresh allowance. The highest round of a day is the one that counts.
    round: u64,
    held: Amounts,
    /// Of this host's row in the pool. Only a renewal that names the latest can lower or raise the row.
    version: u64,
    /// The least that the pool can have counted for this host since `memory` was taken.
    claim: Amounts,
    memory: Memory,
    /// The digests of the destinations that other hosts were the first to use, and have paid for.
    paid_by_peers: BTreeSet<String>,
}

/// The pool as this host last saw it whole. A store that has lost its data is rebuilt from these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    /// Differs each time that the pool is made. Empty until the host has seen one.
    generation: String,
    /// Rises with each change of `total` or `members`.
    stamp: u64,
    /// All leases together.
    total: Amounts,
    /// What `total` will not pass before this host has been told, or has been silent for ten seconds.
    horizon: Amounts,
    /// The number of the announcement that `horizon` is from.
    notice: u64,
    /// The ids of the hosts that were in touch with the pool, with spaces between.
    members: String,
    /// Rises with each change of `members`.
    roster: u64,
}

impl Lease {
    pub fn new(fleet: &str, day: u64, round: u64) -> Self {
        Self { fleet: fleet.into(), day, round, ..Self::default() }
    }

    pub fn fleet(&self) -> &str {
        &self.fleet
    }

    pub fn day(&self) -> u64 {
        self.day
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn held(&self) -> Amounts {
        self.held
    }

    pub fn is_paid_by_a_peer(&self, destination: &str) -> bool {
        !self.paid_by_peers.is_empty() && self.paid_by_peers.contains(&crate::digest(destination))
    }

    /// Whether the host must not act on this lease, or tell the store of it, while the disk still has `saved`.
    pub fn must_be_saved_over(&self, saved: &Self) -> bool {
        let promises = |lease: &Self| (lease.day, lease.round, lease.held, lease.memory.notice);
        promises(self) != promises(saved)
            || self.memory.generation != saved.memory.generation
            || self.claim.min(saved.claim) != saved.claim
    }
}
