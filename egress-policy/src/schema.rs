//! The policy format as a JSON Schema, for editors. `egress check` stays the judge of what is valid.

use serde_json::{Value, json};

use crate::presets::PRESETS;

/// The schema of the keys that this version accepts.
pub fn schema() -> Value {
    let mut schema = object(
        &["version"],
        json!({
            "version": {"const": 1},
            "agents": map("Named workloads", json!({"$ref": "#/definitions/agent"})),
            "registries": list("More names to treat as package registries", text("A name or wildcard")),
            "data_classes": map("Data that only rules with `may_carry` may send", object(&[], json!({
                "kind": choice("A built-in kind", &["email", "phone", "card", "iban"]),
                "regex": text("What a value looks like"),
                "shown_by": list("Only values seen from these sources count", text("A host or a tool")),
            }))),
            "alerts": list("Where alerts go, besides the journal", alert()),
            "metrics": object(&["listen"], json!({"listen": text("Address and port for Prometheus")})),
            "audit": object(&[], json!({
                "rotate": size("The size at which a new log file starts"),
                "keep_days": count("Remove log files older than this"),
                "keep_size": size("Remove the oldest log files past this total"),
            })),
            "proxy": object(&["url"], json!({
                "url": text("The HTTP proxy that is the way out"),
                "credentials_file": text("A file that holds user:password"),
                "bypass": list("Dialled directly", text("A name, wildcard or range")),
            })),
        }),
    );
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "egress policy".into();
    schema["definitions"] = json!({"agent": agent(), "rule": rule()});
    schema
}

fn agent() -> Value {
    let line = text("name, name:port, *.name, address/length:port, localhost:port or a URL");
    let denial = object(
        &["host"],
        json!({
            "host": line, "ports": ports("Default: all"), "protocol": protocol(),
            "alert": {"type": "boolean", "description": "false records the denial without an alert"},
        }),
    );
    object(
        &[],
        json!({
            "users": list("Who may start it, besides root", json!({"type": ["string", "integer"]})),
            "mode": choice("In observe mode, what would be denied passes and is recorded", &["enforce", "observe"]),
            "network": choice("A namespace of its own, or the caller's network", &["isolated", "host"]),
            "nesting": {"type": "boolean", "description": "It starts sandboxes of its own, such as bubblewrap"},
            "listen": {"anyOf": [{"const": "auto"}, ports("Ports that accept connections from the host")]},
            "listen_users": list("Users besides its own and root who may connect to those ports, or any",
                json!({"type": ["string", "integer"]})),
            "allow": list("What it may reach", json!({"anyOf": [line, {"$ref": "#/definitions/rule"}]})),
            "deny": list("What it may never reach; wins over `allow`", json!({"anyOf": [line, denial]})),
            "budget": object(&[], json!({
                "calls_per_day": count("Connections, requests and tool calls in a UTC day"),
                "bytes_per_day": size("Outbound payload in a UTC day"),
                "hosts_per_day": count("Distinct hosts in a UTC day"),
                "calls_per_minute": count("Calls in any 60 seconds"),
                "on_exceed": choice("What happens past a daily limit", &["freeze", "block", "alert"]),
            })),
            "scan": scan(),
            "rego": text("A Rego file that can refuse requests and tool calls"),
            "tools": {"anyOf": [map("The tools that it may call", tool()), list("Tool names", text("A tool"))]},
            "output": object(&[], json!({
                "links": list("Hosts that links may point to", text("A name or wildcard")),
                "images": map("URL prefixes of images", text("The prefix of your own store that replaces it")),
            })),
        }),
    )
}

fn rule() -> Value {
    let presets: Vec<&str> = PRESETS.iter().map(|preset| preset.name).collect();
    let mut rule = object(
        &[],
        json!({
            "host": text("A name, wildcard, address or range"),
            "ports": ports("Default: 443"),
            "protocol": protocol(),
            "addresses": list("Non-public ranges that the name may resolve to", text("A range")),
            "check": choice("How deep flows are looked into", &["address", "name", "payload"]),
            "exception": exception(),
            "requests": list("The only requests allowed", text("Like GET /repos/acme/**")),
            "credential": object(&["header", "file"], json!({
                "header": text("The header to fill"),
                "prefix": text("What goes before the secret"),
                "file": text("The file that holds the secret"),
                "env": text("A variable in which the agent gets a placeholder"),
            })),
            "may_carry": may_carry(),
            "scan": scan(),
            "ca": text("A PEM file of roots to verify the server against"),
            "mcp": {"type": "boolean", "description": "The host speaks MCP over streamable HTTP"},
            "sanitize": list("JSON fields of a request to sanitise", text("A dotted path")),
            "unix": text("A Unix socket that is served from outside"),
            "preset": choice("A named set of rules, which takes `check` and the payload keys", &presets),
        }),
    );
    rule["oneOf"] = json!([{"required": ["host"]}, {"required": ["unix"]}, {"required": ["preset"]}]);
    rule
}

fn tool() -> Value {
    let mut exception = exception();
    exception["properties"]["hosts"] =
        list("The hosts that URL parameters may name", text("A name or wildcard"));
    object(
        &[],
        json!({
            "bind": map("Arguments that the model does not choose", object(&[], json!({
                "context": text("A key given with --context"),
                "from": text("The tool whose earlier result holds the value"),
                "field": text("The field of that result"),
                "key": text("The argument that both calls must share"),
            }))),
            "sanitize": list("Arguments to sanitise", text("A dotted path")),
            "may_carry": may_carry(),
            "exception": exception,
        }),
    )
}

fn alert() -> Value {
    object(
        &[],
        json!({
            "webhook": text("The URL to post to"),
            "webhook_file": text("A file that holds the URL"),
            "format": choice("What the receiver expects", &["json", "slack", "pagerduty", "alertmanager"]),
            "events": list("Default: all but checkpoint",
                choice("An event", &["deny", "budget", "freeze", "thaw", "checkpoint", "fault"])),
            "routing_key": text("PagerDuty's integration key"),
            "routing_key_file": text("A file that holds that key"),
            "token_file": text("A file that holds a bearer token"),
            "ca": text("A PEM file of roots to verify the receiver against"),
        }),
    )
}

fn exception() -> Value {
    object(
        &["reason", "risk", "expires"],
        json!({
            "reason": text("Why it is needed"),
            "risk": choice("How much is at stake", &["low", "medium", "high", "critical"]),
            "expires": text("The last UTC day on which it holds, like 2027-03-01"),
        }),
    )
}

fn scan() -> Value {
    let keys =
        json!({"max_payload": size("The largest request"), "max_base64": size("The most base64 in one")});
    object(&[], keys)
}

fn may_carry() -> Value {
    list("What it may send", text("A data class, a kind of secret, `secrets` or `base64`"))
}

fn protocol() -> Value {
    choice("Default: tcp to allow, both to deny", &["tcp", "udp", "both"])
}

fn ports(about: &str) -> Value {
    list(about, json!({"type": "integer", "minimum": 1, "maximum": 65535}))
}

fn object(required: &[&str], properties: Value) -> Value {
    let kind = if required.is_empty() { json!(["object", "null"]) } else { json!("object") };
    json!({"type": kind, "properties": properties, "required": required, "additionalProperties": false})
}

fn map(about: &str, value: Value) -> Value {
    json!({"description": about, "type": ["object", "null"], "additionalProperties": value})
}

/// A lone item stands for a list of one.
fn list(about: &str, item: Value) -> Value {
    json!({"description": about, "anyOf": [{"type": ["array", "null"], "items": item}, item]})
}

fn choice(about: &str, words: &[&str]) -> Value {
    json!({"description": about, "enum": words})
}

fn text(about: &str) -> Value {
    json!({"description": about, "type": "string"})
}

fn count(about: &str) -> Value {
    json!({"description": about, "type": "integer", "minimum": 0})
}

fn size(about: &str) -> Value {
    json!({"description": format!("{about}, like 100MB or 64MiB"), "type": ["integer", "string"]})
}
