//! Something that is wrong with the machine or with a stored file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub agent: Option<String>,
    pub file: Option<PathBuf>,
    /// Names what is closed, the file and the cure.
    pub message: String,
}

impl Fault {
    pub fn of_agent(agent: &str, file: impl Into<PathBuf>, message: String) -> Self {
        Self { agent: Some(agent.into()), file: Some(file.into()), message }
    }

    pub fn of_file(file: impl Into<PathBuf>, message: String) -> Self {
        Self { agent: None, file: Some(file.into()), message }
    }

    pub fn general(message: String) -> Self {
        Self { agent: None, file: None, message }
    }
}
