//! What one daemon hands to the next for a sandbox. It reads those of earlier releases, so fields are only ever added.

use std::os::fd::OwnedFd;

use egress_gateway::Handed;
use egress_policy::MinuteWindow;
use egress_session::Opened;
use serde::{Deserialize, Serialize};

/// Each with its sockets.
pub(crate) type Items = Vec<(Item, Vec<OwnedFd>)>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Gateway(Handed),
    ToolsListener,
    ToolMemory(String),
    UnixFlowsListener,
    /// With the relay's connection. It has no `flow` until that is admitted.
    UnixFlow {
        flow: Option<Opened>,
        read: Vec<u8>,
    },
    /// Its agent's.
    MinuteWindow(MinuteWindow),
}

impl Item {
    pub(crate) fn flow(&self) -> Option<&Opened> {
        match self {
            Self::Gateway(handed) => handed.flow(),
            Self::UnixFlow { flow, .. } => flow.as_ref(),
            _ => None,
        }
    }
}
