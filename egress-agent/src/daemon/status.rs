//! The daemon's state as `egress status` and the metrics show it.

use anyhow::{Context, Result, ensure};
use egress_policy::{Agent, Mode};
use egress_proto::{AgentStatus, RuleSources, SandboxStatus, Status};
use egress_system::policy_file;
use jiff::Timestamp;

use super::Daemon;
use super::start::unlisted_user;
use crate::alerts::{AgentGauges, Snapshot};

const DENIALS_SHOWN: usize = 5;

impl Daemon {
    /// Root sees every agent, and anyone else those that list them or that they run.
    pub(crate) fn status(&self, uid: u32) -> Status {
        let known =
            self.known_names().into_iter().filter_map(|name| Some(self.known_agent(&name).ok()?.agent));
        let visible = known.filter(|agent| self.is_visible(agent, uid));
        Status {
            log_fault: self.recorder.fault(),
            agents: visible.filter_map(|agent| self.agent_status(&agent)).collect(),
            unix_guard: Some(self.guard(false)),
        }
    }

    /// A policy may hold secrets, so a user gets one only if they can read its file.
    pub(crate) fn rule_sources(&self, name: Option<String>, uid: u32) -> Result<RuleSources> {
        let name = match (name, self.policy()) {
            (Some(name), _) => name,
            (None, Some(policy)) => policy.agent(None)?.name().into(),
            (None, None) => {
                let mut names = self.known_names();
                names.pop_first().filter(|_| names.is_empty()).context("choose an agent with --agent")?
            }
        };
        let known = self.known_agent(&name)?;
        let policy = known.policy.map(|policy| policy.source.clone());
        let may_read = match &policy {
            Some(policy) => policy_file::is_readable_by(&policy.file, uid),
            None => self.is_visible(&known.agent, uid),
        };
        ensure!(may_read, "you may not read the policy of agent `{name}`; try sudo");
        let grants = self.account(&name)?.ledger.lock().grants.clone();
        Ok(RuleSources { agent: name, policy, overrides: known.overrides, grants })
    }

    fn is_visible(&self, agent: &Agent, uid: u32) -> bool {
        unlisted_user(agent, uid).is_none()
            || self.sessions_of(agent.name()).iter().any(|session| session.spec.caller == uid)
    }

    pub(super) fn gauges(&self) -> Snapshot {
        let Status { log_fault, agents, .. } = self.status(0);
        let gauges = |agent: AgentStatus| AgentGauges {
            stopped: agent.why.is_some(),
            sandboxes: agent.sandboxes.len(),
            open_flows: agent.sandboxes.iter().map(|sandbox| sandbox.open_flows).sum(),
            agent: agent.agent,
            usage: agent.usage,
            budget: agent.budget,
        };
        Snapshot { log_writable: log_fault.is_none(), agents: agents.into_iter().map(gauges).collect() }
    }

    fn agent_status(&self, agent: &Agent) -> Option<AgentStatus> {
        let account = self.account(agent.name()).inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
        self.turn_day(&account);
        let mut sessions = self.sessions_of(agent.name());
        sessions.sort_by_key(|session| session.spec.started);
        let sandboxes = sessions.iter().map(|session| SandboxStatus {
            session: session.id.clone(),
            uid: session.uid,
            pid: session.spec.wrapper,
            program: session.spec.start.program.clone(),
            network: session.spec.network,
            started: session.spec.started,
            open_flows: session.open_flows(),
            cut_off: session.cut_off(),
        });
        let sandboxes = sandboxes.collect();
        let mut recent_denials: Vec<_> =
            sessions.iter().flat_map(|session| session.recent_denials()).collect();
        recent_denials.extend(account.past_denials.lock().iter().cloned());
        recent_denials.sort_by_key(|denial| denial.time);
        recent_denials.drain(..recent_denials.len().saturating_sub(DENIALS_SHOWN));
        let observing = sessions.iter().any(|session| session.agent().mode() == Mode::Observe);
        let mut faults = Vec::from_iter(self.inspection.stores.loss(agent.name()));
        faults.extend(sessions.iter().filter_map(|session| session.freezer_fault()));

        let usage = account.usage();
        let ledger = account.ledger.lock();
        Some(AgentStatus {
            agent: agent.name().into(),
            state: ledger.stop.as_ref().map_or("active", |stop| stop.state()).into(),
            why: ledger.stop.as_ref().map(|stop| self.explain_stop(agent.name(), stop)),
            mode: if observing { Mode::Observe } else { agent.mode() }.to_string(),
            usage,
            budget: agent.budget().clone(),
            grants: ledger.grants.iter().filter(|grant| grant.until > Timestamp::now()).cloned().collect(),
            sandboxes,
            recent_denials,
            faults,
        })
    }
}
