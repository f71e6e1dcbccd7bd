//! `egress audit policy`: an agent and a time go in, and what the log says it was allowed then comes out.

use std::io::{self, Write};

use egress_audit::{Effective, InForce, inert};
use jiff::Timestamp;
use serde_json::json;

use super::select::span;
use super::{Answer, Common};

const SANDBOXES_NAMED: usize = 3;

#[derive(clap::Args)]
pub(in crate::cli) struct Policy {
    /// The agent
    #[arg(long, value_name = "NAME")]
    agent: String,
    /// A moment, as --since takes it; a day or a month gives every policy that held during it
    #[arg(long, value_name = "TIME", default_value = "now")]
    at: String,
}

impl Policy {
    pub(super) fn run(self, common: &Common) -> anyhow::Result<Answer> {
        let (start, end) = span(&self.at)?;
        let agent = inert(&self.agent);
        let in_force =
            egress_audit::in_force(&common.state_dir, &self.agent, start.try_into()?..end.try_into()?)?;
        if in_force.policies.is_empty() {
            eprintln!("egress: the log has no policy of agent {agent} up to {end:.0}");
            return Ok(Answer::No);
        }
        let mut out = io::stdout().lock();
        for (index, effective) in in_force.policies.iter().enumerate() {
            if common.json {
                let mut json = json!(effective);
                (json["agent"], json["grants"]) = (json!(self.agent), json!(in_force.grants));
                json["frozen"] = json!(in_force.frozen.is_some());
                writeln!(out, "{}", inert(&json.to_string()))?;
                continue;
            }
            if index > 0 {
                writeln!(out, "---")?;
            }
            for line in heading(&agent, effective, &in_force, start) {
                writeln!(out, "# {}", inert(&line))?;
            }
            effective.lines.iter().flatten().try_for_each(|line| writeln!(out, "{}", inert(line)))?;
        }
        let Some(unknown) = in_force.policies.iter().find(|effective| effective.lines.is_none()) else {
            return Ok(Answer::Yes);
        };
        let hash = inert(&unknown.policy);
        eprintln!(
            "egress: the log lacks the text of policy {hash:.12}: an earlier release wrote it, or it was removed"
        );
        Ok(Answer::No)
    }
}

fn heading(agent: &str, effective: &Effective, in_force: &InForce, start: Timestamp) -> Vec<String> {
    let Effective { policy, from, until, daemon, sessions, .. } = effective;
    let mut lines = vec![format!("agent {agent}, policy {policy}")];
    if until.is_some_and(|until| until <= start) {
        lines.push("no sandbox of it was running then; this is the policy of the last one".into());
    }
    let until = until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    lines.push(format!("in force from {from:.0}{until}"));
    if *daemon {
        lines.push("as the daemon's own policy has it".into());
        lines.extend(
            in_force.grants.iter().map(|(rule, until)| format!("also granted: {rule} until {until:.0}")),
        );
    }
    lines.extend(sessions.iter().take(SANDBOXES_NAMED).map(|session| format!("in sandbox {session}")));
    if sessions.len() > SANDBOXES_NAMED {
        lines.push(format!("and in {} more", sessions.len() - SANDBOXES_NAMED));
    }
    lines.extend(
        in_force.frozen.map(|since| format!("frozen or blocked since {since:.0}, so nothing could leave")),
    );
    lines
}
