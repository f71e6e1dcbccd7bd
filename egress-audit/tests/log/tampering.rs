//! Whatever is done to a sealed log, the verdict names the first record that it touched.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use egress_audit::{Checkpoint, Problem, PublicKey, Verdict, Verifier};
use proptest::prelude::*;
use proptest::sample::Index;
use sha2::{Digest, Sha256};

use crate::scene::*;

/// A sealed log of several files with a key rotation, and its lines, so that they can be edited.
struct Sample {
    scene: Scene,
    /// The record with `seq` n is at n - 1, with its newline.
    lines: Vec<(PathBuf, Vec<u8>)>,
    checkpoint: Checkpoint,
}

impl Sample {
    fn new() -> Sample {
        let scene = Scene::new();
        let mut log = scene.open_with(small_files());
        fill(&mut log, 12, at(0));
        log.rotate_key(&root(), at(1)).unwrap();
        fill(&mut log, 16, at(2));
        let mut lines = Vec::new();
        for path in scene.files("jsonl") {
            let text = fs::read_to_string(&path).unwrap();
            lines.extend(text.split_inclusive('\n').map(|line| (path.clone(), line.into())));
        }
        assert_eq!(scene.files("jsonl").len(), 3);
        Sample { checkpoint: log.checkpoint().unwrap(), scene, lines }
    }

    fn verify(&self, checkpoints: &[Checkpoint], edit: impl FnOnce(&mut [Vec<u8>])) -> Verdict {
        let mut edited: Vec<_> = self.lines.iter().map(|(_, line)| line.clone()).collect();
        edit(&mut edited);
        for path in self.scene.files("jsonl") {
            let lines = edited.iter().zip(&self.lines).filter(|(_, (file, _))| *file == path);
            fs::write(&path, lines.flat_map(|(line, _)| line.clone()).collect::<Vec<_>>()).unwrap();
        }
        self.scene.verify_against(checkpoints)
    }

    /// The place in `lines` of the record that is named, with the last checkpoint at hand.
    fn named(&self, edit: impl FnOnce(&mut [Vec<u8>])) -> Option<usize> {
        Some(self.verify(std::slice::from_ref(&self.checkpoint), edit).fault?.seq as usize - 1)
    }
}

fn cases() -> ProptestConfig {
    ProptestConfig::with_cases(96)
}

#[test]
fn any_changed_byte_is_named_by_seq_file_and_line() {
    let sample = Sample::new();
    assert_eq!(sample.named(|_| ()), None);
    proptest!(cases(), |(record in 0..sample.lines.len(), byte: Index, flip in 1..=255u8)| {
        let fault = sample.verify(&[], |lines| *byte.get_mut(&mut lines[record]) ^= flip).fault.unwrap();
        let file = &sample.lines[record].0;
        let line = sample.lines[..=record].iter().filter(|(path, _)| path == file).count();
        prop_assert_eq!((fault.seq, &fault.file, fault.line), (record as u64 + 1, file, line as u64));
    });
}

#[test]
fn any_dropped_repeated_or_shortened_record_is_named() {
    let sample = Sample::new();
    for record in 0..sample.lines.len() {
        assert_eq!(sample.named(|lines| lines[record].clear()), Some(record));
        assert_eq!(sample.named(|lines| lines[record] = lines[record].repeat(2)), Some(record + 1));
        assert_eq!(sample.named(|lines| drop(lines[record].drain(150..160))), Some(record));
    }
}

#[test]
fn any_reordering_is_named() {
    let sample = Sample::new();
    proptest!(cases(), |(one in 0..sample.lines.len() - 1, other: Index)| {
        let other = one + 1 + other.index(sample.lines.len() - one - 1);
        prop_assert_eq!(sample.named(|lines| lines.swap(one, other)), Some(one));
    });
}

#[test]
fn any_truncation_is_named_with_a_checkpoint() {
    let sample = Sample::new();
    proptest!(cases(), |(record in 0..sample.lines.len(), kept in prop_oneof![Just(0), 0..200usize])| {
        let named = sample.named(|lines| {
            lines[record].truncate(kept);
            lines[record + 1..].iter_mut().for_each(Vec::clear);
        });
        prop_assert_eq!(named, Some(record));
    });
}

#[test]
fn a_missing_file_is_named_wherever_it_was() {
    for (gone, problem) in [Problem::Removed, Problem::OutOfPlace, Problem::Truncated].into_iter().enumerate()
    {
        let sample = Sample::new();
        let path = &sample.scene.files("jsonl")[gone];
        fs::remove_file(path).unwrap();
        let fault = sample.scene.verify_against(&[sample.checkpoint]).fault.unwrap();
        let first = sample.lines.iter().position(|(file, _)| file == path).unwrap();
        assert_eq!((fault.seq, fault.problem), (first as u64 + 1, problem));
    }
}

#[test]
fn rehashing_the_chain_without_the_key_fails_at_the_next_seal() {
    let verdict = Sample::new().verify(&[], |lines| {
        lines[2] = String::from_utf8_lossy(&lines[2]).replace("h1.example", "hx.example").into();
        for next in 3..lines.len() {
            let hash = hex::encode(Sha256::digest(lines[next - 1].trim_ascii_end()));
            let prev = String::from_utf8_lossy(&lines[next]).find("prev").unwrap() + 7;
            lines[next].splice(prev..prev + 64, hash.bytes());
        }
    });
    assert_eq!(verdict.last_seq, 1);
    assert_eq!(verdict.fault.map(|fault| (fault.seq, fault.problem)), Some((14, Problem::BadSignature)));
}

#[test]
fn the_last_signature_has_one_spelling() {
    let verdict = Sample::new().verify(&[], |lines| {
        let last = lines.last_mut().unwrap();
        let signature = last.len() - 131;
        last[signature..].make_ascii_uppercase();
    });
    assert_eq!(verdict.fault.unwrap().problem, Problem::BadSignature);
}

#[test]
fn a_log_rewritten_with_the_real_key_fails_only_against_a_checkpoint() {
    let scene = Scene::new();
    fill(&mut scene.open(), 3, at(0));
    let checkpoint = egress_audit::checkpoint(scene.dir()).unwrap().unwrap();
    let path = &scene.files("jsonl")[0];
    let text = fs::read_to_string(path).unwrap();
    fs::write(path, text.split_inclusive('\n').next().unwrap()).unwrap();
    fs::remove_file(scene.dir().join("keys/last-seal.json")).unwrap();
    fill(&mut scene.open(), 3, at(1));
    scene.assert_whole();
    assert_eq!(scene.verify_against(&[checkpoint]).fault.unwrap().problem, Problem::Rewritten);
}

#[test]
fn another_key_verifies_nothing() {
    let (sample, other) = (Sample::new(), Sample::new());
    let key = PublicKey::beside_log(other.scene.dir()).unwrap();
    let verifier = Verifier { key, checkpoints: Vec::new(), patience: Duration::ZERO };
    let verdict = verifier.verify(sample.scene.dir(), &mut |_| ()).unwrap();
    assert_eq!((verdict.records, verdict.fault.unwrap().problem), (0, Problem::WrongKey));
}
