//! One entry of `agents`.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Reader, count, flag, payload, review, size, tools, word};
use crate::agent::{Agent, Listen, Mode};
use crate::budget::{Budget, OnExceed};
use crate::decision::Check;
use crate::draft::Draft;
use crate::error::choose;
use crate::host::HostPattern;
use crate::registry::needs_exception;
use crate::rule::{Origin, Rule, Target};
use crate::spelling::{WEB_PORTS, port};
use crate::yaml::{Fault, Fields, Node};

pub(crate) const KEYS: &[&str] = &[
    "users",
    "mode",
    "network",
    "listen",
    "listen_users",
    "nesting",
    "allow",
    "deny",
    "scan",
    "budget",
    "rego",
    "tools",
    "output",
];

impl Reader<'_> {
    pub(super) fn agent(&self, name: &Node, node: &Node) -> Result<Agent, Fault> {
        let mut draft = name.parse(Draft::new)?;
        let fields = node.fields(KEYS)?;
        let modes = [("enforce", Mode::Enforce), ("observe", Mode::Observe)];
        let settings = &mut draft.settings;
        settings.users = fields.set("users", word)?;
        settings.mode = fields.parse("mode", |text| choose("mode", text, &modes))?.unwrap_or_default();
        settings.network = fields.parse("network", str::parse)?.unwrap_or_default();
        settings.listen = listen(&fields)?;
        settings.listen_users = fields.set("listen_users", word)?;
        settings.nesting = fields.parse("nesting", flag)?.unwrap_or_default();
        settings.budget = fields.get("budget").map(budget).transpose()?.unwrap_or_default();
        settings.scan = fields.get("scan").map(payload::scan).transpose()?;
        settings.rego = fields.parse("rego", |text| self.path(text))?;
        settings.tools = fields.get("tools").map(|node| self.tools(node)).transpose()?.unwrap_or_default();
        settings.output = fields.get("output").map(tools::output).transpose()?.unwrap_or_default();
        settings.data_classes.clone_from(&self.data_classes);
        settings.registries.clone_from(&self.registries);

        let mut written = Vec::new();
        for node in fields.items("allow") {
            written.extend(self.allow(node, &mut draft)?.into_iter().map(|rule| (node, rule)));
        }
        for node in fields.items("deny") {
            draft.add(super::rule::deny(node)?);
        }
        let agent = draft.build();
        check_together(&agent, &written)?;
        Ok(agent)
    }
}

/// Refuses rules that are sound alone but not beside the agent's others.
fn check_together(agent: &Agent, written: &[(&Node, Arc<Rule>)]) -> Result<(), Fault> {
    let mut taken = HashMap::new();
    for (node, rule) in written {
        // A `deny` rule may take single hosts out of a preset.
        let is_preset = matches!(rule.origin, Origin::Preset(_));
        let sound = if is_preset { agent.keeps_sources_inspected(rule) } else { agent.can_apply(rule) };
        sound.map_err(|invalid| node.fault(invalid))?;
        if let Target::Host(HostPattern::Exact(name)) = &rule.target
            && needs_exception(name, &agent.settings().registries)
            && rule.exception.is_none()
            && !is_preset
        {
            return Err(node.fault(format!(
                "`{name}` is a package registry, which needs an exception: {}",
                review::with_exception(rule)
            )));
        }
        for (port, protocol) in rule.ports() {
            // On other ports a written `check` settles what a rule without one leaves open.
            let check = if WEB_PORTS.contains(&port) {
                agent.check_of(rule, port, protocol)
            } else {
                rule.check.unwrap_or(Check::Address)
            };
            let terms = (check, &rule.addresses, &rule.payload, &rule.exception);
            let place = (&rule.target, port, protocol, is_preset);
            if taken.insert(place, terms).is_some_and(|earlier| earlier != terms) {
                return Err(node.fault(format!(
                    "`{}` already has a different rule for port {port}, and order never decides; join the two",
                    rule.target
                )));
            }
        }
    }
    Ok(())
}

fn listen(fields: &Fields) -> Result<Listen, Fault> {
    match fields.items("listen") {
        [only] if only.text()?.eq_ignore_ascii_case("auto") => Ok(Listen::Auto),
        _ => fields.set("listen", port).map(Listen::Ports),
    }
}

fn budget(node: &Node) -> Result<Budget, Fault> {
    let fields =
        node.fields(&["calls_per_day", "bytes_per_day", "hosts_per_day", "calls_per_minute", "on_exceed"])?;
    let actions = [("freeze", OnExceed::Freeze), ("block", OnExceed::Block), ("alert", OnExceed::Alert)];
    Ok(Budget {
        calls_per_day: fields.parse("calls_per_day", count)?,
        bytes_per_day: fields.parse("bytes_per_day", size)?,
        hosts_per_day: fields.parse("hosts_per_day", count)?,
        calls_per_minute: fields.parse("calls_per_minute", count)?,
        on_exceed: fields.parse("on_exceed", |text| choose("action", text, &actions))?.unwrap_or_default(),
    })
}
