//! What someone should hear of.

use egress_policy::{Decision, Limit, OnExceed, Usage};

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub enum Alert {
    Deny(Decision),
    Budget(Spending),
    Freeze { spending: Spending, action: OnExceed, by: Option<String>, why: Option<String> },
    Thaw { agent: String, by: Option<String>, why: Option<String> },
    Checkpoint(egress_audit::Checkpoint),
    Fault(String),
}

/// Where an agent stands against its budget.
#[derive(Clone, Debug)]
pub struct Spending {
    pub agent: String,
    /// The limit that `used` and `allowed` speak of. A freeze by hand has none.
    pub limit: Option<Limit>,
    pub used: u64,
    pub allowed: u64,
    pub exceeded: bool,
    pub usage: Usage,
    /// Bytes sent to each, the most first.
    pub top_hosts: Vec<(String, u64)>,
    pub thaw_command: String,
}
