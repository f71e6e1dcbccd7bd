//! One entry of `allow` or `deny`, as a line or as a mapping.

use std::sync::Arc;

use super::{Reader, flag, word};
use crate::address::parse_net;
use crate::decision::{Check, Protocol};
use crate::draft::Draft;
use crate::error::{Invalid, choose, quote};
use crate::payload::Payload;
use crate::presets::Preset;
use crate::rule::{Exception, Origin, Risk, Rule, Side, Target};
use crate::spelling::{Entry, Spelling, port, protocols, socket_path};
use crate::units::end_of_day;
use crate::yaml::{self, Fault, Fields, Node, Value};

pub(crate) const KEYS: &[&str] = &[
    "host",
    "ports",
    "protocol",
    "addresses",
    "check",
    "exception",
    "requests",
    "credential",
    "may_carry",
    "scan",
    "ca",
    "mcp",
    "sanitize",
    "unix",
    "preset",
];

/// The keys of a rule that a preset takes too, for each of its hosts.
const PRESET_KEYS: &[&str] =
    &["preset", "check", "requests", "credential", "may_carry", "scan", "ca", "mcp", "sanitize"];
/// The keys of a rule that a flag or a grant takes. None names a file.
const INLINE_KEYS: &[&str] = &["host", "ports", "protocol", "addresses", "check"];

impl Reader<'_> {
    /// Adds the entry to the draft, and returns the rules that it spells out or gives keys to.
    pub(super) fn allow(&self, node: &Node, draft: &mut Draft) -> Result<Vec<Arc<Rule>>, Fault> {
        check_shape(node)?;
        let entry = if let Value::Map(_) = node.value {
            let fields = node.fields(KEYS)?;
            match (fields.parse("unix", socket_path)?, fields.parse("preset", Preset::named)?) {
                (Some(path), _) if fields.entries.len() == 1 => Entry::Unix(path),
                (Some(_), _) => return Err(node.fault("`unix` stands alone; give it its own `-`")),
                (None, Some(preset)) => return self.preset(node, &fields, preset, draft),
                (None, None) => {
                    let rule = host_rule(node, &fields, Origin::File, self.payload(&fields)?)?;
                    return Ok(vec![draft.add(rule)]);
                }
            }
        } else if is_inline(node.text()?) {
            // A suggestion that was pasted with the quotes that a shell needs.
            return Ok(vec![draft.add(node.parse(|text| inline(text, Origin::File))?)]);
        } else {
            node.parse(str::parse)?
        };
        draft.allow(entry, Origin::File).map(Vec::from_iter).map_err(|invalid| node.fault(invalid))
    }

    fn preset(
        &self,
        node: &Node,
        fields: &Fields,
        preset: &Preset,
        draft: &mut Draft,
    ) -> Result<Vec<Arc<Rule>>, Fault> {
        if let Some(key) = KEYS.iter().find(|key| !PRESET_KEYS.contains(key) && fields.get(key).is_some()) {
            return Err(node.fault(format!(
                "a preset takes `check` and the payload keys, but not `{key}`; give that host a rule of its own"
            )));
        }
        let payload = self.payload(fields)?;
        let check = check(fields, payload.is_some())?;
        let set_keys = |rule: &mut Rule| {
            rule.check = check;
            rule.payload = payload.clone().map(Box::new);
        };
        let rules = draft.add_preset(preset, set_keys).map_err(|invalid| node.fault(invalid))?;
        Ok(if check.is_some() { rules } else { Vec::new() })
    }
}

/// Whether one line holds a rule in its long form, `{host: ...}`.
pub(crate) fn is_inline(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

pub(crate) fn inline(text: &str, origin: Origin) -> Result<Rule, Invalid> {
    let node =
        yaml::read(text).map_err(|(_, cause)| Invalid(format!("{} is no rule: {cause}", quote(text))))?;
    let rule = node.fields(INLINE_KEYS).and_then(|fields| host_rule(&node, &fields, origin, None));
    rule.map_err(|fault| Invalid(fault.cause))
}

fn host_rule(node: &Node, fields: &Fields, origin: Origin, payload: Option<Payload>) -> Result<Rule, Fault> {
    let mut rule = destination(node, fields, Side::Allow, origin)?;
    if let Some(credential) = fields.get("credential").filter(|_| rule.ports == [80]) {
        return Err(credential.fault("a credential is sent over verified TLS only, and port 80 has none"));
    }
    rule.check = check(fields, payload.is_some())?;
    rule.addresses = fields.set("addresses", parse_net)?;
    rule.payload = payload.map(Box::new);
    if let Some(node) = fields.get("exception") {
        rule.exception = Some(Box::new(exception(&node.fields(&["reason", "risk", "expires"])?)?));
    }
    let (named, deep) = (matches!(rule.target, Target::Host(_)), rule.check > Some(Check::Address));
    let cause = if !named && deep {
        "is an address, so there is no name to check; write the host's name, with `addresses`"
    } else if !named && !rule.addresses.is_empty() {
        "is an address already; remove `addresses`"
    } else if deep && rule.protocols.contains(&Protocol::Udp) {
        "includes UDP, which is checked by address alone; give UDP a rule of its own"
    } else {
        return Ok(rule);
    };
    Err(node.fault(format!("`{rule}` {cause}")))
}

/// The `check` that is written, or that the payload keys imply.
fn check(fields: &Fields, has_payload_keys: bool) -> Result<Option<Check>, Fault> {
    let checks = [("address", Check::Address), ("name", Check::Name), ("payload", Check::Payload)];
    match fields.parse("check", |text| choose("check", text, &checks))? {
        None | Some(Check::Payload) if has_payload_keys => Ok(Some(Check::Payload)),
        Some(_) if has_payload_keys => {
            let cause = "the rule's other keys need `check: payload`; remove `check`, or those keys";
            Err(fields.require("check")?.fault(cause))
        }
        written => Ok(written),
    }
}

pub(super) fn deny(node: &Node) -> Result<Rule, Fault> {
    check_shape(node)?;
    if let Value::Map(_) = node.value {
        let fields = node.fields(&["host", "ports", "protocol", "alert"])?;
        let mut rule = destination(node, &fields, Side::Deny, Origin::File)?;
        rule.quiet = fields.parse("alert", flag)? == Some(false);
        return Ok(rule);
    }
    match node.parse(str::parse)? {
        Entry::Network(spelling) => {
            Rule::spelled(spelling, Side::Deny, Origin::File).map_err(|e| node.fault(e))
        }
        _ => {
            Err(node
                .fault("`deny` takes names and addresses; leave a socket or preset out of `allow` instead"))
        }
    }
}

pub(super) fn exception(fields: &Fields) -> Result<Exception, Fault> {
    let risks =
        [("low", Risk::Low), ("medium", Risk::Medium), ("high", Risk::High), ("critical", Risk::Critical)];
    let one_line = |text: &str| word(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    Ok(Exception {
        reason: fields.require("reason")?.parse(one_line)?,
        risk: fields.require("risk")?.parse(|text| choose("risk", text, &risks))?,
        expires: fields.require("expires")?.parse(word)?,
        until: fields.require("expires")?.parse(end_of_day)?,
    })
}

fn destination(node: &Node, fields: &Fields, side: Side, origin: Origin) -> Result<Rule, Fault> {
    let mut spelling: Spelling = fields.require("host")?.parse(str::parse)?;
    if let Some(ports) = fields.get("ports") {
        if !spelling.ports.is_empty() {
            return Err(ports.fault("`host` gives a port already; keep either that or `ports`"));
        }
        if ports.items().is_empty() {
            return Err(
                ports.fault("`ports` is empty, so the rule can never apply; list a port or remove the key")
            );
        }
        spelling.ports = fields.set("ports", port)?;
    }
    if let Some(protocol) = fields.get("protocol")
        && spelling.protocols.replace(protocol.parse(protocols)?).is_some()
    {
        return Err(protocol.fault("`host` gives a protocol already; keep either that or `protocol`"));
    }
    Rule::spelled(spelling, side, origin).map_err(|invalid| node.fault(invalid))
}

/// Names the slips that YAML reads as something else than a rule.
fn check_shape(node: &Node) -> Result<(), Fault> {
    match &node.value {
        Value::Null => Err(node.fault("this rule is empty; remove its `-`")),
        Value::List(_) => Err(node.fault("a rule cannot be a list; put an IPv6 address in quotes")),
        Value::Map(entries) => match &entries[..] {
            [(host, value)] if !KEYS.contains(&host.text()?) && value.parse(port).is_ok() => {
                Err(node.fault("a space after the colon makes this a mapping; write host:port with no space"))
            }
            _ => Ok(()),
        },
        Value::Text(_) => Ok(()),
    }
}
