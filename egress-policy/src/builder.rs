//! An agent under construction: settings and rules go in, and are sorted, indexed and hashed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::agent::{Agent, Listen, Mode, Network};
use crate::budget::Budget;
use crate::error::{Invalid, quote};
use crate::host::HostPattern;
use crate::index::Index;
use crate::payload::{DataClass, Scan};
use crate::presets::Preset;
use crate::rule::{Origin, Rule, Side, Target};
use crate::syntax::AllowLine;
use crate::tools::{Output, Tool};

/// An agent's settings other than its rules. Their JSON form is hashed, so a change to it changes stored hashes.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) users: Vec<String>,
    pub(crate) mode: Mode,
    pub(crate) network: Network,
    pub(crate) listen: Listen,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) listen_users: Vec<String>,
    pub(crate) nesting: bool,
    pub(crate) unix_sockets: BTreeSet<PathBuf>,
    pub(crate) budget: Budget,
    pub(crate) scan: Option<Scan>,
    pub(crate) rego: Option<PathBuf>,
    /// The Rego file's text, or why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rego_text: Option<Result<String, String>>,
    pub(crate) tools: BTreeMap<String, Tool>,
    pub(crate) output: Output,
    pub(crate) data_classes: Vec<DataClass>,
    pub(crate) registries: Vec<HostPattern>,
    /// The [`Preset::optional`] hosts of the agent's presets.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) optional_hosts: BTreeSet<&'static str>,
}

/// An agent that can still be changed.
#[derive(Clone, Debug)]
pub(crate) struct AgentBuilder {
    pub(crate) settings: Settings,
    pub(crate) rules: Vec<Arc<Rule>>,
}

/// A finished agent, with its rules indexed and hashed.
#[derive(Debug)]
pub(crate) struct CompiledAgent {
    pub(crate) builder: AgentBuilder,
    pub(crate) allow: Index,
    pub(crate) deny: Index,
    /// The rules for names, indexed by the ranges in their `addresses`.
    pub(crate) by_addresses: Index,
    pub(crate) expiries: BTreeSet<u64>,
    pub(crate) hash: String,
}

impl AgentBuilder {
    pub(crate) fn new(name: &str) -> Result<AgentBuilder, Invalid> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !plain || name.len() > 64 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Invalid(format!(
                "{} is not an agent name: start with a letter or digit, and use up to 64 of those, `-`, `_` and `.`",
                quote(name)
            )));
        }
        Ok(AgentBuilder {
            settings: Settings { name: name.into(), ..Settings::default() },
            rules: Vec::new(),
        })
    }

    /// Adds one line of `allow`, and returns its rule if it names a destination itself.
    pub(crate) fn allow(&mut self, entry: AllowLine, origin: Origin) -> Result<Option<Arc<Rule>>, Invalid> {
        match entry {
            AllowLine::Network(spec) => {
                return Ok(Some(self.add(Rule::from_spec(spec, Side::Allow, origin)?)));
            }
            AllowLine::Unix(path) => drop(self.settings.unix_sockets.insert(path)),
            AllowLine::Preset(preset) => drop(self.add_preset(preset, |_| {})?),
        }
        Ok(None)
    }

    /// Adds a preset, and returns its `allow` rules. `set_keys` is applied to each `allow` rule.
    pub(crate) fn add_preset(
        &mut self,
        preset: &Preset,
        set_keys: impl Fn(&mut Rule),
    ) -> Result<Vec<Arc<Rule>>, Invalid> {
        self.settings.optional_hosts.extend(preset.optional);
        let mut allowed = Vec::new();
        for mut rule in preset.rules()? {
            if rule.side == Side::Allow {
                set_keys(&mut rule);
                allowed.push(self.add(rule));
            } else {
                self.add(rule);
            }
        }
        Ok(allowed)
    }

    pub(crate) fn add(&mut self, rule: Rule) -> Arc<Rule> {
        let rule = Arc::new(rule);
        self.rules.push(rule.clone());
        rule
    }

    pub(crate) fn build(mut self) -> Agent {
        // A fixed order makes the hash, and every tie between rules, independent of the file's order.
        let mut keyed: Vec<_> = self.rules.drain(..).map(|rule| (fingerprint(&*rule), rule)).collect();
        keyed.sort_by(|(a, one), (b, other)| (one.text(), a).cmp(&(other.text(), b)));
        keyed.dedup_by(|(a, _), (b, _)| a == b);
        let mut hash = Sha256::new_with_prefix(fingerprint(&self.settings));
        for (fingerprint, rule) in keyed {
            hash.update(fingerprint);
            self.rules.push(rule);
        }

        let (mut allow, mut deny, mut by_addresses) = <(Index, Index, Index)>::default();
        let is_preset = |rule: &Rule| matches!(rule.origin, Origin::Preset(_));
        let chosen = self.rules.iter().filter(|rule| rule.side == Side::Allow && !is_preset(rule));
        let chosen: HashSet<&Target> = chosen.map(|rule| &rule.target).collect();
        for rule in &self.rules {
            match rule.side {
                Side::Allow => allow.insert(rule),
                // Naming a host that a preset denies is the way to opt in to it.
                Side::Deny if is_preset(rule) && chosen.contains(&rule.target) => {}
                Side::Deny => deny.insert(rule),
            }
            by_addresses.insert_at(&rule.addresses, rule);
        }
        let tools =
            self.settings.tools.values().filter_map(|tool| Some(tool.exception.as_ref()?.terms.until));
        let expiries = self.rules.iter().filter_map(|rule| rule.until()).chain(tools).collect();
        let hash = hex::encode(hash.finalize());
        Agent(Arc::new(CompiledAgent { builder: self, allow, deny, by_addresses, expiries, hash }))
    }
}

/// The SHA-256 of a value's JSON form.
pub(crate) fn fingerprint(value: &impl Serialize) -> [u8; 32] {
    let json = serde_json::to_vec(value).expect("policy types have string keys and UTF-8 paths");
    Sha256::digest(json).into()
}
