//! The text around the proposed entries: the outline of a new policy, and the comments to review.

use std::collections::BTreeSet;

use egress_policy::PolicyText;

use super::proposal::Proposal;
use super::seen::{Doubt, Seen};
use super::text::{defanged, scalar, tally};
use crate::cli::policy::{counted, moment};

/// How many of each kind of doubtful attempt are shown.
const MAX_SHOWN: usize = 50;

/// A new policy, with an empty key for each part of the proposal.
pub(super) fn outline(agent: &str, seen: &Seen, proposal: &Proposal) -> PolicyText {
    let (first, last) = seen.period.unwrap_or_default();
    let mut lines = vec![
        format!("# Learnt from what {agent} did between {} and {}.", moment(first), moment(last)),
        "# Read each rule before you enforce it: what an agent did is not always what it should do.".into(),
        "version: 1".into(),
        "agents:".into(),
        format!("  {}:", scalar(agent)),
    ];
    if !seen.users.is_empty() {
        let users: Vec<String> = seen.users.iter().map(|user| scalar(user)).collect();
        lines.push(format!("    users: [{}]", users.join(", ")));
    }
    lines.push("    mode: enforce".into());
    lines.push(format!("    network: {}", if seen.host_network { "host" } else { "isolated" }));
    lines.push("    allow:".into());
    lines.extend(review(seen));
    if !proposal.tools.is_empty() {
        lines.push("    tools:".into());
    }
    if !proposal.budget.is_empty() {
        lines.extend(["", "    # Ten times the most that was seen.", "    budget:"].map(String::from));
    }
    PolicyText::new(&(lines.join("\n") + "\n"))
}

/// The attempts that earn no rule, as comments.
pub(super) fn review(seen: &Seen) -> Vec<String> {
    let mut lines = Vec::new();
    let reached = seen.review.keys().filter(|(doubt, _)| *doubt == Doubt::Odd).map(|(_, subject)| subject);
    let reached = reached.filter_map(|subject| subject.split(':').next());
    let used = seen.places.keys().filter_map(|place| Some(place.host.as_ref()?.as_str()));
    let reached: BTreeSet<&str> = reached.chain(used).collect();
    for (doubt, heading) in [
        (
            Doubt::Registry,
            "Package registries. Each needs {host: NAME, exception: {reason: WHY, risk: high, expires: YYYY-MM-DD}}.",
        ),
        (
            Doubt::Odd,
            "Used, but odd: the name may carry data or imitate another, or the address is a metadata service's.",
        ),
        (Doubt::Denied, "Denied, or against a deny rule."),
        (Doubt::LookedUp, "Looked up, but never used. A look-up alone can carry data out."),
    ] {
        let is_news = |subject: &str| doubt != Doubt::LookedUp || !reached.contains(subject);
        let mut entries: Vec<_> =
            seen.review.iter().filter(|((why, subject), _)| *why == doubt && is_news(subject)).collect();
        entries.sort_by_key(|(_, used)| std::cmp::Reverse(used.calls));
        if !entries.is_empty() {
            lines.extend([String::new(), format!("      # {heading}")]);
        }
        for ((_, subject), used) in entries.iter().take(MAX_SHOWN) {
            lines.push(format!("      # - {:<30} # {}", defanged(subject), tally(used)));
        }
        if entries.len() > MAX_SHOWN {
            lines.push(format!(
                "      # And {} more; `egress audit query` lists them.",
                entries.len() - MAX_SHOWN
            ));
        }
    }
    if seen.unlisted > 0 {
        lines.push(format!(
            "      # Too many distinct names: {} went unlisted.",
            counted(seen.unlisted, "record")
        ));
    }
    lines
}
