//! Adding to the text of a policy, in each way that YAML can be laid out.

use super::*;
use crate::{NewEntry, PolicyText};

fn added(text: &str, key: &str, item: &str, value: Option<&str>) -> String {
    let entry = NewEntry { item: item.into(), value: value.map(Into::into), comment: Some("new".into()) };
    PolicyText::new(text).with_entries(&["agents", "a", key], &[entry]).unwrap().to_string()
}

#[test]
fn an_entry_is_added_to_any_layout_and_every_line_stays() {
    for (layout, before) in [
        ("  a:\n    allow:\n      - a.example  # é\n      # later\n    mode: enforce\n", "a.example"),
        (
            "  a:\n    allow:\n    - host: a.example\n      ports:\n      - 443\n    mode: enforce",
            "a.example",
        ),
        ("  a:\n    allow: &list  # shared\n      - a.example\n", "a.example"),
        ("  a:\n    allow: [  # é\n      a.example]\n", "a.example"),
        ("  a:\n    allow: a.example  # alone\n", "a.example"),
        ("  a:\n    allow: {host: a.example}\n", "a.example"),
        ("  a:\n    allow:  # none yet\n    mode: enforce\n", ""),
        ("  a:\n    allow: []\n", ""),
        ("  a:\n    deny:\n    - b.example\n  b:\n", ""),
        ("  a: {mode: enforce}\n", ""),
        ("  a: {}\n", ""),
        ("  a:\n", ""),
    ] {
        for newline in ["\n", "\r\n"] {
            let text = format!("\u{feff}# Bücher\nversion: 1\nagents:\n{layout}").replace('\n', newline);
            let text = added(&added(&text, "allow", "new.example", None), "tools", "send", Some("{}"));
            let policy = parse(&text).unwrap_or_else(|error| panic!("{error} in\n{text}"));
            let agent = policy.agent(Some("a")).unwrap();
            let rules: Vec<String> = agent.allow_rules().map(ToString::to_string).collect();
            assert_eq!(rules.join(" "), format!("{before} new.example").trim(), "{text}");
            assert!(agent.tools().contains_key("send"), "{text}");
            let mut comments = layout.lines().filter_map(|line| Some(line.split_once('#')?.1));
            assert!(comments.all(|comment| text.contains(comment)), "{text}");
            assert!(!text.replace(newline, "").contains('\n'), "{text:?}");
        }
    }
}

#[test]
fn a_tool_joins_a_list_of_names_and_a_key_has_a_line() {
    let text = added("version: 1\nagents:\n  a:\n    tools:\n      - get\n", "tools", "send", Some("{}"));
    assert_eq!(parse(&text).unwrap().agent(None).unwrap().tools().len(), 2);
    let line = |key| PolicyText::new(&text).line(&["agents", "a", key]);
    assert_eq!((line("tools"), line("budget")), (Some(4), None));
}
