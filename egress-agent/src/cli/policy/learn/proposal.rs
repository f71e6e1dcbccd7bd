//! What was seen goes in, and the entries that the agent's policy lacks come out.

use egress_policy::{ByteSize, Destination, NewEntry, PolicyText, Preset, Protocol};

use super::seen::{Seen, Use};
use super::text::{scalar, tally};

const HEADROOM: u64 = 10;

pub(super) struct Proposal {
    allow: Vec<NewEntry>,
    pub(super) tools: Vec<NewEntry>,
    pub(super) budget: Vec<NewEntry>,
}

impl Proposal {
    pub(super) fn of(seen: &Seen) -> Proposal {
        let tools = seen.tools.iter().filter(|(tool, _)| !seen.known.tools().contains_key(*tool));
        let tools = tools.map(|(tool, used)| key(&scalar(tool), "{}".into(), tally(used)));
        Proposal { allow: rules(seen), tools: tools.collect(), budget: budget(seen) }
    }

    /// `None` if the text's layout has no place for an entry.
    pub(super) fn add_to(&self, text: &PolicyText, agent: &str) -> Option<PolicyText> {
        text.with_entries(&["agents", agent, "allow"], &self.allow)?
            .with_entries(&["agents", agent, "tools"], &self.tools)?
            .with_entries(&["agents", agent, "budget"], &self.budget)
    }
}

fn rules(seen: &Seen) -> Vec<NewEntry> {
    let places: Vec<_> = seen.places.iter().filter(|(place, _)| !seen.is_allowed(place)).collect();
    // A short trial never signs in or updates, so a client needs all of its preset.
    let is_needed = |preset: &&Preset| places.iter().any(|(place, _)| is_among(place, preset.allow));
    let presets: Vec<&Preset> = seen.clients.values().copied().filter(is_needed).collect();
    let mut entries: Vec<_> =
        presets.iter().map(|preset| item(format!("preset: {}", preset.name), preset.about.into())).collect();

    for (place, used) in places {
        let is_covered = |preset: &&Preset| is_among(place, preset.allow) || is_among(place, preset.deny);
        if presets.iter().any(is_covered) && used.addresses.is_empty() {
            continue;
        }
        let mut comment = tally(used);
        if let Some(client) = seen.clients.values().find(|client| is_among(place, client.optional)) {
            comment += &format!("; {} tries it at start-up, and works without it", client.name);
        }
        entries.extend(rule(seen, place, used).map(|rule| item(rule, comment)));
    }
    let listed = seen.known.unix_sockets();
    let sockets = seen.sockets.iter().filter(|(path, _)| !listed.contains(path));
    entries
        .extend(sockets.map(|(path, used)| item(scalar(&format!("unix:{}", path.display())), tally(used))));
    entries
}

fn rule(seen: &Seen, place: &Destination, used: &Use) -> Option<String> {
    let addresses = Vec::from_iter(used.addresses.iter().copied());
    let rule = match &place.host {
        Some(host) => seen.known.suggest(host, place.port, place.protocol, &addresses)?,
        None => place.to_string(),
    };
    Some(if rule.starts_with('{') { rule } else { scalar(&rule) })
}

fn is_among(place: &Destination, hosts: &[&str]) -> bool {
    (place.port, place.protocol) == (443, Protocol::Tcp)
        && place.host.as_ref().is_some_and(|host| hosts.contains(&host.as_str()))
}

/// Ten times the peak. A short trial says little about real work, so nothing in its budget refuses a call.
fn budget(seen: &Seen) -> Vec<NewEntry> {
    let peak = seen.peak();
    if peak.calls == 0 {
        return Vec::new();
    }
    let counts = [
        ("calls_per_day", peak.calls),
        // It refuses calls whatever `on_exceed` says.
        ("calls_per_minute", if seen.is_short_trial() { 0 } else { peak.calls_in_a_minute }),
        ("hosts_per_day", peak.hosts),
    ];
    let limit = |(name, count): (&str, u64)| {
        key(name, count.saturating_mul(HEADROOM).to_string(), format!("saw {count}"))
    };
    let mut entries: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 0).map(limit).collect();
    if peak.bytes > 0 {
        let bytes = rounded_up(peak.bytes.saturating_mul(HEADROOM));
        entries.push(key("bytes_per_day", bytes, format!("saw {}", ByteSize(peak.bytes))));
    }
    entries.push(if seen.is_short_trial() {
        key(
            "on_exceed",
            "alert".into(),
            "the trial was under a day; make it freeze once the limits fit".into(),
        )
    } else {
        key("on_exceed", "freeze".into(), "or block, or alert".into())
    });
    entries
}

/// A size of at most four digits that is no less than `bytes`.
fn rounded_up(bytes: u64) -> String {
    let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1_000, "KB")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| bytes >= 10 * scale).unwrap_or((1, "B"));
    format!("{}{unit}", bytes.div_ceil(scale).min(u64::MAX / scale))
}

fn item(item: String, comment: String) -> NewEntry {
    NewEntry { item, value: None, comment: Some(comment) }
}

fn key(name: &str, value: String, comment: String) -> NewEntry {
    NewEntry { item: name.into(), value: Some(value), comment: Some(comment) }
}
