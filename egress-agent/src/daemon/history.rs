//! Puts each change of what an agent may do on record, however it came about: by a reload, a restart, a flag or
//! another `--policy`. `previous/` keeps what the next change is compared with.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use egress_audit::{Actor, Event};
use egress_policy::{Agent, Change, Overrides};
use egress_proto::PolicyFile;
use egress_system::files::{remove_file, replace_file};
use egress_system::policy_file::LoadedPolicy;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Daemon;
use crate::helper::Helper;
use crate::sandbox::Sandbox;

/// No agent's file has this name.
const OWN_POLICY: &str = "_daemon.json";

/// What an agent's last sandbox ran under, when that was not the daemon's own policy for it.
#[derive(Serialize, Deserialize)]
struct Previous {
    hash: String,
    policy: Option<PolicyFile>,
    overrides: Overrides,
}

impl Daemon {
    /// The daemon's own policy, or until it has one that of the last daemon that had.
    pub(super) fn previous_policy(&self) -> Option<Arc<LoadedPolicy>> {
        let stored = || self.read_previous::<PolicyFile>(&self.previous_file(OWN_POLICY));
        self.policy().or_else(|| self.helper.load(stored()?).ok())
    }

    /// Call it once the `policy` record is written, and before `new` becomes the daemon's own.
    pub(super) fn note_own_policy(&self, new: &LoadedPolicy) {
        let old = self.previous_policy();
        let old_agent = |name| old.as_ref().and_then(|old| old.agent(Some(name)).ok());
        // That record tells of these agents, so their next sandboxes are compared with the new policy.
        for agent in
            new.agents().filter(|agent| old_agent(agent.name()).map(Agent::hash) != Some(agent.hash()))
        {
            let _ = remove_file(&self.previous_of(agent.name()));
        }
        let removed =
            old.iter().flat_map(|old| old.agents()).filter(|old| new.agent(Some(old.name())).is_err());
        for agent in removed.filter_map(|agent| Agent::empty(agent.name()).ok()) {
            self.record_rules(&agent, None);
        }
        new.agents().for_each(|agent| self.record_rules(agent, None));
        self.write_previous(&self.previous_file(OWN_POLICY), &new.source);
    }

    /// Records how `agent`, which is a new sandbox's policy before any grants, differs from what that agent last had.
    pub(super) fn record_change(&self, sandbox: &Sandbox, agent: &Agent, by: Actor) -> io::Result<()> {
        let (name, file) = (agent.name(), self.previous_of(agent.name()));
        let (previous, old) = match self.read_previous::<Previous>(&file) {
            Some(last) if last.hash == agent.hash() => return Ok(()),
            Some(last) => (Some(last.hash.clone()), last.agent(name, &self.helper).ok()),
            None => {
                let listed = self.previous_policy().and_then(|own| own.agent(Some(name)).ok().cloned());
                (listed.as_ref().map(|listed| listed.hash().to_owned()), listed)
            }
        };
        if previous.as_deref() == Some(agent.hash()) {
            return Ok(());
        }
        let mut changes = Vec::from_iter(agent.changes_from(old.as_ref()).iter().map(Change::to_string));
        if changes.is_empty() {
            changes.push(format!("changes {name}: the policy differs in a way that no line here names"));
        }
        let source = if sandbox.spec.from_daemon { self.policy() } else { sandbox.brought.clone() };
        self.outputs.recorder.write(&Event::SandboxPolicy {
            agent: name.into(),
            session: sandbox.id().into(),
            policy: agent.hash().into(),
            previous,
            file: source.iter().map(|policy| policy.source.file.to_string_lossy()).collect(),
            changes,
            by,
        })?;
        let (policy, overrides) =
            (source.map(|policy| policy.source.clone()), sandbox.spec.start.overrides.clone());
        self.write_previous(
            &file,
            &Previous { hash: agent.hash().into(), policy, overrides: overrides.unwrap_or_default() },
        );
        Ok(())
    }

    /// Records an effective policy that is in force, unless that is on record. A failure is made up for by
    /// [`Daemon::record_all_rules`].
    pub(super) fn record_rules(&self, agent: &Agent, session: Option<&str>) {
        self.outputs.recorder.write_rules(agent, session);
    }

    /// Catches up with adopted sandboxes, with what a full disk refused, and with a new log file under retention.
    pub(super) fn record_all_rules(&self) {
        // Otherwise a policy that is being replaced could be recorded after its successor.
        let Some(_changes) = self.changes.try_lock() else { return };
        self.policy()
            .iter()
            .flat_map(|policy| policy.agents())
            .for_each(|agent| self.record_rules(agent, None));
        for sandbox in self.sandboxes.all().iter().filter(|sandbox| sandbox.is_running()) {
            self.record_rules(&sandbox.agent(), Some(sandbox.id()));
        }
    }

    fn read_previous<T: DeserializeOwned>(&self, file: &Path) -> Option<T> {
        let read = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            stored => stored.and_then(|stored| Ok(serde_json::from_slice(&stored)?)),
        };
        read.inspect_err(|error| {
            let _ = remove_file(file);
            let message = format!(
                "{} was damaged ({error}) and is removed, so the next `policy` record may list as new what is not; \
                 `egress audit policy` shows what was allowed before",
                file.display()
            );
            self.fault(None, Some(file), message);
        })
        .ok()
    }

    fn write_previous(&self, file: &Path, content: &impl Serialize) {
        let write = || replace_file(file, &serde_json::to_vec(content)?);
        if let Err(error) = write() {
            // An older content could hide the next change.
            let _ = remove_file(file);
            tracing::warn!("the next `policy` record may list as new what is not: {error:#}");
        }
    }

    fn previous_of(&self, agent: &str) -> PathBuf {
        self.previous_file(&format!("{agent}.json"))
    }

    fn previous_file(&self, name: &str) -> PathBuf {
        self.instance.state_dir.join("previous").join(name)
    }
}

impl Previous {
    fn agent(self, name: &str, helper: &Arc<Helper>) -> Result<Agent> {
        let base = match self.policy {
            Some(policy) => helper.load(policy)?.agent(Some(name))?.clone(),
            None => Agent::empty(name)?,
        };
        Ok(base.with_overrides(&self.overrides)?.0)
    }
}
