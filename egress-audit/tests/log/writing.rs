//! Crashes, a full disk, rotation, retention and new keys: the log stays whole and says what happened.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use egress_audit::{Error, Event, Filter, Log, Options, Problem, PublicKey, Verifier};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use proptest::prelude::*;

use crate::scene::*;

const CHILD_DIR: &str = "EGRESS_AUDIT_TEST_DIR";

/// Runs one test of this binary again, as a process of its own that works in the scene's folder.
fn child(test: &str, scene: &Scene) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(CHILD_DIR, scene.dir()).stdout(Stdio::piped());
    command
}

#[test]
fn a_second_writer_is_refused_until_the_first_is_gone() {
    let scene = Scene::new();
    let first = scene.open();
    assert!(matches!(Log::open(scene.dir(), Options::default(), at(0)), Err(Error::Locked(_))));
    drop(first);
    fill(&mut scene.open(), 1, at(0));
    scene.assert_whole();
}

#[test]
fn others_can_read_neither_the_log_nor_the_signing_key() {
    let scene = Scene::new();
    drop(scene.open());
    let mode = |path| fs::metadata(scene.dir().join(path)).unwrap().permissions().mode();
    assert_eq!([mode("audit") & 0o027, mode("keys") & 0o077, mode("keys/audit.key") & 0o077], [0; 3]);
}

#[test]
fn a_clean_restart_and_an_idle_seal_write_nothing() {
    let scene = Scene::new();
    fill(&mut scene.open(), 2, at(0));
    let mut log = scene.open();
    assert!(log.seal(at(1)).unwrap().is_none());
    assert_eq!(log.checkpoint(), egress_audit::checkpoint(scene.dir()).unwrap());
    assert_eq!((log.checkpoint().unwrap().seq, scene.verify().records), (4, 4));
}

#[test]
fn a_torn_line_and_unsealed_records_are_mended_on_the_record() {
    for torn in [1, 30, 5000] {
        let scene = Scene::new();
        scene.open().append(&allow("a", "x.example"), at(0)).unwrap();
        File::options()
            .append(true)
            .open(&scene.files("jsonl")[0])
            .unwrap()
            .write_all(&vec![0; torn])
            .unwrap();
        assert_eq!(scene.verify().fault.map(|fault| (fault.seq, fault.problem)), Some((3, Problem::Torn)));
        drop(scene.open());
        scene.assert_whole();
        let repair = &scene.events("repair")[0];
        assert_eq!((&repair["torn_bytes"], &repair["unsealed"]), (&torn.into(), &1.into()));
    }
}

#[test]
fn a_new_file_that_lost_its_first_line_is_taken_back() {
    let scene = Scene::new();
    fill(&mut scene.open(), 1, at(0));
    fs::write(scene.dir().join("audit/00000000000000000004.jsonl"), "{\"v\"").unwrap();
    drop(scene.open());
    scene.assert_whole();
    assert_eq!(scene.events("repair")[0]["torn_bytes"], 4);
}

#[test]
fn a_restart_keeps_a_bad_line_as_evidence() {
    let scene = Scene::new();
    fill(&mut scene.open(), 1, at(0));
    File::options().append(true).open(&scene.files("jsonl")[0]).unwrap().write_all(b"rubbish\n").unwrap();
    assert_eq!(scene.open().append(&allow("a", "x.example"), at(0)).unwrap(), 7);
    assert_eq!(scene.verify().fault.map(|fault| (fault.seq, fault.problem)), Some((4, Problem::Unreadable)));
}

#[test]
fn every_record_that_was_acknowledged_survives_a_kill() {
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        let mut log = Log::open(dir.as_ref(), small_files(), at(0)).unwrap();
        for n in 1..100_000 {
            println!("\nseq {}", log.append(&allow("a", "x.example"), at(0)).unwrap());
            if n % 7 == 0 {
                log.rotate_key(&root(), at(0)).unwrap();
            }
        }
        return;
    }
    let scene = Scene::new();
    let mut acknowledged = Vec::<u64>::new();
    for round in 0..12 {
        let mut writer =
            child("writing::every_record_that_was_acknowledged_survives_a_kill", &scene).spawn().unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut seqs = lines.filter_map(|line| line.unwrap().strip_prefix("seq ")?.parse::<u64>().ok());
        acknowledged.extend(seqs.by_ref().take(1 + round));
        std::thread::sleep(Duration::from_micros(300 * round as u64));
        writer.kill().unwrap();
        writer.wait().unwrap();
        acknowledged.extend(seqs);
    }
    drop(scene.open());
    scene.assert_whole();
    let stored: Vec<_> =
        scene.events("connect").iter().map(|record| record["seq"].as_u64().unwrap()).collect();
    assert!(acknowledged.len() >= 78 && acknowledged.iter().all(|seq| stored.contains(seq)));
}

/// A limit on file size gives the short write and then the error that a full disk gives.
#[test]
fn a_full_disk_refuses_records_and_the_log_goes_on_afterwards() {
    let Some(dir) = std::env::var_os(CHILD_DIR) else {
        let scene = Scene::new();
        let ran =
            child("writing::a_full_disk_refuses_records_and_the_log_goes_on_afterwards", &scene).output();
        assert!(ran.as_ref().unwrap().status.success(), "{ran:?}");
        scene.assert_whole();
        assert_eq!((scene.events("connect").len(), scene.events("repair").len()), (2, 1));
        return;
    };
    SigSet::from(Signal::SIGXFSZ).thread_block().unwrap();
    let (soft, hard) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    let open = || Log::open(dir.as_ref(), Options::default(), at(0)).unwrap();
    let size = || fs::metadata(format!("{}/audit/00000000000000000001.jsonl", dir.display())).unwrap().len();
    let event = allow("a", "x.example");

    let mut log = open();
    log.append(&event, at(0)).unwrap();
    let before = size();
    setrlimit(Resource::RLIMIT_FSIZE, before + 50, hard).unwrap();
    assert!(log.append(&event, at(0)).is_err() && log.seal(at(0)).is_err());
    assert_eq!(size(), before);
    drop(log);
    let mut log = open();
    assert!(log.append(&event, at(0)).is_err());
    setrlimit(Resource::RLIMIT_FSIZE, soft, hard).unwrap();
    fill(&mut log, 1, at(0));
}

#[test]
fn the_first_key_verifies_after_key_rotation_and_retention_by_size() {
    let scene = Scene::new();
    let options = Options { keep_bytes: Some(20_000), ..Options::default() };
    drop(scene.open_with(options));
    let first_key = PublicKey::beside_log(scene.dir()).unwrap();
    for _ in 0..3 {
        let mut log = scene.open_with(options);
        let id = log.rotate_key(&root(), at(0)).unwrap();
        fill(&mut log, 80, at(0));
        assert_eq!(log.checkpoint().unwrap().key, id);
    }
    assert!(scene.events("key").is_empty(), "retention has removed every `key` record");
    assert_eq!(PublicKey::beside_log(scene.dir()).unwrap(), first_key);
    scene.assert_whole();
    let kept: u64 = scene.files("jsonl").iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    assert!((10_000..22_000).contains(&kept), "{kept}");
    assert_eq!(scene.files("idx").len(), scene.files("jsonl").len());

    let first_seq = scene.verify().first_seq;
    fs::remove_file(&scene.files("jsonl")[0]).unwrap();
    assert_eq!(
        scene.verify().fault.map(|fault| (fault.seq, fault.problem)),
        Some((first_seq, Problem::Removed))
    );
}

#[test]
fn a_quiet_log_ages_out() {
    let scene = Scene::new();
    let mut log = scene.open_with(Options { keep_days: Some(30), ..Options::default() });
    fill(&mut log, 3, at(0));
    let old = log.checkpoint().unwrap();
    fill(&mut log, 2, at(10 * DAY));
    for (day, left) in [(29, 5), (31, 2), (41, 0)] {
        log.maintain(at(day * DAY)).unwrap();
        assert_eq!(scene.events("connect").len(), left);
        scene.assert_whole();
    }
    assert_eq!(scene.verify_against(&[old]).checkpoints_expired, 1);
}

#[test]
fn a_crash_on_either_side_of_the_key_record_leaves_a_key_that_works() {
    for record_written in [false, true] {
        let scene = Scene::new();
        fill(&mut scene.open(), 1, at(0));
        let (key, path) = (scene.dir().join("keys/audit.key"), &scene.files("jsonl")[0]);
        let last_seal = scene.dir().join("keys/last-seal.json");
        let (old_key, old_seal) = (fs::read(&key).unwrap(), fs::read(&last_seal).unwrap());
        scene.open().rotate_key(&root(), at(0)).unwrap();
        fs::rename(&key, key.with_extension("key.next")).unwrap();
        fs::write(&key, old_key).unwrap();
        fs::write(&last_seal, old_seal).unwrap();
        let text = fs::read_to_string(path).unwrap();
        fs::write(path, text.split_inclusive('\n').take(3 + usize::from(record_written)).collect::<String>())
            .unwrap();
        fill(&mut scene.open(), 1, at(0));
        scene.assert_whole();
        assert_eq!(scene.events("key").len(), usize::from(record_written));
    }
}

#[test]
fn a_lost_signing_key_is_not_quietly_replaced() {
    let scene = Scene::new();
    fill(&mut scene.open(), 1, at(0));
    fs::remove_dir_all(scene.dir().join("keys")).unwrap();
    let mut log = scene.open();
    assert_eq!(log.take_damage()[0].file, scene.dir().join("keys/audit.key"));
    fill(&mut log, 1, at(0));
    assert_eq!(scene.verify().fault.map(|fault| fault.problem), Some(Problem::KeyLost));
}

#[test]
fn verifying_waits_for_a_running_writer_to_seal() {
    let scene = Scene::new();
    let mut log = scene.open();
    log.append(&allow("a", "x.example"), at(0)).unwrap();
    assert_eq!(scene.verify().fault.map(|fault| (fault.seq, fault.problem)), Some((2, Problem::Unsealed)));
    let key = PublicKey::beside_log(scene.dir()).unwrap();
    let verifier = Verifier { key, checkpoints: Vec::new(), patience: Duration::from_secs(60) };
    let verdict = std::thread::scope(|scope| {
        let verdict = scope.spawn(|| verifier.verify(scene.dir(), &mut |_| ()).unwrap());
        std::thread::sleep(Duration::from_millis(200));
        fill(&mut log, 0, at(1));
        verdict.join().unwrap()
    });
    assert!(verdict.is_ok() && verdict.records == 3, "{verdict}");
}

#[test]
fn a_huge_policy_change_is_cut_and_counted() {
    let scene = Scene::new();
    let (policy, file, changes) = ("p".into(), "f".into(), vec!["x".repeat(3000); 1000]);
    let mut log = scene.open();
    log.append(&Event::Policy { policy, previous: None, file, changes, by: root(), why: None }, at(0))
        .unwrap();
    fill(&mut log, 0, at(0));
    let record = &scene.events("policy")[0];
    assert_eq!(record["changes"][255], "x".repeat(2048) + "…");
    assert_eq!(record["changes_omitted"], 744);
    scene.assert_whole();
}

#[test]
fn any_text_gives_one_line_of_printable_ascii() {
    let scene = Scene::new();
    let log = std::cell::RefCell::new(scene.open());
    let texts = (any::<Vec<char>>(), 1..40usize).prop_map(|(chars, n)| String::from_iter(chars).repeat(n));
    proptest!(ProptestConfig::with_cases(64), |(text in texts)| {
        let seq = log.borrow_mut().append(&allow("a", &text), at(0)).unwrap();
        let record = scene.records(&Filter::default()).pop().unwrap();
        prop_assert_eq!(record.seq, seq);
        prop_assert!(record.line.len() < 2400 && record.line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        let stored = record.decision.unwrap().host.unwrap();
        let cut = stored.strip_suffix('…').is_some_and(|start| text.starts_with(start) && record.line.len() > 2048);
        prop_assert!(stored == text || cut);
    });
}
