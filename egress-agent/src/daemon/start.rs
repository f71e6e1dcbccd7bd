//! What a wrapper may have, and putting the wall around it.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, anyhow, bail, ensure};
use egress_audit::Event;
use egress_common::Binding;
use egress_policy::{Agent, Mode, Network};
use egress_proto::paths::DEFAULT_STATE_DIR;
use egress_proto::{Accept, Guard, MAX_UNIX_SOCKETS, Plan, PolicyFile, Start};
use egress_sandbox::unix_guard;
use egress_system::cgroup::Cgroup;
use egress_system::policy_file::{self, LoadedPolicy};
use egress_system::process::{NetworkNamespace, field, pid_of};

use super::changes::actor;
use super::session::{Rules, Spec};
use super::{Daemon, Session, accepted};
use crate::control::Peer;
use crate::inspect::Inspection;

/// So that one user cannot take every slot.
const MAX_PER_USER: usize = 512;

impl Daemon {
    /// Decides what a wrapper may have, and makes its cgroup, which denies everything for now.
    pub(crate) fn start(
        &'static self,
        peer: &Peer,
        mut start: Start,
    ) -> Result<Option<(Arc<Session>, Plan)>> {
        let _changes = self.changes.lock();
        if self.leaving.is_cancelled() {
            return Ok(None);
        }
        ensure!(
            peer.uid == 0 || start.policy.is_none() && start.overrides.is_none() && start.uid == peer.uid,
            "only root may bring a policy"
        );
        let brought =
            start.policy.take().map(|policy| self.admit_policy(policy, &start.accept)).transpose()?;
        start.policy = brought.as_ref().map(|policy| policy.source.clone());
        let (agent, from_daemon) = self.choose_agent(peer, &start, brought.as_deref())?;
        let overrides = start.overrides.clone().unwrap_or_default();
        let (agent, mut warnings) = agent.with_overrides(&overrides)?;
        self.note_run(agent.name(), brought.as_deref(), overrides);
        if let Some(policy) = if from_daemon { self.policy() } else { brought.clone() } {
            Inspection::check_files(&agent, &policy.files).map_err(|fault| anyhow!(fault.message))?;
        }
        ensure!(
            agent.unix_sockets().len() <= MAX_UNIX_SOCKETS,
            "at most {MAX_UNIX_SOCKETS} Unix sockets can be listed"
        );
        warnings.extend(warnings_of(&agent, brought.as_deref()));
        let account = self.account(agent.name())?;
        self.turn_day(&account);
        if let Some(stop) = &account.ledger.lock().stop {
            let explained = self.explain_stop(agent.name(), stop);
            ensure!(!stop.pauses(), "{explained}");
            warnings.push(explained);
        }

        let (id, binding) = self.free_place(peer.uid)?;
        let spec = Spec {
            cgroup: peer.cgroup.for_sandbox(&id),
            session: id,
            agent: agent.name().into(),
            from_daemon,
            lost: false,
            nesting: self.guard(agent.nesting()) != self.guard(false),
            slot: binding.slot,
            kernel_id: binding.id,
            meter: account.index,
            wrapper: peer.pid,
            caller: peer.uid,
            network: agent.network(),
            unix_sockets: agent.unix_sockets(),
            started: jiff::Timestamp::now(),
            start,
        };
        let rules = Rules::of(self, &spec, brought.as_deref(), &account)?;
        let session = Session::new(self, spec, brought, account, rules)?;
        warnings.extend(session.inspector().loss());
        let mut plan = self.plan(&session, warnings);
        let prepared = session.create().and_then(|()| {
            let may_change = from_daemon || would_inspect_a_grant(&agent);
            crate::gateway::payload::prepare(&self.ca, &session.agent(), session.uid, may_change, &mut plan)?;
            self.record_change(&session, &agent, actor(peer.person()))
                .and_then(|()| self.recorder.write(&start_event(&session, peer)))
                .context("the audit log cannot take the record")
        });
        if let Err(error) = prepared {
            session.remove();
            return Err(error);
        }
        self.record_rules(&session.agent(), Some(&session.id));
        self.sessions.write().insert(binding.id, session.clone());
        Ok(Some((session, plan)))
    }

    /// Checks a policy that root has brought, keeps a copy, and puts its settings for the daemon into force.
    fn admit_policy(&'static self, policy: PolicyFile, accept: &Accept) -> Result<Arc<LoadedPolicy>> {
        let policy = Arc::new(policy_file::load(policy, &self.instance.state_dir)?);
        accepted::check(&self.instance, &policy, accept)?;
        self.check_added_secrets(&policy)?;
        self.use_brought_settings(&policy)?;
        accepted::remember(&self.instance, &policy)?;
        Ok(policy)
    }

    pub(super) fn guard(&self, nesting: bool) -> Guard {
        unix_guard::best(self.kernel.guards_unix_sockets(), nesting)
    }

    /// The agent before any flags, and whether it is the daemon's own.
    fn choose_agent(
        &self,
        peer: &Peer,
        start: &Start,
        brought: Option<&LoadedPolicy>,
    ) -> Result<(Agent, bool)> {
        let (name, own) = (start.agent.as_deref(), self.policy());
        if let Some(policy) = brought {
            return Ok((policy.agent(name)?.clone(), false));
        }
        let listed = own.as_ref().map(|policy| policy.agent(name));
        let brings_rules =
            start.overrides.as_ref().is_some_and(|flags| flags.observe || !flags.allow.is_empty());
        let agent = match listed {
            Some(Ok(agent)) if name.is_some() || !brings_rules => agent,
            Some(Err(error)) if !brings_rules => return Err(error.into()),
            _ if start.overrides.is_some() => return Ok((Agent::empty(name.unwrap_or("default"))?, false)),
            _ => bail!(
                "the daemon has no policy; start egress-agent, or as root use --policy, --allow or --observe"
            ),
        };
        if let Some(user) = unlisted_user(agent, peer.uid) {
            bail!("agent `{}` does not list {user} in its `users`", agent.name());
        }
        Ok((agent.clone(), true))
    }

    fn free_place(&self, caller: u32) -> Result<(String, Binding)> {
        let sessions = self.sessions.read();
        let own = sessions.values().filter(|session| session.spec.caller == caller).count();
        ensure!(
            caller == 0 || own < MAX_PER_USER,
            "one user may run at most {MAX_PER_USER} sandboxes at once"
        );
        let taken: BTreeSet<u32> = sessions.values().map(|session| session.spec.slot).collect();
        let slots = self.kernel.sandboxes.len() as u32;
        let slot = (0..slots).find(|slot| !taken.contains(slot));
        let slot = slot.with_context(|| format!("at most {slots} sandboxes can run at once"))?;
        loop {
            let random = getrandom::u64()?;
            if random as u32 != 0 && !sessions.contains_key(&(random as u32)) {
                return Ok((format!("{random:016x}"), Binding { slot, id: random as u32 }));
            }
        }
    }

    fn plan(&self, session: &Session, warnings: Vec<String>) -> Plan {
        let (agent, own) = (session.agent(), self.policy());
        let mut hidden: BTreeSet<PathBuf> =
            [self.instance.state_dir.clone(), DEFAULT_STATE_DIR.into()].into();
        let mut secrets = self.secret_files();
        secrets.extend(session.brought.iter().flat_map(|policy| policy.secret_files()));
        hidden.extend(secrets.iter().cloned());
        let mut read_only: Vec<PathBuf> = self.policy_file.iter().cloned().collect();
        read_only.extend(session.spec.start.policy.iter().map(|brought| brought.file.clone()));
        for agent in own.iter().flat_map(|policy| policy.agents()).chain([&agent]) {
            read_only.extend(agent.rego().map(PathBuf::from));
            read_only.extend(agent.allow_rules().filter_map(|rule| rule.payload().ca.clone()));
        }
        Plan {
            session: session.id.clone(),
            network: session.spec.network,
            unix_sockets: agent.unix_sockets(),
            unix_guard: self.guard(agent.nesting()),
            share: session.share(),
            hidden: hidden.into_iter().collect(),
            secrets: secrets.into_iter().collect(),
            read_only,
            replaced: Vec::new(),
            overlays: Vec::new(),
            environment: Vec::new(),
            on_demand: self.policy_file.is_none(),
            warnings,
        }
    }
}

impl Session {
    /// Opens the wall's gates for the process that the wrapper has made, after checking that it is that.
    pub(crate) fn confine(self: &Arc<Self>, init: &OwnedFd) -> Result<()> {
        let pid = pid_of(init)?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let words = |name| field(&status, name).unwrap_or_default().split_whitespace().collect::<Vec<_>>();
        ensure!(words("PPid") == [self.spec.wrapper.to_string()], "process {pid} is not the wrapper's child");
        ensure!(
            matches!(words("NSpid")[..], [_, .., "1"]),
            "process {pid} is not the first of a PID namespace"
        );
        let caller = self.spec.caller.to_string();
        ensure!(self.spec.caller == 0 || words("Uid") == [&caller; 4], "process {pid} is not the caller's");
        let network = NetworkNamespace::of(pid)?;
        if self.spec.network == Network::Isolated {
            ensure!(
                !network.is(&NetworkNamespace::of(self.spec.wrapper)?)?,
                "process {pid} has no network of its own"
            );
        }
        if Cgroup::of(pid)? != self.spec.cgroup {
            self.spec.cgroup.add(pid)?;
        }
        // The number meant this process throughout only if it still does.
        ensure!(pid_of(init)? == pid, "the process is gone");
        self.slot.init_pid.store(pid.into(), SeqCst);
        self.serve(network)
    }

    pub(super) fn serve(self: &Arc<Self>, network: NetworkNamespace) -> Result<()> {
        self.apply_rules()?;
        crate::gateway::open(self, network)?;
        crate::control::server::serve_inside(self)?;
        crate::control::unix_flows::serve(self)?;
        let ledger = self.account.ledger.lock();
        if ledger.stop.is_none() {
            // The last daemon may have died in the middle of a thaw.
            return self.spec.cgroup.freeze(false);
        }
        drop(ledger);
        self.follow_stop();
        Ok(())
    }
}

fn warnings_of(agent: &Agent, brought: Option<&LoadedPolicy>) -> Vec<String> {
    let mut warnings: Vec<String> = brought.iter().flat_map(|policy| policy.warnings()).cloned().collect();
    if agent.mode() == Mode::Observe {
        let name = agent.name();
        warnings.push(format!(
            "observe mode: WHAT THE POLICY WOULD DENY PASSES, and data can leave; package registries, metadata addresses and Unix sockets stay closed, and budgets hold. Next: sudo egress learn --agent {name}"
        ));
    }
    warnings
}

/// The user's name, if that user may not start the agent.
pub(super) fn unlisted_user(agent: &Agent, uid: u32) -> Option<String> {
    let user = (uid != 0).then(|| actor(uid).user)?;
    let listed = agent.users().iter().any(|listed| *listed == user || *listed == uid.to_string());
    (!listed).then_some(user)
}

/// Whether a host that is granted later could be the agent's first payload rule.
fn would_inspect_a_grant(agent: &Agent) -> bool {
    agent.data_classes().iter().any(|class| !class.shown_by.is_empty())
        || agent.with_grant("any.example", u64::MAX).is_ok_and(|granted| granted.inspects_payloads())
}

fn start_event(session: &Session, peer: &Peer) -> Event {
    let agent = session.agent();
    let limits = serde_json::to_value(agent.budget()).ok().filter(|_| *agent.budget() != Default::default());
    let budget = limits.map(|mut limits| {
        limits.as_object_mut().into_iter().for_each(|limits| limits.retain(|_, limit| !limit.is_null()));
        limits
    });
    Event::Start {
        agent: agent.name().into(),
        session: session.id.clone(),
        uid: session.uid,
        policy: agent.hash().into(),
        network: session.spec.network.to_string(),
        mode: agent.mode().to_string(),
        program: session.spec.start.program.clone(),
        budget,
        by: actor(peer.person()),
    }
}
