//! Damage is loud: each fault is a record, an alert, and a note to the sandboxes that it bears on.

use std::path::Path;

use egress_audit::{Event, inert};
use egress_proto::Reply;
use egress_session::{Alert, Fault};

use super::Daemon;

impl Daemon {
    pub(crate) fn fault(&self, agent: Option<&str>, file: Option<&Path>, message: String) {
        self.report(Fault { agent: agent.map(Into::into), file: file.map(Into::into), message });
    }

    pub(super) fn report(&self, Fault { agent, file, message }: Fault) {
        for sandbox in agent.iter().flat_map(|agent| self.sandboxes.of(agent)) {
            sandbox.session.notices.push(Reply::Note(inert(&message).into_owned()));
        }
        let file = file.map(|file| file.to_string_lossy().into_owned());
        self.outputs.recorder.write_or_keep(Event::Fault { agent, file, message: message.clone() });
        self.outputs.alerts.raise(Alert::Fault(message));
    }

    /// Reports what has been left in `faults`.
    pub(super) fn collect_faults(&self) {
        self.outputs.faults.take().into_iter().for_each(|fault| self.report(fault));
    }
}
