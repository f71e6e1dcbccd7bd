//! Denials on their way to the log, the alerts and the wrapper. The first of a kind goes at once, its
//! repeats follow as one record with a count, and past a fixed rate all are only counted.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;

use egress_audit::Event;
use egress_policy::{Decision, Outcome, Reason};
use egress_proto::{RecentDenial, Reply};

use super::Session;
use crate::alerts::Alert;

/// Records that one sandbox's denials may take at once, and then each second.
const BURST: u32 = 1000;
const PER_SECOND: u32 = 2;
const SECONDS_BETWEEN_FLOOD_RECORDS: u32 = 2;
/// Denials in a second that no honest work causes.
const FLOOD: u32 = 200;
const KEPT_FOR_WHY: usize = 20;
const START_UP: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);

#[derive(Default)]
pub(super) struct Denials {
    /// Each kind that was seen in the last second, with its repeats that are not yet on record.
    kinds: HashMap<Vec<u8>, (Decision, u64)>,
    /// How much of the burst is spent.
    spent: u32,
    unlisted: u64,
    since_flood: u32,
    /// Denials in this second and in the last.
    rate: [u32; 2],
    recent: VecDeque<RecentDenial>,
}

impl Session {
    /// Those that someone would want to know of, the latest last.
    pub(crate) fn recent_denials(&self) -> Vec<RecentDenial> {
        self.daemon.read_events();
        self.denials.lock().recent.iter().cloned().collect()
    }

    pub(crate) fn is_flooding(&self) -> bool {
        self.denials.lock().rate.iter().any(|denials| *denials > FLOOD)
    }

    /// Whether it has had its share of records, so that one more denial would only be counted.
    pub(in crate::daemon) fn is_out_of_denial_records(&self) -> bool {
        self.denials.lock().spent >= BURST
    }

    /// Records the repeats so far. Call it each second, and with `last` at the end.
    pub(in crate::daemon) fn flush_denials(&self, last: bool) {
        let merged = self.slot.denials_merged.swap(0, SeqCst);
        let (mut due, unlisted) = self.denials.lock().due(merged, last);
        let flood = |count| {
            self.complete(
                Decision { count: Some(count), ..Decision::default() },
                Outcome::Deny,
                Some(Reason::Flood.into()),
            )
        };
        if merged > 0 {
            self.daemon.metrics.count(&flood(merged));
        }
        due.extend((unlisted > 0).then(|| flood(unlisted)));
        due.into_iter().for_each(|decision| self.publish(decision));
    }

    pub(super) fn report_denial(&self, decision: &Decision) {
        let quieted = self.is_start_up_fetch(decision).then(|| Decision { quiet: true, ..decision.clone() });
        let decision = quieted.as_ref().unwrap_or(decision);
        if self.denials.lock().is_news(decision) {
            self.publish(decision.clone());
        }
    }

    /// Whether a preset's client is trying a host that it works without. Later on, the same denial is more
    /// likely the agent's own doing, which someone wants to know of.
    fn is_start_up_fetch(&self, decision: &Decision) -> bool {
        matches!(decision.reason, Some(Reason::NameNotAllowed | Reason::PortNotAllowed | Reason::Registry))
            && decision.host.as_deref().is_some_and(|host| self.agent().is_optional(host))
            && jiff::Timestamp::now().duration_since(self.spec.started).abs() < START_UP
    }

    /// Shows a denial, or what observe mode let through, to whoever runs the sandbox.
    pub(super) fn tell(&self, decision: Decision) {
        let mut denials = self.denials.lock();
        let same = |other: &RecentDenial| kind(&other.decision) == kind(&decision);
        denials.recent.retain(|other| !same(other));
        if denials.recent.len() == KEPT_FOR_WHY {
            denials.recent.pop_front();
        }
        denials.recent.push_back(RecentDenial { time: jiff::Timestamp::now(), decision: decision.clone() });
        self.notices.push(Reply::Denied(Box::new(decision)));
    }

    fn publish(&self, decision: Decision) {
        self.daemon.recorder.write_or_keep(Event::Decision(decision.clone()));
        if !decision.quiet {
            self.daemon.alerts.raise(Alert::Deny(decision.clone()));
            self.tell(decision);
        }
    }
}

impl Denials {
    fn is_news(&mut self, decision: &Decision) -> bool {
        self.rate[0] = self.rate[0].saturating_add(1);
        let kind = kind(decision);
        if let Some((_, repeats)) = self.kinds.get_mut(&kind) {
            *repeats += 1;
        } else if self.spent < BURST && self.kinds.len() < BURST as usize {
            self.spent += 1;
            self.kinds.insert(kind, (decision.clone(), 0));
            return true;
        } else {
            self.unlisted += 1;
        }
        false
    }

    /// The repeats to record now, and how many denials a `flood` record should stand for.
    fn due(&mut self, merged: u64, last: bool) -> (Vec<Decision>, u64) {
        self.spent = self.spent.saturating_sub(PER_SECOND);
        self.rate = [0, self.rate[0].saturating_add(merged.try_into().unwrap_or(u32::MAX))];
        self.unlisted += merged;
        let mut due = Vec::new();
        self.kinds.retain(|_, (decision, repeats)| match std::mem::take(repeats) {
            0 => false,
            count if self.spent < BURST || last => {
                self.spent += 1;
                due.push(Decision { count: Some(count).filter(|count| *count > 1), ..decision.clone() });
                true
            }
            count => {
                self.unlisted += count;
                false
            }
        });
        self.since_flood += 1;
        if self.unlisted == 0 || self.since_flood < SECONDS_BETWEEN_FLOOD_RECORDS && !last {
            return (due, 0);
        }
        self.since_flood = 0;
        (due, std::mem::take(&mut self.unlisted))
    }
}

/// What makes two denials the same: everything but the pid.
fn kind(decision: &Decision) -> Vec<u8> {
    serde_json::to_vec(&Decision { pid: None, count: None, ..decision.clone() }).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_distinct_and_repeated_denials_is_counted_whole_in_few_records() {
        let (mut denials, mut records, mut counted) = (Denials::default(), 0, 0);
        for second in 0..100 {
            for n in 0..3000_u16 {
                let news =
                    denials.is_news(&Decision { port: Some(n % 1500 + second), ..Decision::default() });
                (records, counted) = (records + u64::from(news), counted + u64::from(news));
            }
            let (due, unlisted) = denials.due(0, second == 99);
            records += due.len() as u64 + u64::from(unlisted > 0);
            counted += due.iter().map(|decision| decision.count.unwrap_or(1)).sum::<u64>() + unlisted;
        }
        assert_eq!(counted, 300_000);
        assert!(records < 1300, "{records}");
    }
}
