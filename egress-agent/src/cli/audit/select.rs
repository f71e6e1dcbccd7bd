//! The flags that choose records, and times as people type them.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use clap::builder::PossibleValuesParser;
use egress_audit::{Filter, HostPattern};
use egress_policy::{Outcome, Reason, parse_duration};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use nix::unistd::User;

#[derive(clap::Args)]
pub(super) struct Select {
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this name, pattern (*.acme.example) or address, with a :port or without
    #[arg(long)]
    host: Option<HostPattern>,
    /// Only this sandbox
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this verdict
    #[arg(long, ignore_case = true)]
    decision: Option<Verdict>,
    /// Only calls to this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only sandboxes that ran as this user, and changes that this user made; a name or a uid
    #[arg(long, value_parser = uid)]
    user: Option<u32>,
    /// Only these reasons, such as secret or name_not_allowed
    #[arg(long, value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(Reason::ALL.iter().map(|reason| reason.code())))]
    reason: Vec<String>,
    /// From this time on: 2027-03-01T09:30:00Z, 2027-03-01, 2027-03, today, or an age such as 2h (all UTC)
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time; a day or a month is included whole
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Read every record, whatever the index says
    #[arg(long)]
    no_index: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verdict {
    Allow,
    Deny,
    #[value(name = "would_deny", alias = "would-deny")]
    WouldDeny,
}

impl Select {
    pub(super) fn filter(self, events: Vec<String>) -> anyhow::Result<Filter> {
        let now = Timestamp::now();
        let read = |text: Option<String>| text.map(|text| period(&text, now)).transpose();
        let since = read(self.since)?.map(|(start, _)| start);
        let until = read(self.until)?.map(|(_, end)| end);
        if let Some((since, until)) = since.zip(until) {
            ensure!(since < until, "--since ({since:.0}) is not before --until ({until:.0})");
        }
        let decision = self.decision.map(|verdict| match verdict {
            Verdict::Allow => Outcome::Allow,
            Verdict::Deny => Outcome::Deny,
            Verdict::WouldDeny => Outcome::WouldDeny,
        });
        let since = since.map(SystemTime::try_from).transpose()?;
        let until = until.map(SystemTime::try_from).transpose()?;
        let Select { agent, host, session, tool, user, reason, no_index, .. } = self;
        let reasons = reason.iter().map(|reason| reason.to_ascii_lowercase()).collect();
        Ok(Filter {
            agent,
            session,
            host,
            decision,
            tool,
            user,
            reasons,
            events,
            since,
            earlier_flows: true,
            until,
            no_index,
        })
    }
}

/// Like [`period`], but a moment that is given to the second lasts that second, as tables show no more of it.
pub(super) fn span(text: &str) -> anyhow::Result<(Timestamp, Timestamp)> {
    let (start, end) = period(text, Timestamp::now())?;
    let least = if start.subsec_nanosecond() == 0 {
        SignedDuration::from_secs(1)
    } else {
        SignedDuration::from_micros(1)
    };
    Ok((start, end.max(start.checked_add(least)?)))
}

fn uid(user: &str) -> anyhow::Result<u32> {
    if let Ok(uid) = user.parse() {
        return Ok(uid);
    }
    let account = User::from_name(user)?
        .context("this machine has no such user, and records hold uids; give the uid")?;
    Ok(account.uid.as_raw())
}

/// The first moment of what `text` names and the first after it, which for a moment are the same.
fn period(text: &str, now: Timestamp) -> anyhow::Result<(Timestamp, Timestamp)> {
    let word = text.trim().to_ascii_lowercase();
    let utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let days = |first: Date, last: Date| utc(first.into()).zip(utc(last.tomorrow().ok()?.into()));
    let today = TimeZone::UTC.to_datetime(now).date();
    let day = || match word.as_str() {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        date => date.parse().ok().filter(|_| date.len() <= 10),
    };
    let month = || format!("{word}-01").parse::<Date>().ok().filter(|_| word.len() == 7);
    let age = || {
        let seconds = parse_duration(word.trim_end_matches("ago").trim_end()).ok()?;
        now.checked_sub(SignedDuration::from_secs(seconds.try_into().ok()?)).ok()
    };
    let moment = || match word.as_str() {
        "now" => Some(now),
        time => time.parse().ok().or_else(|| utc(time.parse().ok()?)).or_else(age),
    };
    (day().and_then(|day| days(day, day)))
        .or_else(|| month().and_then(|first| days(first, first.last_of_month())))
        .or_else(|| moment().map(|moment| (moment, moment)))
        .with_context(|| {
            format!("{text:?} is not a time; write it like 2027-03-01T09:30:00Z, 2027-03-01, 2027-03 or 2h")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        let (start, end) = period(text, "2027-03-10T12:00:00Z".parse().unwrap()).ok()?;
        Some(if start == end { format!("{start:.0}") } else { format!("{start:.0} {end:.0}") })
    }

    #[test]
    fn days_and_months_are_whole_and_moments_are_exact() {
        for (text, meant) in [
            ("2027-02", "2027-02-01T00:00:00Z 2027-03-01T00:00:00Z"),
            ("2027-12-31", "2027-12-31T00:00:00Z 2028-01-01T00:00:00Z"),
            ("Yesterday", "2027-03-09T00:00:00Z 2027-03-10T00:00:00Z"),
            ("2027-03-01T09:30:00+02:00", "2027-03-01T07:30:00Z"),
            ("2027-03-01T09:30:00Z", "2027-03-01T09:30:00Z"),
            ("2027-03-01 09:30", "2027-03-01T09:30:00Z"),
            ("2h", "2027-03-10T10:00:00Z"),
            ("3 days ago", "2027-03-07T12:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(meant), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused() {
        for text in ["", "March", "01/02/2027", "2027-02-30", "2027-13", "2027", "99999999999999w"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
