//! Filters, joins, following, and an index that may speed an answer up but never change it.

use std::fs;

use egress_audit::{Error, Event, Filter, Follow, Options, Row, Totals, query, records, reindex, retained};
use egress_policy::{Decision, Outcome};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::scene::*;

fn rows(scene: &Scene, filter: &Filter) -> Vec<Row> {
    query(scene.dir(), filter).unwrap().map(Result::unwrap).collect()
}

fn host(pattern: &str) -> Filter {
    Filter { host: Some(pattern.parse().unwrap()), ..Filter::default() }
}

#[test]
fn totals_join_closes_that_come_after_the_range_and_in_later_files() {
    let scene = Scene::new();
    let mut log = scene.open_with(small_files());
    let with_bytes = |base: Decision| Event::Decision(Decision { bytes: Some(7), ..base });
    let long = log.append(&with_bytes(decision("a", "crm.example")), at(10)).unwrap();
    let lost = log.append(&allow("a", "CRM.example."), at(11)).unwrap();
    log.append(&allow("a", "crm.example"), at(12)).unwrap();
    let denied = Decision { decision: Outcome::Deny, count: Some(30), ..decision("a", "crm.example") };
    log.append(&with_bytes(denied), at(13)).unwrap();
    let late = log.append(&allow("a", "crm.example"), at(14)).unwrap();
    fill(&mut log, 40, at(20));
    for (flow, bytes) in [(long, Some(100)), (lost, None), (late, Some(5000)), (long, None)] {
        log.append(&close("a", flow, bytes), at(DAY)).unwrap();
    }
    drop(log);

    let mut totals = Totals::default();
    let filter = Filter { since: Some(at(10)), until: Some(at(14)), ..host("crm.example") };
    rows(&scene, &filter).iter().for_each(|row| totals.add(row));
    assert_eq!((totals.records, totals.allow, totals.deny), (4, 3, 30));
    assert_eq!((totals.bytes_sent, totals.bytes_received, totals.uncounted_flows), (107, 1000, 2));
    let range = retained(scene.dir()).unwrap().unwrap();
    assert_eq!((range.first_seq, range.first_time, range.last_time), (1, at(0), at(DAY)));
}

#[test]
fn fields_events_and_reasons_of_a_later_release_are_read() {
    let scene = Scene::new();
    scene.open().append(&deny("a", "x.example"), at(0)).unwrap();
    let path = &scene.files("jsonl")[0];
    let line = fs::read_to_string(path).unwrap().lines().last().unwrap().to_owned();
    let new_reason = line.replace(r#""name_not_allowed""#, r#""moon_phase","moon":{"full":true}"#);
    fs::write(path, format!("{new_reason}\nrubbish\n{}\n", line.replace("connect", "teleport"))).unwrap();

    let read: Vec<_> = records(scene.dir(), &Filter::default()).unwrap().collect();
    let [Ok(first), Err(Error::Unreadable { .. }), Ok(last)] = &read[..] else { panic!("{read:?}") };
    assert_eq!(first.decision, Some(Decision { decision: Outcome::Deny, ..decision("a", "x.example") }));
    assert_eq!(first.json()["reason"], "moon_phase");
    assert_eq!((last.event.as_str(), &last.decision), ("teleport", &None));
}

#[test]
fn following_misses_nothing_across_rotations() {
    let scene = Scene::new();
    let mut log = scene.open_with(small_files());
    fill(&mut log, 30, at(0));
    let connects = Filter { events: vec!["connect".into()], ..Filter::default() };
    let follow = |count| Follow::last(scene.dir(), count, &connects).unwrap();
    let mut followers = [(follow(0), 30), (follow(20), 10), (follow(99), 0)];
    assert_eq!(followers[0].0.poll().unwrap(), None);
    fill(&mut log, 50, at(1));
    let all: Vec<_> = rows(&scene, &Filter::default()).into_iter().map(|row| row.record).collect();
    for (mut follower, from) in followers {
        assert_eq!(std::iter::from_fn(|| follower.poll().unwrap()).collect::<Vec<_>>(), all[from..]);
    }
}

/// Makes the block of an index claim another host for its second line, with a checksum to match.
#[test]
fn a_forged_index_is_found_out_and_can_be_rebuilt() {
    let scene = Scene::new();
    fill(&mut scene.open(), 3, at(0));
    let path = &scene.files("idx")[0];
    let honest = fs::read(path).unwrap();
    let mut forged = honest[..honest.len() - 4].to_vec();
    forged[88 + 16 + 12] ^= 1;
    forged.extend(crc32fast::hash(&forged).to_le_bytes());
    fs::write(path, forged).unwrap();

    assert_eq!(rows(&scene, &host("h0.example")).len(), 0, "the index is in use");
    assert_eq!(rows(&scene, &Filter { no_index: true, ..host("h0.example") }).len(), 1);
    assert_eq!(scene.verify().false_index.as_ref(), Some(path));
    assert_eq!(reindex(scene.dir(), &mut |_| ()).unwrap(), 5);
    assert_eq!(fs::read(path).unwrap(), honest);
    scene.assert_whole();
}

#[test]
fn the_index_of_another_log_is_ignored() {
    let (scene, other) = (Scene::new(), Scene::new());
    scene.open().append(&allow("a", "one.example"), at(0)).unwrap();
    other.open().append(&allow("a", "two.example"), at(0)).unwrap();
    fs::copy(&other.files("idx")[0], &scene.files("idx")[0]).unwrap();
    assert_eq!(rows(&scene, &host("one.example")).len(), 1);
}

const HOSTS: &[&str] = &["a.example", "x.a.example", "Y.X.A.example.", "b.example", "192.0.2.1"];
const PATTERNS: &[&str] = &["a.example", "*.a.example", "*.example", "*a.example", "y.*", "192.0.2.1:443"];

fn filters() -> impl Strategy<Value = Filter> {
    use proptest::option::weighted;
    let parts = (
        weighted(0.4, select(&["p", "q"][..])),
        weighted(0.2, select(&["p-1", "q-1"][..])),
        weighted(0.6, select(PATTERNS)),
        weighted(0.3, select(&[Outcome::Allow, Outcome::Deny][..])),
        weighted(0.3, select(&["connect", "close", "seal", "repair"][..])),
        weighted(0.3, 0..20u64),
        weighted(0.3, 0..20u64),
    );
    parts.prop_map(|(agent, session, host, decision, event, since, until)| Filter {
        agent: agent.map(Into::into),
        session: session.map(Into::into),
        host: host.map(|host| host.parse().unwrap()),
        decision,
        events: event.into_iter().map(Into::into).collect(),
        since: since.map(at),
        until: until.map(at),
        earlier_flows: until.is_none(),
        ..Filter::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn a_damaged_index_gives_the_same_answers_as_none(
        steps in prop::collection::vec((0..12, select(&["p", "q"][..]), select(HOSTS), 0..20u64), 40..120),
        damage in prop::collection::vec(any::<(Index, Index, bool)>(), 0..3),
        filters in prop::collection::vec(filters(), 12),
    ) {
        let scene = Scene::new();
        let options = Options { rotate_bytes: 12_000, ..Options::default() };
        let mut log = scene.open_with(options);
        let mut open = Vec::new();
        for (step, agent, host, second) in steps {
            let by_ip = Event::Decision(Decision { ip: "192.0.2.1".parse().ok(), ..decision(agent, host) });
            match step {
                0 => {
                    drop(log);
                    log = scene.open_with(options);
                }
                1..=2 => drop(log.append(&deny(agent, host), at(second)).unwrap()),
                3..=6 if !open.is_empty() => {
                    let flow = open.remove(second as usize % open.len());
                    log.append(&close(agent, flow, Some(flow)), at(second)).unwrap();
                }
                7 => open.push(log.append(&by_ip, at(second)).unwrap()),
                _ => open.push(log.append(&allow(agent, host), at(second)).unwrap()),
            }
        }
        for (file, place, cut) in damage {
            let indexes = scene.files("idx");
            let Some(path) = indexes.get(file.index(indexes.len().max(1))) else { continue };
            let mut bytes = fs::read(path).unwrap();
            let place = place.index(bytes.len());
            if cut { bytes.truncate(place + 1) } else { bytes[place] ^= 0x10 }
            fs::write(path, bytes).unwrap();
        }
        for filter in filters {
            let scan = Filter { no_index: true, ..filter.clone() };
            prop_assert_eq!(scene.records(&filter), scene.records(&scan));
            prop_assert_eq!(rows(&scene, &filter), rows(&scene, &scan));
        }
    }
}
