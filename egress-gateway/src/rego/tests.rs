use super::*;

const SETTINGS: &str = "version: 1
agents:
  bot:
    allow: [docs.example, {host: old.example, exception: {reason: r, risk: low, expires: 2030-01-01}}]
    budget: {calls_per_day: 10}
    scan: {max_payload: 1KB}
    rego: bot.rego";

fn load(source: &str) -> Result<Rego, PolicyError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bot.rego"), source).unwrap();
    let file = folder.path().join("policy.yaml");
    std::fs::write(&file, SETTINGS).unwrap();
    let source = egress_system::policy_file::read_file(&file).unwrap();
    let policy = egress_system::policy_file::load(source, Default::default(), &[]).unwrap();
    Rego::of(policy.agent(None).unwrap()).map(Option::unwrap)
}

fn ask(rego: &Rego, host: &str, calls: u64, now: u64) -> Result<(), String> {
    let question = Question { host: Some(host), body: "private words", ..Question::default() };
    let answer = rego.ask(question, "s1", Usage { calls, ..Usage::default() }, now);
    answer.map_err(|objection| objection.detail.unwrap())
}

#[test]
fn both_syntaxes_see_the_allowlist_the_budget_and_the_usage_of_the_moment() {
    let body = "{
        input.host == data.allowlist[input.agent][_]
        data.usage[input.agent].calls_today < data.budgets[input.agent].max_calls
        count(input.body) <= data.budgets[input.agent].max_payload_bytes
        input.session == \"s1\"
        not input.tool
    }";
    for source in [
        format!("package egress\ndefault allow = false\nallow {body}"),
        format!("package egress\nimport future.keywords.if\ndefault allow := false\nallow if {body}"),
        format!("package egress\ndefault allow := false\nallow if {body}"),
        format!("\u{feff}package egress\nimport rego.v1\ndefault allow := false\nallow if {body}")
            .replace('\n', "\r\n"),
    ] {
        let rego = load(&source).unwrap();
        assert_eq!(ask(&rego, "docs.example", 9, 1), Ok(()), "{source}");
        assert_eq!(ask(&rego, "docs.example", 10, 1), Err("`allow` is false".into()));
        assert!(ask(&rego, "other.example", 0, 1).is_err());
        assert_eq!(ask(&rego, "old.example", 0, 1), Ok(()));
        assert!(ask(&rego, "old.example", 0, 4_000_000_000).is_err());
    }
}

#[test]
fn anything_but_true_is_a_refusal_that_does_not_quote_the_call() {
    for (rule, detail) in [
        ("allow if input.tool", "`allow` is undefined"),
        ("allow := input.body", "`allow` is neither true nor false"),
        ("allow if to_number(input.body) > 0", "it failed at line 2"),
        (
            "n := numbers.range(1, 2000)\nallow if { some a in n; some b in n; some c in n; a + b + c < 0 }",
            "it ran past the limit of 500 ms",
        ),
    ] {
        assert_eq!(ask(&load(&format!("package egress\n{rule}")).unwrap(), "a", 0, 1), Err(detail.into()));
    }
}

fn ask_about(rule: &str, body: &str) -> Result<(), String> {
    let rego = load(&format!("package egress\nallow if {{ {rule} }}")).unwrap();
    let answer = rego.ask(Question { body, ..Question::default() }, "s1", Usage::default(), 1);
    answer.map_err(|objection| objection.detail.unwrap())
}

#[test]
fn a_function_that_would_take_too_much_memory_is_refused_before_it_runs() {
    let (objects, letters) = (format!("[{}{{}}]", r#"{"a":0},"#.repeat(500_000)), "a".repeat(5 << 20));
    for (rule, body) in [
        ("json.unmarshal(input.body)", &*objects),
        ("json[\"is_valid\"](input.body)", &objects),
        ("json.unmarshal(input.body)", r#"[{ "\u0024serde_json::private::Number": "1e999999999"}]"#),
        ("split(input.body, \"\")", &letters),
        ("replace(input.body, \"a\", input.body)", &letters[..100_000]),
        ("regex.replace(input.body, \"a\", input.body)", &letters[..70_000]),
        ("json.marshal([input.body | some _ in numbers.range(1, 100)])", &letters),
        ("numbers.range(1, to_number(input.body))", "4000000000"),
        ("bits.lsh(1, to_number(input.body))", "4000000000"),
        ("net.cidr_expand(input.body)", "2001:db8::/32"),
        ("units.parse(input.body)", "1e999999999K"),
        ("[trim_space(input.body) | some _ in numbers.range(1, 100)]", &letters),
    ] {
        assert_eq!(
            ask_about(rule, body),
            Err("it would take more than the limit of 256 MiB".into()),
            "{rule}"
        );
    }
}

#[test]
fn memory_that_a_policy_has_let_go_of_can_be_used_again() {
    let rule = "every n in numbers.range(1, 60) { count([trim_space(input.body)]) <= n }";
    assert_eq!(ask_about(rule, &"a".repeat(5 << 20)), Ok(()));
}

#[test]
fn metered_functions_give_the_engines_own_results() {
    let rule = r#"body := json.unmarshal(input.body)
        json.unmarshal("[1]") == [1]
        json.unmarshal(input.body) == body
        concat("-", split(lower(body.text), " ")) == "a-b"
        sprintf("%v:%d", [regex.find_n("[A-Z]", body.text, -1)[1], body.n]) == "B:2"
        array.slice(numbers.range_step(0, 9, body.n), 1, 3) == [2, 4]
        strings.replace_n({"A": "c"}, body.text) == "c B"
        object.union_n([{"a": 1}, {"b": 2}]) == {"a": 1, "b": 2}
        upper(body.text, output)
        output == "A B"
        not lower(body.absent)"#;
    assert_eq!(ask_about(rule, r#"{"text": "A B", "n": 2}"#), Ok(()));
}

#[test]
fn every_function_that_has_a_cost_is_one_of_the_engines() {
    let names: Vec<_> = regorus::unstable::BUILTINS.keys().copied().collect();
    Metered::for_policy(&names.join(" ")).unwrap().install(&mut Engine::new()).unwrap();
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    for (source, line, cause) in [
        ("package other\nallow := true", 1, "`package egress`"),
        ("package egress\nalow := true", 1, "named `allow`"),
        ("package egress\nallow if true\n\nb if { ) }", 4, "expect"),
        ("package egress\nallow { true }\n\nb { ) }", 4, "expect"),
        ("package egress\n\nallow if unbound > 1", 3, "unbound"),
        ("package egress\nf(x) := x\nallow if {\n f(1)\n http.send({})\n}", 5, "`http.send`"),
        ("package egress\nallow if rand.intn(\"a\", 2) == 1", 2, "`rand.intn`"),
    ] {
        let error = load(source).err().unwrap_or_else(|| panic!("{source}"));
        assert!(
            error.line == line && error.cause.contains(cause) && !error.cause.contains('\n'),
            "{source}: {error}"
        );
    }
}
