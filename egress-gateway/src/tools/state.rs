//! All that the gate is given for one sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::mcp::legacy::LegacyStreams;
use super::memory::Memory;
use crate::snapshot::InForce;

pub struct Tools {
    pub(crate) memory: Memory,
    pub(crate) legacy_streams: LegacyStreams,
    pub(super) in_force: Arc<InForce>,
    /// What `--context` gave.
    pub(super) context: BTreeMap<String, String>,
    conversations: AtomicU64,
}

impl Tools {
    pub(crate) fn new(in_force: Arc<InForce>, context: BTreeMap<String, String>) -> Self {
        Self {
            memory: Memory::default(),
            legacy_streams: LegacyStreams::default(),
            in_force,
            context,
            conversations: AtomicU64::new(0),
        }
    }

    /// Numbers an HTTP request that belongs to no MCP session, as each is a conversation of its own.
    pub(crate) fn next_conversation(&self) -> u64 {
        self.conversations.fetch_add(1, Ordering::Relaxed)
    }
}
