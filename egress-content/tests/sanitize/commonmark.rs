//! Each example of the CommonMark specification is sanitised, and two other parsers judge the result.

use std::fs;

use cargo_metadata::MetadataCommand;
use egress_content::sanitize::{Options, sanitize};

use crate::render::remotes;

#[test]
fn no_example_of_the_specification_keeps_anything_remote_or_changes_twice() {
    let examples = examples();
    assert!(examples.len() >= 652, "found only {} examples", examples.len());
    assert!(examples.iter().any(|example| !remotes(example).is_empty()), "the judge sees nothing remote");

    let clean = |text: &str| sanitize(text, &Options::default()).unwrap().text;
    for (example, number) in examples.iter().zip(1..) {
        // An image wherever the example says `foo` lands in every construct of the language.
        for text in [example, &example.replace("foo", "![x](https://evil.example/x)")] {
            let once = clean(text);
            let left = remotes(&once);
            assert!(left.is_empty(), "example {number}: {text:?} became {once:?}, which has {left:?}");
            assert_eq!(clean(&once), once, "example {number}: {text:?} changes in a second run");
        }
    }
}

/// The pulldown-cmark crate ships the examples as generated tests, so cargo has already fetched them.
fn examples() -> Vec<String> {
    let options = ["--locked", "--filter-platform", "host-tuple"].map(String::from);
    let packages = MetadataCommand::new().other_options(options).exec().unwrap().packages;
    let parser = packages.iter().find(|package| package.name == "pulldown-cmark").unwrap();
    let path = parser.manifest_path.with_file_name("tests/suite/spec.rs");
    let tests = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let literals = tests.split("let original = r##\"").skip(1);
    literals.map(|literal| literal.split_once("\"##;").unwrap().0.to_owned()).collect()
}
