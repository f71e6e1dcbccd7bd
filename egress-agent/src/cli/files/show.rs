//! Prints a layer's changes. Their names and their text are the agent's, and stay inert on a terminal.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use egress_audit::inert;
use egress_files::{Change, Effect};
use egress_system::held::Held;
use serde_json::json;
use similar::TextDiff;

use super::Answer;
use super::layer::Layer;

const MAX_TEXT: u64 = 4 << 20;
const DIFF_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn list(
    layers: &[(Layer, PathBuf)],
    all: bool,
    json: bool,
    out: &mut impl Write,
) -> Result<Answer> {
    let mut count = 0;
    for (layer, inside) in layers {
        let changes = worth_showing(layer, inside, all)?;
        if !changes.is_empty() && !json {
            writeln!(out, "{}:", layer.owner())?;
        }
        changes.iter().try_for_each(|change| one(layer, change, json, out))?;
        count += changes.len();
    }
    if count == 0 && !json {
        writeln!(
            out,
            "nothing is held{}",
            if all { "" } else { " outside caches and clients' state, which --all lists" }
        )?;
    }
    Ok(Answer::Yes)
}

pub(super) fn diff(
    layers: &[(Layer, PathBuf)],
    all: bool,
    json: bool,
    out: &mut impl Write,
) -> Result<Answer> {
    let mut answer = Answer::Yes;
    for (layer, inside) in layers {
        for change in
            worth_showing(layer, inside, all)?.iter().filter(|change| change.effect != Effect::Unchanged)
        {
            answer = Answer::No;
            let real = layer.real_path(&change.path);
            let [old, new] = layer
                .as_its_user(|| Ok([Held::real(&real), layer.upper.below(&change.path)].map(text_of)))?;
            let hunks =
                TextDiff::configure().timeout(DIFF_WITHIN).diff_lines(&old, &new).unified_diff().to_string();
            if json {
                let mut item = describe(layer, change);
                item["diff"] = hunks.into();
                writeln!(out, "{item}")?;
                continue;
            }
            let (name, word) = (real.to_string_lossy(), word(&change.effect));
            writeln!(out, "--- {0}\n+++ {0} ({word} by {1})", inert(&name), layer.stored.agent)?;
            for line in hunks.split_terminator('\n') {
                writeln!(out, "{}", Vec::from_iter(line.split('\t').map(inert)).join("\t"))?;
            }
        }
    }
    Ok(answer)
}

pub(super) fn one(layer: &Layer, change: &Change, json: bool, out: &mut impl Write) -> io::Result<()> {
    if json {
        return writeln!(out, "{}", describe(layer, change));
    }
    let note = match &change.effect {
        Effect::Moved(from) => format!(" (from {})", layer.real_path(from).display()),
        _ if change.hides_an_edit() => {
            " (the real one has changed since, which the agent does not see)".into()
        }
        Effect::Changed | Effect::Unchanged => " (the agent will not see later edits of the real one)".into(),
        _ => String::new(),
    };
    writeln!(
        out,
        "  {:<10} {}",
        word(&change.effect),
        inert(&format!("{}{note}", layer.real_path(&change.path).display()))
    )
}

/// A new folder shows in the paths of its files.
fn worth_showing(layer: &Layer, inside: &Path, all: bool) -> Result<Vec<Change>> {
    let mut changes = layer.changes(inside, all)?;
    changes.retain(|change| change.effect != Effect::NewFolder);
    Ok(changes)
}

fn describe(layer: &Layer, change: &Change) -> serde_json::Value {
    let mut item = json!({
        "agent": layer.stored.agent, "uid": layer.stored.uid, "path": layer.real_path(&change.path).to_string_lossy(),
        "change": word(&change.effect), "hides_an_edit": change.hides_an_edit(),
    });
    if let Effect::Moved(from) = &change.effect {
        item["from"] = layer.real_path(from).to_string_lossy().into();
    }
    item
}

fn word(effect: &Effect) -> &'static str {
    match effect {
        Effect::Added | Effect::NewFolder => "added",
        Effect::Changed | Effect::FolderMode => "changed",
        Effect::Unchanged => "copied",
        Effect::Removed => "removed",
        Effect::Moved(_) => "moved",
        Effect::Unreadable => "unreadable",
    }
}

/// A file's text, or a line that stands for it.
fn text_of(file: io::Result<Held>) -> String {
    let Ok((found, file)) = file.and_then(|file| Ok((file.metadata()?, file))) else { return String::new() };
    let runs = if found.is_file() && found.mode() & 0o111 != 0 { "(executable)\n" } else { "" };
    if found.is_symlink() {
        format!("(a link to {})\n", file.link_target().unwrap_or_default().display())
    } else if found.is_file() {
        let binary = |_| format!("(not text: {} bytes, written at {})\n", found.len(), found.mtime());
        format!("{runs}{}", file.text(MAX_TEXT).unwrap_or_else(binary))
    } else {
        String::new()
    }
}
