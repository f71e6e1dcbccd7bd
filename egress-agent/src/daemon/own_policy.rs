//! The daemon's own policy: the one that it starts on, and reloads.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use egress_audit::{Actor, Event};
use egress_proto::{Accept, Unaccepted};
use egress_session::Fault;
use egress_system::instance::Instance;
use egress_system::policy_file::{self, LoadedPolicy};

use super::changes::UNRECORDED;
use super::settings::Settings;
use super::{Daemon, accepted};
use crate::users::actor;

/// The policy to start on: the file's, or with a fault the last good one. An error means that there is neither.
pub(crate) fn at_start(
    instance: &Instance,
    file: &Path,
    accept: &Accept,
) -> Result<(LoadedPolicy, Option<Fault>)> {
    let error = match read(instance, file, accept) {
        Ok(policy) => return Ok((policy, None)),
        Err(error) => error,
    };
    let Ok(Some(last)) = accepted::last(instance, file) else { return Err(error) };
    let cure = if error.is::<Unaccepted>() {
        format!("if you made these changes, run: {}", instance.command("reload --accept"))
    } else {
        format!("mend it and run: {}", instance.command("reload"))
    };
    let message = format!("the daemon runs on its last good policy: {error:#}; {cure}");
    Ok((last, Some(Fault { agent: None, file: Some(file.into()), message })))
}

impl Daemon {
    /// Whatever cannot be used closes only what depends on it.
    pub(super) fn start_on(&'static self, policy: Arc<LoadedPolicy>) {
        let settings = self.load_settings(policy.clone());
        let faults = [settings.faults.clone(), self.faults_of_agents(&policy)].concat();
        self.outputs.recorder.write_or_keep(self.policy_event(&policy, actor(0), None));
        self.take_up(policy, settings);
        faults.into_iter().for_each(|fault| self.report(fault));
    }

    /// Reads the policy file again. If it brings anything that cannot be used, the old policy stays in force.
    pub(crate) fn reload(
        &'static self,
        by: Actor,
        why: Option<String>,
        accept: &Accept,
    ) -> Result<Vec<String>> {
        let file = self
            .policy_file
            .as_ref()
            .context("this daemon was started on demand, and has no policy to reload")?;
        let _changes = self.changes.lock();
        let (policy, settings, faults) =
            self.prepare(file, accept).context("the old policy stays in force").inspect_err(|error| {
                self.fault(None, Some(file), format!("a reload failed; {error:#}"));
            })?;
        let event = self.policy_event(&policy, by, why);
        self.outputs.recorder.write(&event).context(UNRECORDED)?;
        let mut lines = match event {
            Event::Policy { changes, .. } if !changes.is_empty() => changes,
            _ => vec!["nothing changed".into()],
        };
        let warnings = policy.warnings().iter().chain(faults.iter().map(|fault| &fault.message));
        lines.extend(warnings.map(|warning| format!("warning: {warning}")));
        self.take_up(policy, settings);
        for sandbox in self.sandboxes.all() {
            self.refresh(&sandbox);
            lines.extend(self.fixed_at_start(&sandbox));
        }
        Ok(lines)
    }

    /// A fault that the old policy has too is no ground to refuse: it would hold up every other agent's changes.
    fn prepare(&self, file: &Path, accept: &Accept) -> Result<(Arc<LoadedPolicy>, Settings, Vec<Fault>)> {
        let policy = Arc::new(read(&self.instance, file, accept)?);
        self.check_added_secrets(&policy)?;
        let settings = self.load_settings(policy.clone());
        let faults = [settings.faults.clone(), self.faults_of_agents(&policy)].concat();
        if let Some(old) = self.policy().filter(|_| !faults.is_empty()) {
            let known = [self.faults_of_agents(&old), self.load_settings(old).faults].concat();
            if let Some(fault) = faults.iter().find(|fault| !known.contains(fault)) {
                bail!("{}", fault.message);
            }
        }
        Ok((policy, settings, faults))
    }

    fn faults_of_agents(&self, policy: &LoadedPolicy) -> Vec<Fault> {
        policy.agents().filter_map(|agent| self.inspection.check(agent, &policy.files).err()).collect()
    }

    fn policy_event(&self, policy: &LoadedPolicy, by: Actor, why: Option<String>) -> Event {
        let old = self.previous_policy();
        let changes = match &old {
            Some(old) => policy.changes_from(old),
            None => policy.agents().flat_map(|agent| agent.changes_from(None)).collect(),
        };
        Event::Policy {
            policy: policy.hash().into(),
            previous: old.as_ref().map(|old| old.hash().into()),
            file: self.policy_file.iter().map(|file| file.to_string_lossy()).collect(),
            changes: changes.iter().map(ToString::to_string).collect(),
            by,
            why,
        }
    }

    fn take_up(&'static self, policy: Arc<LoadedPolicy>, settings: Settings) {
        policy.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        self.apply_settings(settings);
        if let Err(error) = accepted::remember(&self.instance, &policy) {
            let cure = self.instance.command("reload");
            self.fault(
                None,
                None,
                format!("no copy of the policy was kept: {error:#}; mend that and run: {cure}"),
            );
        }
        self.note_own_policy(&policy);
        *self.policy.write() = Some(policy);
    }
}

fn read(instance: &Instance, file: &Path, accept: &Accept) -> Result<LoadedPolicy> {
    let policy = policy_file::load(policy_file::read_file(file)?, &instance.state_dir)?;
    accepted::check(instance, &policy, accept)?;
    Ok(policy)
}
