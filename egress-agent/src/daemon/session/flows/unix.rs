//! Flows to listed Unix sockets. The wrapper's relay carries them, and asks here first.

use std::path::Path;
use std::sync::Arc;

use egress_policy::{Check, Decision, Reason, Refusal};

use super::{Flow, Opened, Session};

impl Session {
    /// Judges, pays for and records a flow to the socket at `path`.
    pub(crate) fn open_unix(
        self: &Arc<Self>,
        path: &Path,
        pid: Option<u32>,
        process: Option<String>,
    ) -> Result<Flow, Reason> {
        let rule = format!("unix:{}", path.display());
        let attempt =
            Decision { pid, process, detail: Some(path.display().to_string()), ..Decision::default() };
        if !self.agent().unix_sockets().iter().any(|listed| listed == path) {
            self.deny(attempt, Refusal { suggestion: Some(rule), ..Reason::UnixSocket.into() });
            return Err(Reason::UnixSocket);
        }
        let opened = Opened { unix: Some(path.into()), ..Opened::of(&attempt, None, Check::Address) };
        let seq = self.allow(Decision { rule: Some(rule), ..attempt }, None)?;
        Ok(self.carry(Opened { seq: Some(seq), ..opened }))
    }
}
