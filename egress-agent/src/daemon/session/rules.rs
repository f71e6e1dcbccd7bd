//! The policy in force for one sandbox: where it comes from, and what follows when it changes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use egress_common::flag;
use egress_policy::{Agent, Listen, Mode, Network};
use egress_proto::{Reply, TimedGrant};
use egress_system::policy_file::{FileAccess, LoadedPolicy};

use super::{Session, Spec};
use crate::daemon::account::Account;
use crate::daemon::start::unlisted_user;
use crate::daemon::{Daemon, now};
use crate::inspect::Inspector;
use crate::proxy::Proxy;

pub(in crate::daemon) struct Rules {
    agent: Agent,
    inspector: Arc<Inspector>,
    proxy: Option<Proxy>,
    cut: Option<Cut>,
}

/// Why a running sandbox has no rules.
#[derive(Clone, PartialEq)]
struct Cut {
    why: String,
    /// Whether damage is the cause, and not the policy.
    is_fault: bool,
}

impl Rules {
    /// The agent as its policy has it, then the flags of `egress-run`, then timed grants.
    pub(in crate::daemon) fn of(
        daemon: &Daemon,
        spec: &Spec,
        brought: Option<&LoadedPolicy>,
        account: &Account,
    ) -> Result<Self> {
        let file = spec.file(&daemon.instance);
        ensure!(
            !spec.lost && brought.is_some() == spec.start.policy.is_some(),
            "{} is missing or damaged; end the sandbox and start it again",
            file.display()
        );
        let own = daemon.policy();
        let source = match spec.from_daemon {
            true => Some(own.as_deref().context("this daemon has no policy; start egress-agent")?),
            false => brought,
        };
        let base = match source.map(|policy| policy.agent(Some(&spec.agent))) {
            Some(Ok(agent)) => agent.clone(),
            Some(Err(_)) => {
                return Self::none(daemon, spec, "its agent is no longer in the policy".into(), false);
            }
            None => Agent::empty(&spec.agent)?,
        };
        let (agent, _) = base.with_overrides(&spec.start.overrides.clone().unwrap_or_default())?;
        if let Some(why) = outgrown(spec, &agent) {
            return Self::none(daemon, spec, why, false);
        }
        let agent = TimedGrant::add_all(&account.ledger.lock().grants, agent);
        let proxy = brought.and_then(Proxy::of).or_else(|| Proxy::of(own.as_deref()?));
        let files = source.map(|policy| policy.files.clone()).unwrap_or_default();
        Ok(Self {
            inspector: Arc::new(daemon.inspection.inspector(&agent, &files)?),
            agent,
            proxy,
            cut: None,
        })
    }

    /// A running sandbox whose rules can no longer be put together gets none.
    pub(in crate::daemon) fn of_or_none(
        daemon: &Daemon,
        spec: &Spec,
        brought: Option<&LoadedPolicy>,
        account: &Account,
    ) -> Result<Self> {
        Self::of(daemon, spec, brought, account)
            .or_else(|error| Self::none(daemon, spec, format!("{error:#}"), true))
    }

    fn none(daemon: &Daemon, spec: &Spec, why: String, is_fault: bool) -> Result<Self> {
        let agent = Agent::empty(&spec.agent)?;
        let inspector = Arc::new(daemon.inspection.inspector(&agent, &FileAccess::default())?);
        Ok(Self { agent, inspector, proxy: None, cut: Some(Cut { why, is_fault }) })
    }
}

/// What the sandbox was given at its start, cannot give back, and may no longer have.
fn outgrown(spec: &Spec, agent: &Agent) -> Option<String> {
    if let Some(user) = unlisted_user(agent, spec.caller) {
        Some(format!("`users` no longer lists {user}"))
    } else if spec.network == Network::Host && agent.network() == Network::Isolated {
        Some("it has the host's network, and the policy now says `network: isolated`; start it again".into())
    } else {
        (spec.nesting && !agent.nesting())
            .then(|| "it was started with `nesting`, which the policy no longer has; start it again".into())
    }
}

impl Session {
    /// The effective policy, now.
    pub(crate) fn agent(&self) -> Agent {
        self.rules.read().agent.clone()
    }

    pub(crate) fn inspector(&self) -> Arc<Inspector> {
        self.rules.read().inspector.clone()
    }

    pub(crate) fn proxy(&self) -> Option<Proxy> {
        self.rules.read().proxy.clone()
    }

    /// Why it has no rules, if it has none.
    pub(in crate::daemon) fn cut_off(&self) -> Option<String> {
        self.rules.read().cut.as_ref().map(|cut| cut.why.clone())
    }

    pub(in crate::daemon) fn announce_cut(&self) {
        let Some(Cut { why, is_fault }) = self.rules.read().cut.clone() else { return };
        let message = format!("sandbox {} of {} is cut off: {why}", self.id, self.spec.agent);
        if is_fault {
            let file = self.spec.lost.then(|| self.spec.file(&self.daemon.instance));
            self.daemon.fault(Some(&self.spec.agent), file.as_deref(), message);
        } else {
            self.notices.push(Reply::Note(message));
        }
    }

    /// Takes up a changed policy or grant.
    pub(in crate::daemon) fn refresh(self: &Arc<Self>) {
        let was_cut = self.cut_off();
        if let Ok(rules) = Rules::of_or_none(self.daemon, &self.spec, self.brought.as_deref(), &self.account)
        {
            if self.is_running() {
                self.daemon.record_rules(&rules.agent, Some(&self.id));
            }
            *self.rules.write() = Arc::new(rules);
            crate::gateway::rules_replaced(self);
        }
        self.reapply_rules();
        crate::gateway::follow_listeners(self);
        if self.cut_off() != was_cut {
            self.announce_cut();
        }
    }

    /// Takes up the end of a grant or an exception, and a changed `/etc/hosts`.
    pub(in crate::daemon) fn follow_expiry(&self, hosts_changed: bool) {
        if hosts_changed || self.grants_are_stale(now()) {
            self.reapply_rules();
        }
    }

    /// What a reload cannot change while the sandbox runs.
    pub(in crate::daemon) fn fixed_at_start(&self) -> Vec<String> {
        let (id, network, agent) = (&self.id, self.spec.network, self.agent());
        if let Some(why) = self.cut_off() {
            return vec![format!("sandbox {id} is cut off: {why}")];
        }
        let kept = (agent.network() != network)
            .then(|| format!("sandbox {id} keeps `network: {network}` until it is restarted"));
        let distrusts = self.lacks_for_payload_rules(&agent);
        let added = agent.unix_sockets().into_iter().filter(|path| !self.spec.unix_sockets.contains(path));
        let sockets =
            added.map(|path| format!("sandbox {id} cannot reach {} until it is restarted", path.display()));
        kept.into_iter().chain(distrusts).chain(sockets).collect()
    }

    /// Makes the kernel's view follow the rules, and ends the flows that they no longer allow.
    pub(in crate::daemon) fn apply_rules(&self) -> Result<()> {
        let agent = self.agent();
        self.write_limits();
        self.set_flag(flag::STEER_ALL, agent.mode() == Mode::Observe);
        self.set_flag(flag::LISTEN_ANY, *agent.listen() == Listen::Auto);
        let written = self.rewrite_grants();
        self.lookups.forget_all();
        self.end_revoked_flows();
        written
    }

    fn reapply_rules(&self) {
        if let Err(error) = self.apply_rules() {
            // What the kernel holds is then unknown, and could be too much.
            let _ = self.spec.cgroup.kill();
            self.daemon.fault(
                Some(&self.spec.agent),
                None,
                format!("sandbox {} was ended: {error:#}", self.id),
            );
        }
    }
}
