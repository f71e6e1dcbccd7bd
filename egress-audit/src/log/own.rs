//! The records that the log writes of itself. All of them are signed.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::active::Active;
use super::gap::Break;
use super::recover::Repair;
use super::retention::Removal;
use crate::Actor;
use crate::keys::{Endorsement, Signer};
use crate::line::{self, Head, Time};

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Own<'a> {
    Seal,
    File {
        keys: &'a [Endorsement],
        #[serde(flatten)]
        broken: Break,
    },
    Key {
        new_key: &'a str,
        #[serde(flatten)]
        endorsement: &'a Endorsement,
        by: &'a Actor,
    },
    Repair(&'a Repair),
    Retention(&'a Removal),
}

impl Own<'_> {
    pub(super) fn encode(
        &self,
        line: &mut Vec<u8>,
        head: Head,
        signer: &Signer,
        time: Time,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Keyed<'a> {
            #[serde(flatten)]
            record: &'a Own<'a>,
            key: &'a str,
        }
        line::encode(line, head, time, &Keyed { record: self, key: &signer.id })?;
        line::sign(line, &signer.key);
        Ok(())
    }
}

/// Begins the file that follows `head`, and returns it with the folder, which now needs a sync.
pub(super) fn begin_file(
    dir: &Path,
    head: Head,
    signer: &Signer,
    broken: Break,
    time: Time,
) -> io::Result<(Active, Arc<File>)> {
    let folder = Arc::new(File::open(dir)?);
    let mut first = Vec::new();
    Own::File { keys: &signer.succession, broken }.encode(&mut first, head, signer, time)?;
    Ok((Active::create(dir, head, time, &mut first)?, folder))
}
