//! The report's sections, in order.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use egress_policy::ByteSize;

use super::chart::{Chart, Measure};
use super::html::{Count, Text, minute, note, nothing, table};
use super::{Summary, Table, Tally, change, seconds};
use crate::{Filter, Retained, Verdict};

const MAX_ROWS: usize = 100;
const HEAD: &str = r#"<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="format-detection" content="telephone=no, email=no, url=no">
<title>Egress report</title>"#;

pub(super) struct Page<'a> {
    pub(super) summary: &'a Summary,
    pub(super) filter: &'a Filter,
    pub(super) verdict: &'a Verdict,
    pub(super) retained: Option<Retained>,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEAD}\n<style>\n{}</style>\n<h1>Egress report</h1>", include_str!("style.css"))?;
        self.scope(f)?;
        self.overview(f)?;
        self.usage(f)?;
        self.destinations(f)?;
        self.denials(f)?;
        self.changes(f)?;
        writeln!(f, "</html>")
    }
}

impl Page<'_> {
    fn scope(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Filter { agent, session, host, decision, tool, user, reasons, since, until, .. } = self.filter;
        let limits = [
            agent.as_ref().map(|agent| format!("agent {agent}")),
            session.as_ref().map(|session| format!("session {session}")),
            host.as_ref().map(|host| format!("host {}", host.name)),
            decision.map(|decision| format!("decision {}", serde_json::json!(decision))),
            tool.as_ref().map(|tool| format!("tool {tool}")),
            user.map(|uid| format!("user {uid}")),
            (!reasons.is_empty()).then(|| format!("reason {}", reasons.join(" or "))),
            since.map(|since| format!("from {}", minute(seconds(since)))),
            until.map(|until| format!("before {}", minute(seconds(until)))),
        ];
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        write!(f, r#"<p class="note">"#)?;
        if !limits.is_empty() {
            write!(f, "Only {}. ", Text(&limits.join(", ")))?;
        }
        if let Some(Retained { first_time, last_time, .. }) = self.retained {
            write!(f, "The log holds {} to {}. ", minute(seconds(first_time)), minute(seconds(last_time)))?;
        }
        writeln!(f, "Times are UTC.</p>")
    }

    fn overview(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (class, headline) = match self.verdict.is_ok() {
            true => ("good", "The chain verifies"),
            false => ("bad", "The chain does not verify: nothing below is proven"),
        };
        write!(f, r#"<div class="verdict {class}"><b>{headline}</b>"#)?;
        self.verdict
            .to_string()
            .lines()
            .try_for_each(|line| write!(f, "<br>{}", Text(line.trim_start_matches("ok: "))))?;
        write!(f, r#"</div><div class="tiles">"#)?;
        let totals = self.summary.totals;
        let tiles: [(&dyn Display, _); 5] = [
            (&Count(totals.allow), "allowed"),
            (&Count(totals.deny), "denied"),
            (&Count(totals.would_deny), "let through to observe"),
            (&ByteSize(totals.bytes_sent), "sent"),
            (&ByteSize(totals.bytes_received), "received"),
        ];
        tiles.iter().try_for_each(|(figure, what)| write!(f, "<div><b>{figure}</b>{what}</div>"))?;
        writeln!(f, "</div>")?;
        let [sent, received] = [totals.earlier_bytes_sent, totals.earlier_bytes_received].map(ByteSize);
        let earlier = format!(
            "Flows that began earlier and lasted into this range, not counted above ({sent} sent and {received} received in all)"
        );
        note(f, totals.earlier_flows, &earlier)?;
        note(
            f,
            totals.uncounted_flows,
            "Flows whose bytes are not all counted, being open or cut off by a crash",
        )
    }

    fn usage(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "<h2>Use against budget</h2>")?;
        let slots = || self.summary.agents.values().flat_map(|history| history.used.keys().copied());
        let Some((first, last)) = slots().min().zip(slots().max()) else { return nothing(f) };
        for (agent, history) in &self.summary.agents {
            let [calls, bytes] =
                [Measure::Calls, Measure::Bytes].map(|what| Chart::new(history, what, first, last));
            writeln!(f, r#"<h3>{}</h3><div class="charts">{calls}{bytes}</div>"#, Text(agent))?;
        }
        let key = "A bar is the day's use so far, and its dark part what that period added. A dashed line is the budget, \
            once use reaches 5% of it. A connection's bytes count at the time it was opened.";
        writeln!(f, r#"<p class="note">{key}</p>"#)
    }

    fn destinations(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rows, more) = top(&self.summary.destinations, |tally| tally.totals.bytes_sent);
        let rows = rows.map(|([agent, destination], Tally { totals, calls, last, .. })| {
            let [sent, received] =
                [totals.bytes_sent, totals.bytes_received].map(|bytes| ByteSize(bytes).to_string());
            [agent.clone(), destination.clone(), Count(*calls).to_string(), sent, received, minute(*last)]
        });
        let columns = [
            ("Agent", ""),
            ("Destination", "name"),
            ("Calls", "n"),
            ("Sent", "n"),
            ("Received", "n"),
            ("Last", "n"),
        ];
        table(f, "Destinations", columns, rows)?;
        note(f, more, "Destinations that were sent less, not shown")
    }

    fn denials(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rows, more) =
            top(&self.summary.denials, |tally| tally.totals.deny.saturating_add(tally.totals.would_deny));
        let rows = rows.map(|(key, Tally { totals, last, suggestion, .. })| {
            let [agent, destination, process, reason] = key.clone();
            let [denied, observed] = [totals.deny, totals.would_deny].map(|count| Count(count).to_string());
            [
                agent,
                destination,
                process,
                reason,
                suggestion.clone().unwrap_or_default(),
                denied,
                observed,
                minute(*last),
            ]
        });
        let columns = [
            ("Agent", ""),
            ("Destination", "name"),
            ("Process", "name"),
            ("Reason", "words"),
            ("Rule that would allow it", "name"),
            ("Denied", "n"),
            ("Observed", "n"),
            ("Last", "n"),
        ];
        table(f, "Denials", columns, rows)?;
        note(f, more, "Rarer denials, not shown")
    }

    fn changes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.summary.changes.iter().rev().map(change::row);
        let columns =
            [("Time", ""), ("Agent", ""), ("What happened", "words"), ("By", ""), ("Reason given", "words")];
        table(f, "Policy changes, freezes, faults and repairs", columns, rows)?;
        note(f, self.summary.earlier_changes, "Earlier ones, not shown")
    }
}

/// The heaviest rows, and how many are left out.
fn top<const N: usize>(
    table: &Table<N>,
    weight: impl Fn(&Tally) -> u64,
) -> (impl Iterator<Item = (&[String; N], &Tally)>, u64) {
    let mut rows: Vec<_> = table.0.iter().collect();
    rows.sort_by_key(|(_, tally)| Reverse(weight(tally)));
    (rows.into_iter().take(MAX_ROWS), table.0.len().saturating_sub(MAX_ROWS) as u64)
}
