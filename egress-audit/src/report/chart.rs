//! One agent's calls or bytes as an SVG bar chart. A bar is the day's use so far, which is what a
//! daily budget limits.

use egress_policy::ByteSize;
use maud::{Markup, Render, html};

use super::html::{Count, utc};
use super::{History, SLOT};

const HOUR: u64 = 3600 / SLOT;
const DAY: u64 = 24 * HOUR;
/// A wrong clock must not make a chart of centuries.
const MAX_BARS: u64 = 732;
const LEFT: f64 = 62.0;
const WIDTH: f64 = 450.0;
const TOP: f64 = 10.0;
const HEIGHT: f64 = 130.0;

/// Also the index into a [`Pair`](super::Pair).
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Calls,
    Bytes,
}

pub(super) struct Chart {
    measure: Measure,
    /// Slots to a bar.
    step: u64,
    bars: Vec<Bar>,
}

struct Bar {
    slot: u64,
    used: u64,
    /// The part of `used` that this bar's own period added.
    added: u64,
    budget: Option<u64>,
}

impl Chart {
    /// `first` and `last` are slots, the same for all agents so that their charts line up.
    pub(super) fn new(history: &History, measure: Measure, first: u64, last: u64) -> Chart {
        let step = [1, HOUR].into_iter().find(|step| (last - first) / step < 72).unwrap_or(DAY);
        let first = (first / step).max((last / step).saturating_sub(MAX_BARS));
        let bars = (first..=(last / step).max(first + 11)).map(|bar| {
            let (slot, end) = (bar * step, (bar + 1) * step);
            let since = |start| {
                let slots = history.used.range(start..end).map(|(_, used)| used[measure as usize]);
                slots.fold(0, u64::saturating_add)
            };
            let (used, added) = (if slot <= last { since(slot / DAY * DAY) } else { 0 }, since(slot));
            let budget =
                history.budgets.range(..end).next_back().and_then(|(_, limits)| limits[measure as usize]);
            Bar { slot, used, added, budget }
        });
        Chart { measure, step, bars: bars.collect() }
    }

    fn amount(&self, amount: u64) -> String {
        match self.measure {
            Measure::Calls => Count(amount).to_string(),
            Measure::Bytes => ByteSize(amount).to_string(),
        }
    }

    fn label(&self, bar: &Bar) -> String {
        utc(bar.slot * SLOT, if self.step == DAY { "%F" } else { "%F %R" })
    }

    fn caption(&self, peak: &Bar) -> Markup {
        let what = match self.measure {
            Measure::Calls => "Calls",
            Measure::Bytes => "Bytes sent",
        };
        let period = if self.step == DAY { "each day" } else { "so far that day" };
        let against = match peak.budget {
            Some(budget) => {
                let share = 100.0 * peak.used as f64 / budget.max(1) as f64;
                let share = if share < 1.0 { "under 1".to_owned() } else { format!("{share:.0}") };
                format!("{share}% of the budget of {}", self.amount(budget))
            }
            None => "no budget on record".to_owned(),
        };
        html! { b { (what) } " " (period) ": at most " (self.amount(peak.used)) ", " (against) }
    }
}

impl Render for Chart {
    fn render(&self) -> Markup {
        let peak = self.bars.iter().max_by_key(|bar| bar.used);
        let (Some(first), Some(last), Some(peak)) = (self.bars.first(), self.bars.last(), peak) else {
            return html! {};
        };
        // A budget far above all use would flatten the bars, so only the caption gives it.
        let drawn = |bar: &Bar| bar.budget.filter(|budget| budget / 20 <= peak.used);
        let top = self.bars.iter().filter_map(drawn).fold(peak.used, u64::max).max(1);
        let y = |amount: u64| TOP + HEIGHT * (1.0 - amount as f64 / top as f64);
        let (pitch, base, right) = (WIDTH / self.bars.len() as f64, y(0), LEFT + WIDTH);
        let x = |n: usize| LEFT + pitch * n as f64;
        let tenths = |length: f64| format!("{length:.1}");

        let mut limit = String::new();
        let mut previous = None;
        for (n, bar) in self.bars.iter().enumerate() {
            if let Some(budget) = drawn(bar) {
                if previous != Some(budget) {
                    limit += &format!("M{:.1} {:.1}", x(n), y(budget));
                }
                limit += &format!("H{:.1}", x(n) + pitch);
            }
            previous = drawn(bar);
        }
        html! {
            figure {
                figcaption { (self.caption(peak)) }
                svg viewBox="0 0 520 162" role="img" {
                    @for amount in [0, top] {
                        path.grid d=(format!("M{LEFT} {}H{right}", y(amount))) {}
                        text.end x=(LEFT - 6.0) y=(y(amount) + 4.0) { (self.amount(amount)) }
                    }
                    @for (n, bar) in self.bars.iter().enumerate() {
                        @let class = if bar.budget.is_some_and(|budget| bar.used >= budget) { "spent" } else { "used" };
                        @for (part, is_pale) in [(bar.used, true), (bar.added, false)] {
                            @if part > 0 {
                                rect.(class).earlier[is_pale]
                                    x=(tenths(x(n) + pitch * 0.1)) y=(tenths(y(bar.used).min(base - 1.0)))
                                    width=(tenths(pitch * 0.8)) height=(tenths((base - y(part)).max(1.0)))
                                { title { (self.label(bar)) ": " (self.amount(bar.used)) } }
                            }
                        }
                    }
                    path.limit d=(limit) {}
                    text x=(LEFT) y="157" { (self.label(first)) }
                    text.end x=(right) y="157" { (self.label(last)) }
                }
            }
        }
    }
}
