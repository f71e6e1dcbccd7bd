//! A file that was found missing or damaged, and that the daemon went on without.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: PathBuf,
    /// Names the file, says what was done, and gives the cure.
    pub message: String,
}

impl Damage {
    /// `finding` continues a sentence that begins with the file's name.
    pub fn new(file: &Path, finding: &str) -> Damage {
        Damage { file: file.to_owned(), message: format!("{} {finding}", file.display()) }
    }
}
