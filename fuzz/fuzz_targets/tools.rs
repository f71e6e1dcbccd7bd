//! What is accepted as JSON reads the same to another parser, and a rewritten schema has no URL parameter left.
#![no_main]

use egress_content::sanitize::{Options, sanitize_fields};
use egress_content::tools::{Address, ExactJson, JsonLimits, Schema, find_urls, read_catalogue, read_json};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Address::parse(text);
    let Ok(mut value) = read_json(text.as_bytes(), JsonLimits::default()) else { return };
    let json = text.trim_start_matches('\u{feff}');
    match serde_json::from_str::<Value>(json) {
        Ok(other) => assert_eq!(other, value),
        // Half of a surrogate pair or a huge number, which only a check of the syntax takes.
        Err(_) => drop(serde_json::from_str::<&serde_json::value::RawValue>(json).unwrap()),
    }
    let written = ExactJson::of(value.clone(), text.as_bytes()).to_string();
    assert_eq!(read_json(written.as_bytes(), JsonLimits::default()).unwrap(), value);

    let listed = read_catalogue(&value).unwrap_or_default().into_iter().map(|tool| tool.schema);
    for schema in listed.chain([Schema::new(value.clone())]) {
        let _ = find_urls(&value, Some(&schema), None);
        if let Ok(rewritten) = schema.rewrite(&["to"], &|_| false)
            && rewritten.requires.is_none()
        {
            let left = Schema::new(rewritten.schema).parameters().unwrap_or_default();
            assert!(!left.iter().any(|parameter| parameter.shape.is_url()), "{left:?}");
        }
    }
    let _ = sanitize_fields(&mut value, &["*.description", "body"], &Options::default());
});
