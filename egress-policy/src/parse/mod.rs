//! The YAML tree to a [`Policy`]. Each reader takes a node and blames the narrowest node it can.

pub(crate) mod agent;
mod daemon;
mod payload;
mod review;
pub(crate) mod rule;
mod tools;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Invalid, PolicyError, choose, quote};
use crate::host::HostPattern;
use crate::payload::DataClass;
use crate::policy::Policy;
use crate::units::ByteSize;
use crate::yaml::{self, Fault, Node};

pub(crate) const KEYS: &[&str] =
    &["version", "agents", "data_classes", "registries", "alerts", "metrics", "audit", "proxy"];

pub(crate) fn policy(file_name: &str, text: &str, secret_kinds: &[&str]) -> Result<Policy, PolicyError> {
    let error = |(line, cause)| PolicyError { file: file_name.into(), line, cause };
    let text = text.trim_start_matches('\u{feff}');
    let root = yaml::read(text).map_err(error)?;
    let folder = Path::new(file_name).parent().unwrap_or(Path::new(""));
    let mut reader = Reader { folder, secret_kinds, data_classes: Vec::new(), registries: Vec::new() };
    reader.policy(&root).map_err(|fault| error((fault.line(text), fault.cause)))
}

/// What the readers of one file share.
struct Reader<'a> {
    folder: &'a Path,
    secret_kinds: &'a [&'a str],
    data_classes: Vec<DataClass>,
    registries: Vec<HostPattern>,
}

impl Reader<'_> {
    fn policy(&mut self, root: &Node) -> Result<Policy, Fault> {
        let fields = root.fields(KEYS)?;
        let version = fields.get("version");
        let version =
            version.ok_or_else(|| root.fault("`version` is missing; start the file with `version: 1`"))?;
        if !matches!(version.text()?.trim(), "1" | "1.0") {
            return Err(
                version.fault(format!("unknown version {}; write `version: 1`", quote(version.text()?)))
            );
        }
        self.registries = fields.set("registries", HostPattern::parse)?;
        self.data_classes = fields.get("data_classes").map_or(Ok(Vec::new()), payload::data_classes)?;

        let (mut agents, mut warnings) = (BTreeMap::new(), Vec::new());
        for (name, node) in fields.get("agents").map_or(Ok(&[][..]), Node::entries)? {
            let agent = self.agent(name, node)?;
            warnings
                .extend(review::agent(&agent).iter().map(|text| format!("agent {}: {text}", agent.name())));
            agents.insert(agent.name().to_owned(), agent);
        }
        if let Some(classes) = fields.get("data_classes") {
            payload::check_sources(classes, &agents.values().collect::<Vec<_>>())?;
        }
        let mut policy = Policy {
            agents,
            alerts: fields.items("alerts").iter().map(|node| self.alert(node)).collect::<Result<_, _>>()?,
            metrics_listen: fields.get("metrics").map(daemon::metrics).transpose()?,
            audit: fields.get("audit").map(daemon::audit).transpose()?.unwrap_or_default(),
            proxy: fields.get("proxy").map(|node| self.proxy(node)).transpose()?,
            warnings,
            hash: String::new(),
        };
        policy.warnings.extend(review::daemon(&policy, &self.data_classes));
        Ok(policy.hashed())
    }

    fn path(&self, text: &str) -> Result<PathBuf, Invalid> {
        if text.starts_with(['~', '$']) {
            return Err(Invalid(format!("{} is not expanded; write the path in full", quote(text))));
        }
        Ok(self.folder.join(word(text)?).components().collect())
    }
}

/// Any text that is not empty and is safe to print.
fn word(text: &str) -> Result<String, Invalid> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err(Invalid(format!("{} should be one line of text", quote(text))));
    }
    Ok(text.into())
}

fn flag(text: &str) -> Result<bool, Invalid> {
    let words =
        [("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];
    choose("value", text, &words)
}

fn count<T: std::str::FromStr>(text: &str) -> Result<T, Invalid> {
    let cause = "is not a whole number in range; write digits alone, like 1000";
    text.replace('_', "").parse().map_err(|_| Invalid(format!("{} {cause}", quote(text))))
}

fn size(text: &str) -> Result<u64, Invalid> {
    text.parse().map(|ByteSize(bytes)| bytes)
}
