//! The alerts that one receiver has yet to take, as its file in `alerts/` holds them.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, ensure};
use egress_session::{Fault, Faults};
use egress_system::files::{remove_file, replace_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::notice::Notice;

pub(super) const CAPACITY: usize = 1000;
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Queue {
    v: u32,
    pub(super) alerts: VecDeque<Notice>,
    /// The ids of the policy's receivers at the time. Each had its own copy of these alerts, if it wanted one.
    #[serde(default)]
    pub(super) receivers: Vec<String>,
    #[serde(skip)]
    pub(super) file: PathBuf,
}

impl Queue {
    /// A file that cannot be read is set aside with a fault, and gives an empty queue.
    pub(super) fn open(file: PathBuf, faults: &Faults) -> Self {
        let read = read_json::<Self>(&file).and_then(|stored| {
            ensure!(stored.as_ref().is_none_or(|stored| stored.v == FORMAT), "a later release wrote it");
            Ok(stored)
        });
        let stored = read.unwrap_or_else(|error| {
            let aside = file.with_added_extension("damaged");
            let _ = fs::rename(&file, &aside);
            let message = format!(
                "{} cannot be read ({error:#}), so the alerts in it are not sent; it is kept as {}, and \
                 `egress audit query --event freeze,thaw,budget,fault` lists what they told of",
                file.display(),
                aside.display()
            );
            faults.report(Fault { agent: None, file: Some(file.clone()), message });
            None
        });
        match stored {
            Some(stored) => Self { file, ..stored },
            None => Self { v: FORMAT, alerts: VecDeque::new(), receivers: Vec::new(), file },
        }
    }

    /// Adds those that it does not hold yet. When it is full, denials and checkpoints go before pages.
    pub(super) fn extend(&mut self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            if !notice.is_page() || self.alerts.iter().all(|queued| queued.id != notice.id) {
                self.alerts.push_back(notice);
            }
            if self.alerts.len() > CAPACITY {
                self.alerts.remove(self.alerts.iter().position(|notice| !notice.is_page()).unwrap_or(0));
            }
        }
    }

    /// A full disk must not stop the alert that says so: the queue then lives in memory alone.
    pub(super) fn save(&self) {
        let write = || match self.alerts.is_empty() {
            true => Ok(remove_file(&self.file)?),
            false => replace_file(&self.file, &serde_json::to_vec(self)?),
        };
        if let Err(error) = write() {
            tracing::warn!("undelivered alerts would not outlast a restart: {error:#}");
        }
    }
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    match fs::read(file) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        content => Ok(Some(serde_json::from_slice(&content?)?)),
    }
}
