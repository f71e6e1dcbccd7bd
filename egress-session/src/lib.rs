//! What one sandbox may do, has spent and has open. Every verdict is paid for and recorded here.
//!
//! ```text
//! Session ─┬─ Rules      the policy in force, as one snapshot
//!          ├─ Verdicts   pays for and records each verdict ─▶ Denials, Notices
//!          ├─ Addresses  what it has resolved ─▶ the wall's grants
//!          ├─ Flows      what it has open
//!          └─ Budget ─▶ Account, which the agent's sandboxes share ─▶ its lease, in a fleet
//! ```
//!
//! The kernel, the log, files and the clock are behind the traits of `ports`, so the tests need none of them.
//! Locks are taken in this order: addresses, flows, denials, the account's ledger, its lease.
#![forbid(unsafe_code)]

mod account;
mod addresses;
mod alert;
mod attempt;
mod budget;
mod claim;
mod denials;
mod fault;
mod flows;
mod follower;
mod journal;
mod labels;
mod leasing;
mod ledger;
mod notices;
mod ports;
mod rules;
mod scope;
mod session;
#[cfg(test)]
mod tests;
mod tokens;
mod verdicts;

pub use account::{Account, LedgerStore};
pub use addresses::{AddressVerdict, Addresses};
pub use alert::{Alert, Spending};
pub use attempt::attempt;
pub use budget::Budget;
pub use claim::Claim;
pub use egress_proto::Fault;
pub use fault::Faults;
pub use flows::{Flow, Flows, HeldConnection};
pub use journal::{AddressSource, Entry, Journal, Opened};
pub use leasing::LEASE_WITHIN;
pub use ledger::{DAY, Ledger, Stop};
pub use notices::Notices;
pub use ports::{Advisor, Clock, ContainerAddresses, Machine, Record, Sandboxes, Services, Wall};
pub use rules::{Cut, Rules};
pub use scope::Identity;
pub use session::Session;
pub use tokens::TokenHold;
pub use verdicts::{Admitted, NotAdmitted, Verdicts};
