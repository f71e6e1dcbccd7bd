//! The keys that need the payload in view: on a rule, on an agent and at the top.

use super::{Reader, flag, size, word};
use crate::agent::Agent;
use crate::error::{Invalid, choose, nearest, quote, unknown};
use crate::payload::{Credential, DataClass, DataKind, Payload, Recognizer, Scan, SourceHost};
use crate::rule::Target;
use crate::spelling::Spelling;
use crate::yaml::{Fault, Fields, Node};

/// What `may_carry` takes besides the names of data classes and of kinds of secret.
const BUILT_IN: [&str; 2] = ["secrets", "base64"];
const CLASS_KEYS: &[&str] = &["kind", "regex", "shown_by"];

impl Reader<'_> {
    /// The rule's payload settings, if it has any such key.
    pub(super) fn payload(&self, fields: &Fields) -> Result<Option<Payload>, Fault> {
        if let Some(requests) = fields.get("requests").filter(|node| node.items().is_empty()) {
            return Err(requests
                .fault("`requests` is empty, so the rule can never apply; list one or remove the key"));
        }
        let payload = Payload {
            requests: fields.set("requests", str::parse)?,
            credential: fields.get("credential").map(|node| self.credential(node)).transpose()?,
            may_carry: self.may_carry(fields)?,
            scan: fields.get("scan").map(scan).transpose()?.unwrap_or_default(),
            ca: fields.parse("ca", |text| self.path(text))?,
            mcp: fields.parse("mcp", flag)?.unwrap_or_default(),
            sanitize: fields.set("sanitize", field_path)?,
        };
        let asked = ["may_carry", "scan"].iter().any(|key| fields.get(key).is_some());
        Ok((asked || payload != Payload::default()).then_some(payload))
    }

    pub(super) fn may_carry(&self, fields: &Fields) -> Result<Vec<String>, Fault> {
        fields.set("may_carry", |name| {
            let listed: Vec<&str> =
                self.data_classes.iter().map(|class| &*class.name).chain(BUILT_IN).collect();
            let known = [&listed, self.secret_kinds].concat();
            if known.contains(&name) {
                return Ok(name.into());
            }
            // There are too many kinds of secret to list.
            Err(match nearest(name, &known) {
                Some(_) => unknown("data class", name, &known),
                None => Invalid(format!("{}, or a kind of secret", unknown("data class", name, &listed))),
            })
        })
    }

    fn credential(&self, node: &Node) -> Result<Credential, Fault> {
        let fields = node.fields(&["header", "prefix", "file", "env"])?;
        let prefix = fields.get("prefix").map_or(Ok(""), Node::text)?;
        if prefix.contains(char::is_control) {
            return Err(fields.require("prefix")?.fault("`prefix` should be one line of text"));
        }
        Ok(Credential {
            header: fields
                .require("header")?
                .parse(|text| token("a header", text, b"-_"))?
                .to_ascii_lowercase(),
            prefix: prefix.into(),
            file: fields.require("file")?.parse(|text| self.path(text))?,
            env: fields.parse("env", |text| token("an environment variable", text, b"_"))?,
        })
    }
}

pub(super) fn scan(node: &Node) -> Result<Scan, Fault> {
    let fields = node.fields(&["max_payload", "max_base64"])?;
    Ok(Scan {
        max_payload: fields.parse("max_payload", size)?,
        max_base64: fields.parse("max_base64", size)?,
    })
}

pub(super) fn data_classes(node: &Node) -> Result<Vec<DataClass>, Fault> {
    let mut classes = node.entries()?.iter().map(data_class).collect::<Result<Vec<_>, _>>()?;
    classes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(classes)
}

pub(super) fn field_path(text: &str) -> Result<String, Invalid> {
    if text.split('.').any(str::is_empty) {
        return Err(Invalid(format!("{} is not a field, like `body` or `comment.text`", quote(text))));
    }
    word(text)
}

fn data_class((key, node): &(Node, Node)) -> Result<DataClass, Fault> {
    let name = key.parse(|text| token("a data class", text, b"-_."))?;
    if BUILT_IN.contains(&name.as_str()) {
        return Err(key.fault(format!("`{name}` is built in; give the class another name")));
    }
    let fields = node.fields(CLASS_KEYS)?;
    let kinds = [
        ("email", DataKind::Email),
        ("phone", DataKind::Phone),
        ("card", DataKind::Card),
        ("iban", DataKind::Iban),
    ];
    let recognizer = match (fields.parse("kind", |text| choose("kind", text, &kinds))?, fields.get("regex")) {
        (Some(kind), None) => Recognizer::Kind(kind),
        (None, Some(node)) => Recognizer::Regex(regex(node.text()?).map_err(|cause| node.fault(cause))?),
        _ => return Err(key.fault(format!("the class `{name}` needs exactly one of `kind` and `regex`"))),
    };
    let shown_by = fields.set("shown_by", word)?;
    let hosts = shown_by.iter().filter_map(|source| source_host(source).ok()).collect();
    Ok(DataClass { name, recognizer, shown_by, hosts })
}

/// Refuses an entry of `shown_by` from which nothing could ever be noted, since every value would then pass.
pub(super) fn check_sources(classes: &Node, agents: &[&Agent]) -> Result<(), Fault> {
    let tools: Vec<&str> = agents.iter().flat_map(|agent| agent.tools().keys()).map(String::as_str).collect();
    let check = |source: &str| {
        if tools.contains(&source) {
            return Ok(());
        }
        let advice = match source_host(source) {
            // A flag or a grant can allow a name that no rule does. One with no dot is most likely a tool.
            Ok(host) if source.contains('.') || agents.iter().any(|agent| agent.reaches(&host.pattern)) => {
                return Ok(());
            }
            _ if let Some(tool) = nearest(source, &tools) => format!("did you mean {}?", quote(tool)),
            Ok(_) => format!("list {} under `tools`, or give the host's full name", quote(source)),
            Err(Invalid(cause)) => cause,
        };
        Err(Invalid(format!("this entry of `shown_by` is no host and no agent's tool: {advice}")))
    };
    for (_, class) in classes.entries()? {
        class.fields(CLASS_KEYS)?.items("shown_by").iter().try_for_each(|source| source.parse(check))?;
    }
    Ok(())
}

/// A name or wildcard, with or without a port. A pasted URL stands for its whole host.
pub(super) fn source_host(text: &str) -> Result<SourceHost, Invalid> {
    let host_start = text.find("://").map_or(0, |at| at + "://".len());
    let path_start = text[host_start..].find(['/', '?', '#']).map_or(text.len(), |at| host_start + at);
    match text[..path_start].parse()? {
        Spelling { target: Target::Host(pattern), ports, .. } => Ok(SourceHost { pattern, ports }),
        Spelling { target, .. } => Err(Invalid(format!(
            "`{target}` is reached by address, which is never inspected; use a host name"
        ))),
    }
}

fn regex(text: &str) -> Result<String, String> {
    let cause = match regex_syntax::ParserBuilder::new().utf8(false).build().parse(text) {
        Ok(parsed) if parsed.properties().minimum_len() != Some(0) => return Ok(text.into()),
        Ok(_) => "it matches empty text, and so every request".into(),
        Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
        Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
        Err(_) => "it does not parse".into(),
    };
    Err(format!("the regex {} cannot be used: {cause}", quote(text)))
}

fn token(what: &str, text: &str, also: &[u8]) -> Result<String, Invalid> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || also.contains(&byte)) {
        return Err(Invalid(format!("{} is not the name of {what}", quote(text))));
    }
    Ok(text.into())
}
