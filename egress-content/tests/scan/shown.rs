//! Values noted in responses are refused in requests; others pass.

use egress_content::scan::{DecodeError, Entry, Options, Part, Scanner, Shown};

use crate::wrap::{self, CODINGS};
use crate::{CLASSES, with_classes};

const RESPONSE: &str = r#"{"note":"hi\nCustomer\u0040shop.example","tel":"+44 20 7946 0958","at":1790000000,
    "card":"4111 1111 1111 1111","iban":"GB82WEST12345698765432","url":"/t?id=TCK%2D123456"} last@shop.example"#;

const SHOWN: [&str; 6] = [
    "CUSTOMER@shop.example",
    "02079460958",
    "4111-1111-1111-1111",
    "gb82 west 1234 5698 7654 32",
    "tck-123456",
    "last@shop.example",
];

const NOT_SHOWN: [&str; 6] = [
    "other@shop.example",
    "last@shop.ex",
    "+44 20 7946 0959",
    "5555555555554444",
    "TCK-654321",
    "1790000000",
];

#[test]
fn exactly_the_values_shown_are_refused_in_any_spelling() {
    let agent = Agent::new(100);
    agent.reads([RESPONSE.as_bytes()], "");
    for value in SHOWN {
        assert!(agent.is_refused(value), "{value}");
        assert!(agent.is_refused(wrap::base64(value.as_bytes())), "{value}");
    }
    assert_eq!(NOT_SHOWN.iter().find(|value| agent.is_refused(value)), None);
}

#[test]
fn the_store_is_the_same_wherever_a_response_is_split() {
    let filler = "and so on, ".repeat(250);
    let encoded =
        wrap::lines(&wrap::base64(format!("{filler}inner@shop.example {filler}").as_bytes()), 76, "\n");
    let long = [RESPONSE.as_bytes(), b" ", &encoded, b" ", filler.as_bytes(), b"end@shop.example"].concat();
    let store_after = |chunks: Vec<&[u8]>, coding| {
        let agent = Agent::new(100);
        let entries = agent.reads(chunks, coding);
        let restarted = Agent::new(100);
        restarted.shown.replay(entries.as_flattened());
        assert_eq!(restarted.shown.snapshot(), agent.shown.snapshot());
        assert!(agent.is_refused(SHOWN[0]));
        agent.shown.snapshot()
    };
    let whole = store_after(vec![RESPONSE.as_bytes()], "");
    for (head, tail) in (0..RESPONSE.len()).map(|at| RESPONSE.as_bytes().split_at(at)) {
        assert_eq!(store_after(vec![head, tail], ""), whole, "at {}", head.len());
    }
    let whole = store_after(vec![&long], "");
    for size in [7, 61, 256, 1000] {
        assert_eq!(store_after(long.chunks(size).collect(), ""), whole, "by {size}");
    }
    for (coding, wrap) in CODINGS {
        assert_eq!(store_after(wrap(&long).chunks(1).collect(), coding), whole, "{coding}");
    }
}

#[test]
fn values_in_compressed_files_are_noted_however_the_files_are_nested_and_split() {
    let noise = crate::samples::noise(&mut crate::seeded(1), 1500);
    let csv = [RESPONSE.as_bytes(), b"\n"].concat();
    let attached = |file: &[u8]| wrap::json(&wrap::lines(&wrap::base64(file), 60, "\n"));
    let mut responses = vec![
        [wrap::gzip(&csv[..30]), wrap::gzip(&csv[30..])].concat(),
        [wrap::zip(&noise), wrap::zip(&wrap::zip(&csv))].concat(),
        [&b"x\x9c"[..], &wrap::gzip(&csv)].concat(),
        [&b"{\"file\": "[..], &wrap::json(&attached(&wrap::zip(&[&noise, &csv[..]].concat())))].concat(),
        [0xff, 0xfe].into_iter().chain([b' '; 3000].iter().chain(&csv).flat_map(|&byte| [byte, 0])).collect(),
    ];
    for (name, wrap) in wrap::WITH_MAGIC {
        responses.extend([wrap(&csv), [&noise[..], &wrap(&wrap::gzip(&csv))].concat()]);
        responses.extend((*name != "zlib").then(|| attached(&wrap(&csv))));
    }
    for (index, response) in responses.iter().enumerate() {
        for size in [1, 29, 700, usize::MAX] {
            let agent = Agent::new(100);
            let mut noter = agent.scanner.noter(&agent.shown, &CLASSES, None).unwrap();
            response.chunks(size).for_each(|chunk| drop(noter.feed(chunk).unwrap()));
            assert_eq!(SHOWN.iter().find(|value| !agent.is_refused(value)), None, "{index} by {size}");
            assert_eq!(NOT_SHOWN.iter().find(|value| agent.is_refused(value)), None, "{index} by {size}");
        }
    }
}

#[test]
fn a_file_that_cannot_be_opened_is_not_shown() {
    let outcome = |response: &[u8], size| {
        let agent = Agent::new(100);
        let mut noter = agent.scanner.noter(&agent.shown, &CLASSES, None).unwrap();
        response.chunks(size).try_for_each(|chunk| noter.feed(chunk).map(drop))
    };
    for (format, file) in crate::archives::unsupported_files() {
        for response in [wrap::gzip(&file), file] {
            assert_eq!(outcome(&response, 3), Err(DecodeError::Unsupported(format)));
        }
    }
    let nested = (0..9).fold(RESPONSE.into(), |bytes: Vec<u8>, _| wrap::gzip(&bytes));
    assert_eq!(outcome(&nested, 100), Err(DecodeError::TooDeep));
    let costly = [&wrap::bzip2(b"some text")[..20], &[0xff; 60]].concat();
    assert_eq!(outcome(&[b" ", &costly.repeat(100)[..]].concat(), usize::MAX), Err(DecodeError::TooLarge));
}

#[test]
fn a_value_is_refused_as_soon_as_its_last_byte_has_arrived_even_after_a_crash() {
    let (agent, restarted) = (Agent::new(100), Agent::new(100));
    let mut noter = agent.scanner.noter(&agent.shown, &CLASSES, None).unwrap();
    for byte in b"data: last@shop.example" {
        restarted.shown.replay(noter.feed(&[*byte]).unwrap().as_flattened());
    }
    drop(noter);
    assert!(agent.is_refused("last@shop.example") && restarted.is_refused("last@shop.example"));
    assert!(!agent.is_refused("last@shop.exam") && !restarted.is_refused("last@shop.exam"));
}

#[test]
fn a_class_that_runs_out_of_room_refuses_every_match() {
    let agent = Agent::new(3);
    let addresses: String = (0..50).map(|n| format!("customer{n}@shop.example ")).collect();
    let entries = agent.reads([addresses.as_bytes()], "");
    assert!(entries.len() <= 4);
    let restarted = Agent::new(3);
    restarted.shown.replay(&[entries.as_flattened(), b"torn"].concat());
    for agent in [agent, restarted] {
        assert!(agent.shown.is_full("email") && agent.is_refused("anyone@else.example"));
        assert!(!agent.shown.is_full("ticket") && !agent.is_refused("TCK-123456"));
    }
}

#[test]
fn a_value_seen_again_adds_no_entry_and_entries_depend_on_the_key() {
    let agent = Agent::new(100);
    let first = agent.reads([RESPONSE.as_bytes()], "");
    assert_eq!(agent.reads([RESPONSE.as_bytes()], ""), [[0; 8]; 0]);
    let other = Agent { shown: Shown::new([2; 16], 100), ..Agent::new(0) };
    assert!(other.reads([RESPONSE.as_bytes()], "").iter().all(|entry| !first.contains(entry)));
}

#[test]
fn only_the_classes_of_the_source_are_noted() {
    let agent = Agent::new(100);
    agent.scanner.noter(&agent.shown, &["card"], None).unwrap().feed(RESPONSE.as_bytes()).unwrap();
    assert!(agent.is_refused(SHOWN[2]) && !agent.is_refused(SHOWN[0]));
}

#[test]
fn a_response_that_cannot_be_decoded_is_an_error_from_then_on() {
    let agent = Agent::new(100);
    let noter = |coding| agent.scanner.noter(&agent.shown, &CLASSES, Some(coding));
    assert_eq!(noter("compress").err(), Some(DecodeError::UnknownCoding));
    let mut noter = noter("gzip").unwrap();
    assert_eq!(noter.feed(b"not gzip at all"), Err(DecodeError::Damaged));
    assert_eq!(noter.feed(&wrap::gzip(b"fine")), Err(DecodeError::Damaged));
}

struct Agent {
    scanner: Scanner,
    shown: Shown,
}

impl Agent {
    fn new(capacity: usize) -> Self {
        Self { scanner: with_classes(true), shown: Shown::new([1; 16], capacity) }
    }

    fn reads<'a>(&self, chunks: impl IntoIterator<Item = &'a [u8]>, coding: &str) -> Vec<Entry> {
        let mut noter = self.scanner.noter(&self.shown, &CLASSES, Some(coding)).expect("a known coding");
        let mut entries: Vec<_> =
            chunks.into_iter().flat_map(|chunk| noter.feed(chunk).expect("intact")).collect();
        entries.extend(noter.finish());
        entries
    }

    fn is_refused(&self, text: impl AsRef<[u8]>) -> bool {
        let options = Options { shown: Some(&self.shown), ..Options::default() };
        self.scanner.scan(Part::Message(text.as_ref()), &options).is_some()
    }
}
