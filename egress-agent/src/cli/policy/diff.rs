//! `egress diff`: two policies go in; their differences come out, and with `--replay` the logged
//! calls on which they disagree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use egress_policy::{Action, Agent, Change, Decision, HostName, Policy, Source};
use serde::Serialize;

use super::explain::{Verdict, shown};
use super::log::{Span, destination};
use super::{Answer, Out, counted};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The policy as it is
    old: PathBuf,
    /// The policy as it would be
    new: PathBuf,
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Also judge each logged call by both, and list those that would get another verdict
    #[arg(long)]
    replay: bool,
    #[command(flatten)]
    span: Span,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Item<'a> {
    Change(&'a Change),
    Replay(&'a Disagreement),
}

/// Logged calls that are alike, and that the two policies judge differently.
#[derive(Serialize)]
struct Disagreement {
    agent: String,
    event: Action,
    target: String,
    count: u64,
    old: Verdict,
    new: Verdict,
}

/// An agent chooses its names and paths, so the distinct ones that are listed are limited.
const MAX_LISTED: usize = 10_000;

impl Args {
    pub(super) fn run(self, state_dir: &Path, now: u64, out: &mut Out) -> anyhow::Result<Answer> {
        ensure!(self.replay || self.span.is_whole(), "--since and --session go with --replay");
        let (old, new) = (crate::policies::read(&self.old)?.0, crate::policies::read(&self.new)?.0);
        let mut changes = new.changes_from(&old);
        if let Some(name) = self.agent.as_deref() {
            old.agent(Some(name)).or_else(|_| new.agent(Some(name)))?;
            changes.retain(|change| change.agent.as_deref() == Some(name));
        }
        changes.iter().try_for_each(|change| out.item(&Item::Change(change), &[change]))?;
        if changes.is_empty() && !out.json {
            out.text("no differences")?;
        }
        if self.replay {
            self.replay(&old, &new, state_dir, now, out)?;
        }
        Ok(if changes.is_empty() { Answer::Yes } else { Answer::No })
    }

    fn replay(
        &self,
        old: &Policy,
        new: &Policy,
        state_dir: &Path,
        now: u64,
        out: &mut Out,
    ) -> anyhow::Result<()> {
        let nobody = Agent::empty("nobody")?;
        let (mut listed, mut replayed, mut differing) = (BTreeMap::new(), 0u64, 0u64);
        self.span.read(
            state_dir,
            self.agent.as_deref(),
            &["dns", "connect", "request", "tool"],
            now,
            |row| {
                let Some(call) = &row.record.decision else { return };
                let agents =
                    [old, new].map(|policy| policy.agents().find(|agent| agent.name() == call.agent));
                let judged =
                    agents.iter().any(Option::is_some).then(|| agents.map(|agent| agent.unwrap_or(&nobody)));
                let Some((target, [old, new])) = judged.and_then(|agents| judge(agents, call, now)) else {
                    return;
                };
                let count = call.count.unwrap_or(1);
                replayed = replayed.saturating_add(count);
                if (old.decision, old.check) == (new.decision, new.check) {
                    return;
                }
                differing = differing.saturating_add(count);
                let key =
                    (call.agent.clone(), target.clone(), call.event.to_string(), brief(&old), brief(&new));
                if listed.len() < MAX_LISTED || listed.contains_key(&key) {
                    let first = Disagreement {
                        agent: call.agent.clone(),
                        event: call.event,
                        target,
                        count: 0,
                        old,
                        new,
                    };
                    let entry = listed.entry(key).or_insert(first);
                    entry.count = entry.count.saturating_add(count);
                }
            },
        )?;
        for entry @ Disagreement { agent, event, target, count, old, new } in listed.values() {
            let (old, new, calls) = (brief(old), brief(new), counted(count, "time"));
            out.item(
                &Item::Replay(entry),
                &[format!("replay {agent}: {event} {target}: {old} -> {new}, {calls}")],
            )?;
        }
        if listed.len() == MAX_LISTED {
            eprintln!(
                "egress: only {MAX_LISTED} distinct calls are listed; narrow it with --agent or --since"
            );
        }
        if !out.json {
            out.text(format!(
                "{differing} of {} would get another verdict",
                counted(replayed, "logged call")
            ))?;
        }
        Ok(())
    }
}

/// What the call was, and its verdict under each agent.
fn judge(agents: [&Agent; 2], call: &Decision, now: u64) -> Option<(String, [Verdict; 2])> {
    match call.event {
        Action::Tool => {
            call.tool.as_ref().map(|tool| (tool.clone(), agents.map(|agent| Verdict::of_tool(agent, tool))))
        }
        Action::Dns => {
            let host = HostName::parse(call.host.as_deref()?).ok()?;
            let mut verdicts = agents.map(|agent| Verdict::from(agent.lookup(&host, now)));
            verdicts.iter_mut().for_each(|verdict| verdict.check = None);
            Some((host.to_string(), verdicts))
        }
        _ => {
            let (place, method) = (destination(call)?, call.method.as_deref().unwrap_or("GET"));
            // The log does not say where an address came from. One that neither policy takes from DNS
            // can only have come from the hosts file.
            let answer = place.host.as_ref().zip(place.ip);
            let from_dns = |agent: &&Agent| {
                answer.is_none_or(|(host, ip)| agent.admit(host, ip, Source::Dns, now).is_ok())
            };
            let source = if agents.iter().any(from_dns) { Source::Dns } else { Source::HostsFile };
            Some((
                shown(&place, method),
                agents.map(|agent| Verdict::of_flow(agent, &place, method, source, now)),
            ))
        }
    }
}

fn brief(verdict: &Verdict) -> String {
    match (verdict.reason, verdict.check) {
        (Some(reason), _) => format!("{} ({})", verdict.decision, reason.code()),
        (None, Some(check)) => format!("{} (check: {check})", verdict.decision),
        (None, None) => verdict.decision.to_string(),
    }
}
