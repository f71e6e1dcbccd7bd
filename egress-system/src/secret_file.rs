//! Reads a file that holds one secret. No error quotes the content.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::policy_file::FileAccess;

const MAX_BYTES: u64 = 64 << 10;

/// The file's one line, without the BOM and the blank space that editors put around it.
pub fn read(files: &FileAccess, path: &Path) -> Result<String> {
    let read = || {
        let mut text = String::new();
        files.open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is larger than 64KiB");
        let secret = text.trim_start_matches('\u{feff}').trim();
        ensure!(!secret.is_empty(), "it is empty");
        ensure!(!secret.contains(char::is_control), "it should hold one line of text");
        Ok(secret.to_owned())
    };
    read().with_context(|| format!("reading the secret in {}", path.display()))
}
