//! What a wrapper's relay and the daemon say about the flows to listed Unix sockets.

use serde::{Deserialize, Serialize};

pub const MAX_UNIX_SOCKETS: usize = 15;
/// Connections that one listed socket can have open. Further ones wait to be accepted.
pub const MAX_UNIX_CONNECTIONS: usize = 256;
/// Senders of datagrams that one listed socket can have. One more closes the idlest one's flow.
pub const MAX_UNIX_SENDERS: usize = 64;

/// What a relay says about one flow to a listed Unix socket. The daemon answers `Open` and `Spend` with a
/// line if the relay may go on, and otherwise hangs up.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnixFlow {
    Open {
        /// An index into [`Plan::unix_sockets`](crate::Plan::unix_sockets).
        rule: usize,
        pid: Option<u32>,
        process: Option<String>,
    },
    Spend(u64),
    Received(u64),
    Failed(String),
}
