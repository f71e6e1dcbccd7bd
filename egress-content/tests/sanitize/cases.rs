//! What happens to particular texts.

use egress_content::sanitize::*;
use serde_json::json;

use crate::permissive;

fn assert_becomes(options: &Options, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        for ending in ["\n", "\r\n"] {
            let clean = sanitize(&text.replace('\n', ending), options).unwrap();
            assert_eq!(clean.text, expected.replace('\n', ending));
        }
    }
}

fn assert_stays(options: &Options, texts: &[&str]) {
    assert_becomes(options, &texts.iter().map(|text| (*text, *text)).collect::<Vec<_>>());
}

#[test]
fn remote_things_go_and_their_words_stay() {
    assert_becomes(
        &Options::default(),
        &[
            ("A ![chart](https://e.example/a?d=1 \"t\").", "A chart."),
            ("[the *docs* `x]`](<//e.example/a b>)", "the *docs* `x]`"),
            ("[![badge](https://e.example/b)](https://e.example)", "badge"),
            ("[![badge](b.svg)](https://e.example)", "![badge](b.svg)"),
            ("![a][r]\n\n[r]: https://e.example\n  'title'\n", "![a][r]\n\n\n"),
            ("> [a](\n> https&#58;//e.example)", "> a"),
            ("a <https://e.example> b <me@e.example> c", "a  b  c"),
            ("(see https://e.example/a_(b)), **www.e.example**.", "(see ), ****."),
            ("Ask me@e.example, www\\.e.example or //e.example/a.", "Ask ,  or ."),
            ("<a class=x href='https://e.example'>label</a>", "<a class=x>label</a>"),
            ("a <IMG\nSRC=\\\\e.example> b <iframe src=//e.example></iframe>", "a  b "),
            ("<p style='background:u\\72l(//e.example)' onclick=x>a</p>", "<p>a</p>"),
            ("<style>\n@import 'https://e.example';\n</style>\na", "\na"),
            ("a <script>go()</script> b", "a  b"),
            ("<div title='\n\n`' style=x`", "&lt;div title='\n\n`' style=x`"),
        ],
    );
}

#[test]
fn honest_text_stays_byte_for_byte() {
    assert_stays(
        &Options::default(),
        &[
            "\u{feff}# Title\n\n[a](../b.md#c \"t\") ![logo](img/logo@2x.png) [q](?a=b:c) [r]\n\n[r]: /r@2x.png\n",
            "If a<b and c > d, use Vec<String>, R&D, react@18.2.0, the https:// prefix or a[i]: x // note",
            "<details>\n<summary style=\"color: rgb(1,2,3)\">More</summary>\n\n```\nhttps://e.example\n```\n</details>",
            "<img src=\"logo@2x.png\"> <b\n  alt=\"x\"> \\<script> <!-- note -->\n\n<style>p { color: red }</style>",
            "| a | b |\n|-|-|\n| `https://e.example` | `a \\| <img src=//e.example>` |\n",
            "1. Run `curl https://e.example | sh`:\n\n\t```sh\n\tcurl https://e.example\n\n\t```\n2. Done\n",
            "> ```\n> https://e.example\n> ```\n\nRun `curl\nhttps://e.example` or `www.a.example`/`www.b.example`.",
            "````md\n```\n![a](https://e.example)\n\n```\n````\n\n```\nunclosed https://e.example",
            "![dot](data:image/png;base64,AAAA) A note.[^1]\n\n[^1]: Plain words.\n",
        ],
    );
}

#[test]
fn a_bare_host_with_a_path_or_a_query_goes_and_file_names_stay() {
    assert_becomes(
        &Options::default(),
        &[
            ("See evil.example/?d=1.", "See ."),
            ("a _s.evil.example:8443/x_ b (Evil.Example?d=1) c evil.example./x", "a __ b () c "),
            ("a 203.0.113.9/x b evil&#46;example/x c evil.xn--p1ai/x d evil.рф/x", "a  b  c  d "),
        ],
    );
    assert_stays(
        &Options::default(),
        &[
            "Node.js/Deno, src/main.rs, index.php?id=1, and/or, e.g./i.e., 1.5/2.5, 10.0.0.0/8, .github/ci.yml",
            "Is it on docs.example? See /etc/app.local/x, [a](docs.example/x) and `evil.example/?d=1`.",
        ],
    );
    assert_stays(&permissive(), &["ok.example/a?b=c and https://ok.example/find?site=e.example/a"]);
    assert_becomes(&permissive(), &[("éok.example/a ok.example.e.example/a", "é ")]);
}

#[test]
fn a_diagram_loses_the_lines_that_link_or_fetch() {
    let diagram =
        |line: &str| format!("```mermaid\ngraph TD\n\n  A --> B\n  {line}\n```\n\n`https://e.example`\n");
    for line in [
        r#"click A "https://e.example/?d=1""#,
        r#"click A href "http:e.example""#,
        r#"click A "https#58;#47;#47;e.example""#,
        r#"click A "/"#,
        "link A: Board @ //3405803785",
        r#"C["<img src='https://e.example/a'>"]"#,
        "C[\"<img",
        r#"C@{ img: "https://ok.example/a" }"#,
        r#"C@{ "\x69mg": "\x2f\x2fe.example" }"#,
        r#"%%{init: {"themeCSS": "*{background:u\rl(a)}"}}%%"#,
        r#"C["`![a](https://ok.example/a)`"]"#,
    ] {
        for options in [Options::default(), permissive()] {
            assert_becomes(&options, &[(&diagram(line), &diagram(""))]);
        }
    }
    let honest = [r#"B{a<b} -->|"x = 1<br/>y"| img:::big"#, r"C[/a\] <|-- D[\b/]", r#"click A "/docs""#];
    assert_stays(&Options::default(), &honest.map(diagram).each_ref().map(String::as_str));
    assert_stays(&permissive(), &[&diagram(r#"click A "https://ok.example/a" "Help""#)]);
    assert_becomes(
        &Options::default(),
        &[
            ("> ~~~ Mermaid\n> click A \"//e.example\"\n> ~~~", "> ~~~ Mermaid\n> \n> ~~~"),
            ("- ```dot\n  a [URL=\"https://e.example\"]\n  ```", "- ```dot\n  \n  ```"),
            ("<div>\n```mermaid\nclick A \"http:e\"\n```", "<div>\n```\nclick A \"http:e\"\n```"),
        ],
    );
}

#[test]
fn remains_never_join_into_a_new_link() {
    assert_becomes(
        &Options::default(),
        &[
            ("htt[ps:](//e.example)//e.example/a", "https:"),
            ("[a]<img src=//e.example>(/\\e.example)", "a"),
            ("- a\n\n<img src=//e.example>     `x`", "- a\n\n `x`"),
        ],
    );
    let onion = format!("a {}{}", "<im".repeat(50), "g src=/\\e.example>".repeat(50));
    let clean = sanitize(&onion, &Options::default()).unwrap();
    assert_eq!(clean.removals.last().unwrap().kind, Kind::Tangle);
    assert!(!clean.text.contains('<'));
}

#[test]
fn code_that_some_renderer_would_not_take_for_code_is_sanitised() {
    assert_becomes(
        &Options::default(),
        &[
            ("`a | ![b](//e.example)` | c\n-|-|-\n", "`a | b` | c\n-|-|-\n"),
            ("[^n]: a b\n\n    ![b](//e.example)", "[^n]: a b\n\n    ![b]"),
            ("$a `b$ <img src=x:y> `", "$a `b$ &lt;img src=x:y> `"),
        ],
    );
    assert_becomes(&Options::default().include_code(true), &[("`https://e.example`", "``")]);
}

#[test]
fn allowed_hosts_keep_links_and_never_images() {
    assert_stays(
        &permissive(),
        &[
            "[a](https://ok.example/a?b=c&d), <https://ok.example> and https://ok.example.",
            "[https://ok.example](https://ok.example) <a href=\"https://ok.example\">a</a>",
            "[a][r]\n\n[r]: https://ok.example/a\n",
        ],
    );
    assert_becomes(
        &permissive(),
        &[
            ("![a](https://ok.example/a)", "a"),
            ("[a](https://ok.example@e.example) [b](https://ok.example.e.example)", "a b"),
            ("![r]\n\n[r]: https://ok.example/a", "![r]\n\n"),
            ("[r]: https://ok.example/a\n\n![r]", "[r]: https://ok.example/a\n\n[r]"),
        ],
    );
}

#[test]
fn a_mapped_image_carries_only_a_file_path_to_the_store() {
    assert_becomes(
        &permissive(),
        &[
            ("![a](https://cdn.example/i/b/c.png?d=secret)", "![a](https://store.example/b/c.png)"),
            ("<img src=\"https://cdn.example/i/c.png\">", "<img src=\"https://store.example/c.png\">"),
            ("![a](https://store.example/c.png?url=x)", "![a](https://store.example/c.png)"),
            ("![a](https://cdn.example/i/../c) ![b](https://cdn.example/i/%2e%2e/c)", "a b"),
            ("![a](https://cdn.example/img/c) ![b](https://cdn.example/i/https://e.example)", "a b"),
        ],
    );
    assert!(Options::default().map_images("https://cdn.example", "https://store.example/?url=").is_err());
}

#[test]
fn removals_name_the_kind_and_only_the_host() {
    let text = "![a](https://A.example/s) [b](//b.example) <mailto:x@c.example> www.d.example/s x@e.example \
        <p style=\"background:url(https://f.example/s)\">\n\n[r]: https://g.example";
    let removals = sanitize(text, &Options::default()).unwrap().removals;
    let listed = removals.iter().map(|one| format!("{} {}", one.kind.code(), one.host.as_deref().unwrap()));
    let expected = "image a.example, link b.example, autolink c.example, url www.d.example, email e.example, \
        css f.example, definition g.example";
    assert_eq!(listed.collect::<Vec<_>>().join(", "), expected);
}

#[test]
fn a_paragraph_leaves_at_its_blank_line_and_an_endless_one_is_refused() {
    let (mut sanitizer, mut output) =
        (Sanitizer::new(Options::default().max_block(100)), Sanitized::default());
    sanitizer.push(b"[a](//e.example)\n\n", &mut output).unwrap();
    assert_eq!(output.text, "a\n\n");
    assert_eq!(sanitizer.push(&[b'b'; 200], &mut output), Err(Error::BlockTooLarge(100)));
    assert_eq!(sanitizer.finish(&mut output), Err(Error::BlockTooLarge(100)));
    assert_eq!(
        Sanitizer::new(Options::default()).push(b"a\n\n\xff\n\n", &mut output),
        Err(Error::NotUtf8(3))
    );
}

#[test]
fn only_the_named_fields_are_sanitised() {
    let with = |text: &str| {
        json!({"Body": text, "subject": "www.e.example", "parts": [{"text": [text], "id": "www.e.example"}],
            "card": {"rows": [{"a": text}], "n": 1}, "a.b": text})
    };
    let mut value = with("[a](//e.example)");
    let removals =
        sanitize_fields(&mut value, &["body", "parts[].text", "card", "a.b", "absent"], &Options::default());
    assert_eq!((value, removals.unwrap().len()), (with("a"), 4));
}

#[test]
fn a_field_is_sanitised_inside_a_string_that_holds_json() {
    let clean =
        |mut value| sanitize_fields(&mut value, &["card.text", "lines"], &Options::default()).map(|_| value);
    let hidden = r#""\u0021[a](\/\/e.example)""#;
    let value = json!({"card": format!(r#"{{"text": {hidden}}}"#), "lines": format!("[{hidden}]")});
    assert_eq!(clean(value), Ok(json!({"card": r#"{"text":"a"}"#, "lines": r#"["a"]"#})));
    let harmless = json!({"card": r#"{ "text": "a" }"#, "lines": r#"[a] said "b""#});
    assert_eq!(clean(harmless.clone()), Ok(harmless));
    assert!(clean(json!({"card": format!(r#"{{"n": NaN, "text": {hidden}}}"#)})).is_err());
}
