//! Bounds the records of one sandbox's denials. The first of a kind goes at once, its repeats follow as one
//! record with a count, and past a fixed rate all are only counted.

use std::collections::HashMap;

use egress_policy::Decision;
use egress_proto::RecentDenial;
use hashlink::LinkedHashMap;

/// Records that one sandbox's denials may take at once, and then each second.
const BURST: u32 = 1000;
const PER_SECOND: u32 = 2;
const SECONDS_BETWEEN_FLOOD_RECORDS: u32 = 2;
/// Denials in a second that no honest work causes.
const FLOOD: u32 = 200;
/// A flood is slowed to less than that, so it lasts until there are no more than these.
const FLOOD_ENDS: u32 = 40;
const KEPT_FOR_WHY: usize = 20;

#[derive(Default)]
pub(crate) struct Denials {
    /// Each kind that was seen in the last second, with its repeats that are not yet on record.
    kinds: HashMap<Vec<u8>, (Decision, u64)>,
    /// How much of the burst is spent.
    spent: u32,
    unlisted: u64,
    since_flood: u32,
    this_second: u32,
    /// Whether the last second was a flood's.
    was_flood: bool,
    /// The latest denial of each kind, oldest first.
    recent: LinkedHashMap<Vec<u8>, RecentDenial>,
}

impl Denials {
    pub(crate) fn recent(&self) -> Vec<RecentDenial> {
        self.recent.values().cloned().collect()
    }

    pub(crate) fn keep_recent(&mut self, denial: RecentDenial) {
        self.recent.insert(kind(&denial.decision), denial);
        if self.recent.len() > KEPT_FOR_WHY {
            self.recent.pop_front();
        }
    }

    pub(crate) fn is_flood(&self) -> bool {
        self.was_flood || self.this_second > FLOOD
    }

    pub(crate) fn is_out_of_records(&self) -> bool {
        self.spent >= BURST
    }

    /// Counts a denial, and says whether to record it at once.
    pub(crate) fn is_news(&mut self, decision: &Decision) -> bool {
        self.this_second = self.this_second.saturating_add(1);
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
    pub(crate) fn due(&mut self, merged: u64, last: bool) -> (Vec<Decision>, u64) {
        self.spent = self.spent.saturating_sub(PER_SECOND);
        let denials = u64::from(std::mem::take(&mut self.this_second)).saturating_add(merged);
        self.was_flood = denials > u64::from(if self.was_flood { FLOOD_ENDS } else { FLOOD });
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
    fn a_repeated_denial_becomes_the_most_recent_and_the_oldest_makes_room() {
        let mut denials = Denials::default();
        for port in (0..KEPT_FOR_WHY as u16).chain([0, 99]) {
            let decision = Decision { port: Some(port), ..Decision::default() };
            denials.keep_recent(RecentDenial { decision, time: Default::default() });
        }
        let ports: Vec<_> = denials.recent().iter().filter_map(|denial| denial.decision.port).collect();
        assert_eq!(ports, Vec::from_iter((2..KEPT_FOR_WHY as u16).chain([0, 99])));
    }

    #[test]
    fn a_flood_outlasts_being_slowed_and_ends_with_a_quiet_second() {
        let mut denials = Denials::default();
        let is_flood_after = |in_a_second| {
            denials.due(in_a_second, false);
            denials.is_flood()
        };
        assert_eq!([200, 201, 100, 41, 40, 100].map(is_flood_after), [false, true, true, true, false, false]);
    }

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
