//! What a `file` record says when records, or the signing key, were lost before it.

use std::path::Path;

use serde::Serialize;

use crate::Damage;
use crate::line::Head;

/// The cure for a chain that cannot be made whole again.
pub(super) const NEW_LOG: &str =
    "stop the daemon, and move audit/ and keys/audit.key away to begin a new log";

/// Why a file does not simply continue the one before it.
#[derive(Default, Serialize)]
pub(super) struct Break {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gap: Option<Gap>,
    /// The public key that signs from here on, because the last one was lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unendorsed_key: Option<String>,
}

/// Records that were written and are gone, as far as their `seq` is known.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Gap {
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    through: Option<u64>,
}

impl Gap {
    /// `end` is the last record that is left, and `reached` the last that is known to have been written.
    pub(super) fn new(end: Option<Head>, reached: Option<Head>) -> Gap {
        Gap { from: end.map(|end| end.seq.saturating_add(1)), through: reached.map(|head| head.seq) }
    }

    pub(super) fn damage(self, file: &Path) -> Damage {
        let records = match (self.from, self.through) {
            (Some(from), Some(through)) => format!("records {from} to {through}"),
            (None, Some(through)) => format!("all records up to {through}"),
            (_, None) => "all its records".into(),
        };
        let finding = format!(
            "has lost {records}, and the log goes on after that gap; `egress audit verify` fails until you put them \
             back from a copy, or {NEW_LOG}"
        );
        Damage::new(file, &finding)
    }
}
