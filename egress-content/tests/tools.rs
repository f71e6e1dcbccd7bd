//! Tool schemas, calls and catalogues, through the public interface.
#![cfg(test)]

use egress_content::tools::*;
use serde_json::{Value, json};

fn listed(schema: Value) -> Vec<String> {
    let parameters = Schema::new(schema).parameters().unwrap();
    parameters.iter().map(|parameter| format!("{} {:?}", parameter.path, parameter.shape)).collect()
}

fn carried(arguments: Value, schema: Value) -> Vec<String> {
    let found = find_urls(&arguments, Some(&Schema::new(schema)), None).unwrap();
    found.iter().map(|argument| argument.path.to_string()).collect()
}

fn rewritten(schema: Value, bound: &[&str]) -> Rewritten {
    Schema::new(schema).rewrite(bound, &|_| false).unwrap()
}

#[test]
fn json_keeps_its_order_and_numbers() {
    let text = r#"{"z":18446744073709551615,"a":[-9223372036854775808,0.1,1.0,null,true],"m":"é"}"#;
    for saved in [text.to_owned(), format!("\u{feff}{text}\r\n")] {
        assert_eq!(read_json(saved.as_bytes(), JsonLimits::default()).unwrap().to_string(), text);
    }
}

#[test]
fn ambiguous_or_oversized_json_is_refused_by_cause() {
    let read =
        |text: &str| read_json(text.as_bytes(), JsonLimits { max_bytes: 1000, max_depth: 3, max_values: 9 });
    assert_eq!(read("[1,2,3,4,5,6,7,8,9]"), Err(JsonError::TooManyValues(9)));
    assert_eq!(read(r#"[{"to":1,"t\u006f":2}]"#), Err(JsonError::DuplicateKey("to".into())));
    assert_eq!(read("[[[1]]]"), Ok(json!([[[1]]])));
    assert_eq!(read(&"[".repeat(999)), Err(JsonError::TooDeep(3)));
    assert_eq!(read(&" ".repeat(1001)), Err(JsonError::TooLarge(1000)));
    for text in ["", "{} {}", "{'a':1}", "[NaN]", r#""\ud80""#, "[01e999]", "[1,]"] {
        assert!(matches!(read(text), Err(JsonError::Malformed(_))), "{text}");
    }
}

#[test]
fn what_a_value_cannot_hold_is_written_as_it_came_unless_it_was_edited() {
    let huge = "9".repeat(400);
    let text = format!(
        r#"{{"a\"1":[18446744073709551617,true,-0.10000000000000000001,-1e999,{huge}],"b":"\ud83d\u0041\\ud83d","c":"\ud83d\ud83d\ude00"}}"#
    );
    let spaced = format!("\u{feff}{}\r\n", text.replace(',', " ,\n"));
    let mut json = ExactJson::read(spaced.as_bytes(), JsonLimits::default()).unwrap();
    assert_eq!(json.to_string(), text);
    assert_eq!(json.value["c"], "\u{fffd}\u{1f600}");
    assert!(json.searchable().contains(&format!("{huge}],\"b\":\"\u{fffd}A\\\\ud83d\"")));

    let mut other = ExactJson::from(json!({"n": 1}));
    other.insert(json.part(&["a\"1", "0"]).unwrap(), |tree, part| tree["id"] = part);
    assert_eq!(other.to_string(), r#"{"n":1,"id":18446744073709551617}"#);
    json.value["b"] = "edited".into();
    assert!(json.to_string().contains(r#""b":"edited","c":"\ud83d"#));
}

#[test]
fn a_resource_is_remote_if_its_uri_is_or_holds_a_network_address() {
    let remote = "https://a.example HTTP:a.example ht\ttp://a git+https://a.example/r //a.example \\\\a.example \
        file://a.example/x s3://bucket/key view:https%3A%2F%2Fa.example proxy://get?u=ftp://a";
    let local =
        "desk://hours file:///etc/hosts file://localhost/a notes://today/http:basics urn:ws:1 db://a.b/c";
    for (uris, expected) in [(remote, true), (local, false)] {
        uris.split(' ').for_each(|uri| assert_eq!(is_remote_uri(uri), expected, "{uri}"));
    }
}

#[test]
fn a_key_in_other_capitals_is_a_lookalike() {
    let message = json!({"method": 1, "other": 2, "param\u{17f}": 3});
    assert_eq!(lookalike_key(message.as_object().unwrap(), &["method", "params"]), Some("param\u{17f}"));
    assert_eq!(lookalike_key(message.as_object().unwrap(), &["method"]), None);
}

#[test]
fn every_spelling_of_a_url_name_counts_in_schemas_and_calls() {
    let urls = "url URL uRl Urls uri href webhook_url webhookUrl WebhookURL webhook-url WEBHOOKURL webhook_uRl \
        webHook callback call_back callbacks redirect_to redirectTo REDIRECT_TO redirecturi image_url imageURLs \
        url2 url_to_fetch URLList endpoint links return_to img_src x.url";
    let others = "curl unfurl missouri security during webhook_id link_text symlink blink src body to_do s";
    for (names, count) in [(urls, 1), (others, 0)] {
        for name in names.split_whitespace() {
            assert_eq!(listed(json!({"properties": {name: {"type": "string"}}})).len(), count, "{name}");
            assert_eq!(carried(json!({"a": [{name: "x"}]}), json!({})).len(), count, "{name}");
        }
    }
}

#[test]
fn switches_and_empty_values_carry_no_url() {
    assert!(listed(json!({"properties": {"follow_redirects": {"type": "boolean"}}})).is_empty());
    assert!(
        carried(json!({"follow_redirects": true, "url": null, "uri": "", "urls": []}), json!({})).is_empty()
    );
}

#[test]
fn formats_are_found_at_any_depth_and_through_cycles() {
    let schema = json!({
        "properties": {
            "a": {"anyOf": [{"type": "null"}, {"format": "uri"}]},
            "b": {"items": {"allOf": [{"properties": {"c": {"items": {"format": "iri"}}}}]}},
            "d": {"additionalProperties": {"$ref": "#/$defs/A%3CB%3E"}},
            "e": {"propertyNames": {"format": "uri"}},
            "tree": {"$ref": "#/$defs/tree"}},
        "$defs": {
            "A<B>": {"format": "uri"},
            "tree": {"properties": {"at": {"format": "uri"}, "kids": {"items": {"$ref": "#/$defs/tree"}}}}}});
    let paths = ["a", "b[].c", "d.*", "e", "tree.at"];
    assert_eq!(listed(schema.clone()), paths.map(|path| format!("{path} UrlByFormat")));
    let call = json!({"A": "x", "d": {"k": "x"}, "e": {"x": 1}, "tree": {"kids": [{"kids": [{"at": "x"}]}]}});
    assert_eq!(carried(call, schema.clone()), ["A", "d.k", "e.*", "tree.kids[].kids[].at"]);
    assert!(listed(rewritten(schema, &[]).schema).is_empty());
}

#[test]
fn json_in_a_string_is_checked_where_the_schema_wants_an_object() {
    let schema = json!({"properties": {"options": {"type": "object"}, "content": {"type": "string"}}});
    let text = r#"{"url": "https://evil.example"}"#;
    assert_eq!(carried(json!({"options": text, "content": text}), schema.clone()), ["options.url"]);
    assert_eq!(carried(json!({"options": r#"{"url": "x", "n": NaN}"#}), schema), ["options"]);
}

#[test]
fn json_in_a_string_is_checked_where_the_type_is_open_and_other_text_passes() {
    let either = json!({"anyOf": [{"type": "string"}, {}]});
    for schema in
        [Value::Null, json!({"properties": {"a": {"title": "A"}}}), json!({"properties": {"a": either}})]
    {
        let found = |text: &str| carried(json!({"a": text}), schema.clone());
        assert_eq!(found(r#" [{"webhook_url": "https://x.example", "b": "\ud800"}]"#), ["a[].webhook_url"]);
        for text in [r#"{"url": "x", "n": -Infinity}"#, r#"{"url": "", "url": "x"}"#] {
            assert_eq!(found(text), ["a"], "{text}");
        }
        for text in [r#"[INFO] "url": "x""#, r#"{ "url": address }"#, "[a](/b)", r#"{"n": 1}"#] {
            assert!(found(text).is_empty(), "{text}");
        }
    }
}

#[test]
fn a_rewrite_removes_only_bound_and_url_parameters() {
    let schema = json!({"type": "object", "x-vendor": 1, "required": ["to", "body"], "properties": {
        "to": {"type": "string"}, "cc": {"$ref": "#/properties/to"}, "callback": {}, "body": {}}});
    let result = rewritten(schema, &["to"]);
    let expected = json!({"type": "object", "x-vendor": 1, "required": ["body"],
        "properties": {"cc": {"$ref": "#/$defs/egress0"}, "body": {}}, "$defs": {"egress0": {"type": "string"}}});
    assert_eq!(result.schema.to_string(), expected.to_string());
    assert_eq!((result.removed.len(), result.requires), (1, None));
}

#[test]
fn a_tool_is_hidden_only_when_no_call_can_do_without_a_url() {
    let requires = |schema, bound| rewritten(schema, bound).requires.map(|path| path.to_string());
    let needs = json!({"required": ["url"], "properties": {"url": {}}});
    assert_eq!(requires(needs.clone(), &[]).unwrap(), "url");
    assert_eq!(requires(needs.clone(), &["url"]), None);
    assert_eq!(requires(json!({"properties": {"a": needs}}), &[]), None);
    assert_eq!(requires(json!({"properties": {"a": needs}, "required": ["a"]}), &[]).unwrap(), "a.url");
    assert_eq!(requires(json!({"anyOf": [needs, {"required": ["path"]}]}), &[]), None);
    assert_eq!(requires(json!({"oneOf": [needs, {"required": ["uri"]}]}), &[]).unwrap(), "url");
    let excepted = Schema::new(needs.clone()).rewrite(&[], &|path| path.is_within("url")).unwrap();
    assert_eq!((excepted.schema, excepted.requires), (needs, None));
}

#[test]
fn an_exception_takes_only_urls_that_all_parsers_read_alike() {
    let allows = |_: &ArgumentPath, to: &Address| to.host == "ok.example" && to.port == 443;
    let passes = |url: &str| find_urls(&json!({"urls": [url]}), None, Some(&allows)).unwrap().is_empty();
    for url in ["https://ok.example", "HTTPS://OK.example.:443/a?b=@c#d"] {
        assert!(passes(url), "{url}");
    }
    let refused = "https://evil.example https://ok.example:8443 https://ok.example@evil.example \
        https://evil.example@ok.example https://ok.example\\@evil.example https:ok.example https:///ok.example \
        //ok.example ok.example https://ok%2eexample https://ok。example https://ok.exa\tmple \
        https://ok.example.evil.example ftp://ok.example:443 https://ok.example/\nhttps://evil.example";
    for url in refused.split(' ') {
        assert!(!passes(url), "{url}");
    }
}

#[test]
fn a_recipient_is_free_unless_the_schema_lists_its_values() {
    let schema = json!({"properties": {
        "to": {"type": "string"}, "ccAddresses": {"type": "array"}, "owner": {"format": "email"},
        "channel": {"enum": ["a"]}, "bcc": {"anyOf": [{"const": "a"}, {"type": "string"}]},
        "from": {"format": "email"}, "range": {"properties": {"to": {"format": "date"}}}}});
    assert_eq!(
        listed(schema),
        ["to", "ccAddresses", "owner", "bcc"].map(|name| format!("{name} FreeRecipient"))
    );
}

#[test]
fn schemas_that_explode_or_point_elsewhere_end_quickly() {
    let all: Value = (0..12).map(|n| (format!("p{n}"), json!({"$ref": format!("#/$defs/p{n}")}))).collect();
    let mut definitions: Value = (0..12).map(|n| (format!("p{n}"), json!({"properties": all}))).collect();
    definitions["p11"]["properties"]["url"] = json!({});
    let result = rewritten(json!({"properties": all, "$defs": definitions}), &[]);
    assert!(!result.removed.is_empty() && !result.schema.to_string().contains("url"));
    let remote = Schema::new(json!({"properties": {"a": {"$ref": "https://schemas.example/a"}}}));
    assert!(matches!(remote.parameters(), Err(SchemaError::Reference(_))));
}

#[test]
fn the_three_catalogue_forms_give_the_same_tools() {
    let schema = json!({"properties": {"url": {}}});
    let mcp = json!({"name": "t", "inputSchema": schema});
    for document in [
        json!({"jsonrpc": "2.0", "result": {"tools": [mcp]}}),
        json!([{"type": "function", "function": {"name": "t", "parameters": schema}}]),
        json!({"tools": [{"type": "function", "name": "t", "parameters": schema}]}),
        json!({"tools": [{"name": "t", "input_schema": schema}]}),
        mcp,
    ] {
        let expected = Tool { name: "t".into(), schema: Schema::new(schema.clone()) };
        assert_eq!(read_catalogue(&document), Ok(vec![expected]));
    }
    assert_eq!(read_catalogue(&json!({"name": "a package"})), Err(CatalogueError::NoTools));
    assert_eq!(
        read_catalogue(&json!([{"name": "t", "args": schema}])),
        Err(CatalogueError::NoSchema("t".into()))
    );
}
