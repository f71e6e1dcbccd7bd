//! Which effective policies the log already holds, so that each is written out once.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files;
use crate::lines::Forward;

/// So many of the longest strings still fit in one record.
pub(super) const LINES_PER_RECORD: usize = 256;
const SLOT_BYTES: u64 = 16;

/// Whose effective policy a `rules` record gives.
#[derive(Clone, Copy, Serialize)]
pub struct Subject<'a> {
    pub agent: &'a str,
    /// `None` for the agent as the daemon's own policy has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "rules")]
pub(super) struct RulesRecord<'a> {
    #[serde(flatten)]
    pub(super) subject: Subject<'a>,
    pub(super) policy: &'a str,
    #[serde(flatten)]
    pub(super) text: Option<Part<'a>>,
}

#[derive(Serialize)]
pub(super) struct Part<'a> {
    /// Counted from 1.
    pub(super) part: usize,
    pub(super) parts: usize,
    pub(super) lines: &'a [String],
}

/// Where a record lies.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The `seq` that names its file.
    pub(super) file: u64,
    pub(super) offset: u64,
}

/// The hash that this daemon last recorded for each subject.
#[derive(Default)]
pub(super) struct Stated {
    by_agent: HashMap<String, String>,
    by_session: HashMap<String, String>,
    /// How often it has been cleared.
    pub(super) epoch: u64,
}

impl Stated {
    pub(super) fn clear(&mut self) {
        *self = Self { epoch: self.epoch + 1, ..Self::default() };
    }

    pub(super) fn is_current(&self, subject: Subject, policy: &str) -> bool {
        let last = match subject.session {
            Some(session) => self.by_session.get(session),
            None => self.by_agent.get(subject.agent),
        };
        last.is_some_and(|last| last == policy)
    }

    pub(super) fn insert(&mut self, subject: Subject, policy: &str) {
        match subject.session {
            Some(session) => self.by_session.insert(session.into(), policy.into()),
            None => self.by_agent.insert(subject.agent.into(), policy.into()),
        };
    }

    pub(super) fn remove_session(&mut self, session: &str) {
        self.by_session.remove(session);
    }
}

/// The last part of a policy's text, if the log still has it where the map says.
///
/// The map has one slot for each 16 bits of a hash. What a slot says is checked against the log, so a collision,
/// damage or retention only makes the policy be written again.
pub(super) fn locate(dir: &Path, policy: &str) -> Option<Position> {
    #[derive(Deserialize)]
    struct Found<'a> {
        policy: &'a str,
        part: usize,
        parts: usize,
    }
    let mut slot = [[0; 8]; 2];
    File::open(map_path(dir)).ok()?.read_exact_at(slot.as_flattened_mut(), slot_offset(policy)).ok()?;
    let [file, offset] = slot.map(u64::from_le_bytes);
    let mut lines = Forward::open(&files::path_for(dir, file)).ok()?;
    lines.seek(offset..u64::MAX);
    let found: Found = serde_json::from_slice(lines.next().ok()??.1).ok()?;
    (found.policy == policy && found.part == found.parts).then_some(Position { file, offset })
}

pub(super) fn remember(dir: &Path, policy: &str, Position { file, offset }: Position) -> io::Result<()> {
    let map = File::options().write(true).create(true).truncate(false).mode(0o640).open(map_path(dir))?;
    map.write_all_at([file, offset].map(u64::to_le_bytes).as_flattened(), slot_offset(policy))
}

fn map_path(dir: &Path) -> PathBuf {
    dir.join("rules.map")
}

fn slot_offset(policy: &str) -> u64 {
    u64::from(crc32fast::hash(policy.as_bytes()) as u16) * SLOT_BYTES
}
