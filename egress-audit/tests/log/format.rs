//! The stored format is kept for ever, and the manual describes all of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use egress_audit::{EVENTS, Filter, PublicKey, Record, Verifier};
use egress_policy::Reason;

use crate::scene::*;

/// Written by the first release. Never regenerate it: its signing keys are gone.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const MANUAL: &str = include_str!("../../../docs/audit-format.md");

fn format_1() -> Vec<Record> {
    egress_audit::records(Path::new(FORMAT_1), &Filter::default()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_log_of_format_1_verifies_with_its_first_key_and_its_checkpoint() {
    let dir = Path::new(FORMAT_1);
    let checkpoints = vec![serde_json::from_str(include_str!("../format-1/checkpoint.json")).unwrap()];
    let verifier =
        Verifier { key: PublicKey::beside_log(dir).unwrap(), checkpoints, patience: Duration::ZERO };
    let verdict = verifier.verify(dir, &mut |_| ()).unwrap();
    assert!(verdict.is_ok(), "{verdict}");
    assert_eq!((verdict.first_seq, verdict.last_seq, verdict.checkpoints_matched), (57, 96, 1));
}

#[test]
fn the_decisions_of_format_1_are_read_and_written_as_they_were() {
    let scene = Scene::new();
    let mut log = scene.open();
    let old: Vec<_> =
        format_1().into_iter().filter(|record| record.line.contains(r#""decision":"#)).collect();
    for record in &old {
        log.append(&egress_audit::Event::Decision(record.decision.clone().unwrap()), record.time).unwrap();
    }
    let body = |record: &Record| record.line.split_once(r#""event""#).unwrap().1.to_owned();
    let new = scene.records(&Filter::default());
    assert_eq!(Vec::from_iter(new[1..].iter().map(body)), Vec::from_iter(old.iter().map(body)));
    assert_eq!(old.len(), 14);
}

#[test]
fn the_manual_lists_every_reason_event_and_field() {
    for name in Reason::ALL.iter().map(|reason| reason.code()).chain(EVENTS) {
        assert!(MANUAL.contains(&format!("\n| `{name}` |")), "docs/audit-format.md has no row for `{name}`");
    }
    let records = format_1();
    let events = BTreeSet::from_iter(records.iter().map(|record| record.event.as_str()));
    assert!(events.len() == 20 && events.is_subset(&BTreeSet::from(EVENTS)), "{events:?}");
    for record in records {
        for field in record.json().as_object().unwrap().keys() {
            assert!(
                MANUAL.contains(&format!("`{field}`")),
                "docs/audit-format.md does not mention `{field}`"
            );
        }
    }
}
