//! The subcommands that read policies and need no daemon. Files and the audit log go in; text for
//! people, or JSON Lines, comes out.

mod check;
mod diff;
mod explain;
mod explain_file;
mod learn;
mod log;
#[cfg(test)]
mod tests;
mod usable;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::UNIX_EPOCH;

use egress_audit::inert;
use egress_policy::{PRESETS, Preset, STORES};
use serde::Serialize;

use super::{Answer, Common};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check a policy, and list what a reviewer should look at
    #[command(
        after_help = "Examples:\n  egress check policy.yaml\n  egress check --strict --json policy.yaml"
    )]
    Check(check::Args),
    /// Say what a name, address or URL would get, and by which rule
    #[command(
        after_help = "Exits 0 if a rule allows it and 1 if none does. Nothing is looked up or sent.\n\n\
        Examples:\n  egress explain --agent triage github.com:22\n  \
        egress explain --policy policy.yaml db.corp.example:5432 --ip 10.20.0.7\n  \
        egress explain file:~/.aws/credentials\n  \
        egress explain --method POST https://api.github.com/repos/acme/support/issues"
    )]
    Explain(explain::Args),
    /// Show what a change of policy widens and narrows
    #[command(after_help = "Exits 0 if the two mean the same and 1 if they differ.\n\n\
        Examples:\n  egress diff /etc/egress/policy.yaml new.yaml\n  \
        sudo egress diff /etc/egress/policy.yaml new.yaml --replay --since 7d")]
    Diff(diff::Args),
    /// Print a policy that allows what an agent was seen to use
    #[command(after_help = "Examples:\n  sudo egress-run --agent triage --observe -- python3 triage.py\n  \
        sudo egress learn --agent triage > policy.yaml\n  sudo egress learn --policy policy.yaml > new.yaml")]
    Learn(learn::Args),
    /// Print the presets and their rules, and the credential stores that are hidden
    #[command(after_help = "Examples:\n  egress presets\n  egress presets claude-code")]
    Presets {
        /// Only this preset
        name: Option<String>,
    },
    /// Print the policy format as a JSON Schema, for editors
    #[command(after_help = "Example:\n  egress schema > egress.schema.json")]
    Schema,
}

impl Command {
    pub(super) fn run(self, common: &Common) -> anyhow::Result<Answer> {
        let mut stdout = BufWriter::new(io::stdout().lock());
        let answer = self.print(common, UNIX_EPOCH.elapsed()?.as_secs(), &mut stdout)?;
        stdout.flush()?;
        Ok(answer)
    }

    fn print(self, common: &Common, now: u64, writer: &mut dyn Write) -> anyhow::Result<Answer> {
        let out = &mut Out { writer, json: common.json };
        match self {
            Command::Check(args) => args.run(&common.state_dir, now, out),
            Command::Explain(args) => args.run(&common.state_dir, now, out),
            Command::Diff(args) => args.run(&common.state_dir, now, out),
            Command::Learn(args) => args.run(&common.state_dir, now, out),
            Command::Presets { name } => presets(name.as_deref(), out),
            Command::Schema if out.json => out.text(egress_policy::schema()).map(|()| Answer::Yes),
            Command::Schema => out.text(format!("{:#}", egress_policy::schema())).map(|()| Answer::Yes),
        }
    }
}

/// Standard output, in the form that was asked for.
struct Out<'a> {
    writer: &'a mut dyn Write,
    json: bool,
}

impl Out<'_> {
    /// One item of a list: a JSON line, or lines that are inert on a terminal.
    fn item(&mut self, item: &impl Serialize, lines: &[impl Display]) -> anyhow::Result<()> {
        if self.json {
            return self.text(serde_json::to_string(item)?);
        }
        lines.iter().try_for_each(|line| self.text(inert(&line.to_string())))
    }

    fn text(&mut self, text: impl Display) -> anyhow::Result<()> {
        Ok(writeln!(self.writer, "{text}")?)
    }
}

fn presets(name: Option<&str>, out: &mut Out) -> anyhow::Result<Answer> {
    for preset in name.map(Preset::named).transpose()?.map_or(PRESETS, std::slice::from_ref) {
        let mut lines = vec![format!("{}: {}", preset.name, preset.about)];
        lines.extend(preset.allow.iter().map(|rule| format!("  allow {rule}")));
        lines.extend(
            preset
                .optional
                .iter()
                .map(|host| format!("  quiet {host} (tried at start-up; no alert in the first minute)")),
        );
        lines.extend(preset.deny.iter().map(|rule| format!("  deny  {rule} (telemetry; no alert)")));
        for store in preset.shows {
            let condition =
                if preset.log_in == Some(store) { " (while it holds only an API key)" } else { "" };
            lines.push(format!("  shows ~/{store}{condition}"));
        }
        out.item(preset, &lines)?;
    }
    // As JSON, each line is a preset.
    if name.is_none() && !out.json {
        out.text("hidden in the home folder, unless a preset or `read` shows it:")?;
        STORES
            .iter()
            .try_for_each(|stores| out.text(format!("  {}: {}", stores.about, stores.paths.join(" "))))?;
    }
    Ok(Answer::Yes)
}

/// `1 call`, `2 calls`.
fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A Unix time in RFC 3339.
fn moment(time: u64) -> String {
    let stamp = i64::try_from(time).ok().and_then(|time| jiff::Timestamp::from_second(time).ok());
    stamp.unwrap_or(jiff::Timestamp::MAX).to_string()
}
