//! `egress learn`: one agent's records go in, and a commented policy comes out, new or added to.
//!
//! The agent may have been hostile while it was observed. So only a real use earns a rule, a name
//! that looks like smuggled data earns none, and nothing from the log reaches the output unescaped.

mod proposal;
mod render;
mod seen;
mod text;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use egress_policy::{Agent, Mode, Overrides, Policy, PolicyText};
use egress_proto::PolicyFile;
use egress_system::policy_file;

use super::log::Span;
use super::{Answer, Out};
use proposal::Proposal;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The agent whose records to learn from; needless when --policy has one
    #[arg(long, value_name = "NAME", required_unless_present = "policy")]
    agent: Option<String>,
    /// Print this policy with the new rules added, keeping its keys and comments
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    span: Span,
    /// Stands in for the global option, so that the help does not offer it.
    #[arg(long, hide = true)]
    json: bool,
}

impl Args {
    pub(super) fn run(self, state_dir: &Path, now: u64, out: &mut Out) -> anyhow::Result<Answer> {
        ensure!(!out.json && !self.json, "learn prints a policy, which has no --json form");
        let source = self.policy.as_deref().map(policy_file::read_file).transpose()?;
        let old = source.as_ref().map(crate::policies::parse).transpose()?;
        let agent = match &old {
            Some(policy) => policy.agent(self.agent.as_deref())?.clone(),
            None => Agent::empty(self.agent.as_deref().unwrap_or_default())?,
        };
        let (observing, _) = agent.with_overrides(&Overrides { observe: true, ..Overrides::default() })?;
        let name = agent.name();

        let mut seen = seen::Seen::new(observing, now)?;
        let events = ["start", "dns", "connect", "request", "tool"];
        self.span.read(state_dir, Some(name), &events, now, |row| seen.add(row))?;
        ensure!(
            seen.period.is_some(),
            "the log has no record of agent `{name}`; first run: sudo egress-run --agent {name} --observe -- COMMAND"
        );
        let mut proposal = Proposal::of(&seen);
        let text = match source.zip(old) {
            Some((source, old)) => {
                if PolicyText::new(&source.text).line(&["agents", name, "budget"]).is_some() {
                    proposal.budget.clear();
                }
                added_to(source, &old, name, &proposal, &seen)?
            }
            None => {
                let text = proposal.add_to(&render::outline(name, &seen, &proposal), name);
                let text = text.context("cannot make a valid policy")?.to_string();
                Policy::parse("the learnt policy", &text).context("cannot make a valid policy")?;
                text
            }
        };
        out.writer.write_all(text.as_bytes())?;
        // The policy says these too, but mostly goes to a file unread.
        if !proposal.budget.is_empty() && seen.is_short_trial() {
            eprintln!(
                "egress: the trial was under a day, so the budget only alerts; set `on_exceed: freeze` once it fits {name}'s work"
            );
        }
        if agent.mode() == Mode::Observe {
            eprintln!("egress: {name} keeps `mode: observe`; remove that to enforce the policy");
        }
        Ok(Answer::Yes)
    }
}

/// The file's text with the proposal in it. The result is read back, to prove that no other agent changed and
/// that this one lost nothing, as can happen where anchors share a value.
fn added_to(
    mut source: PolicyFile,
    old: &Policy,
    name: &str,
    proposal: &Proposal,
    seen: &seen::Seen,
) -> anyhow::Result<String> {
    let refusal = format!(
        "cannot add to agent `{name}` in {}; write out its `allow` and `tools` as lists that no anchor \
         shares, or copy the rules from: egress learn --agent {name}",
        source.file.display()
    );
    let text = proposal.add_to(&PolicyText::new(&source.text), name).context(refusal.clone())?;
    let review = render::review(seen);
    let is_there = review.iter().all(|line| source.text.contains(line));
    source.text = if is_there { text } else { text.with_last_lines(&review) }.to_string();
    let new = crate::policies::parse(&source).context(refusal.clone())?;
    let keeps = |(old, new): (&Agent, &Agent)| {
        let rules: BTreeSet<String> = new.allow_rules().map(ToString::to_string).collect();
        let sockets = new.unix_sockets();
        old.hash() == new.hash()
            || old.name() == name
                && old.allow_rules().all(|rule| rules.contains(&rule.to_string()))
                && old.unix_sockets().iter().all(|path| sockets.contains(path))
                && old.tools().iter().all(|(tool, terms)| new.tools().get(tool) == Some(terms))
    };
    ensure!(old.agents().zip(new.agents()).all(keeps), refusal);
    Ok(source.text)
}
