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
use egress_gateway::inspect::Inspection;
use egress_policy::{Agent, Mode, Network};
use egress_proto::paths::DEFAULT_STATE_DIR;
use egress_proto::{Accept, Guard, MAX_UNIX_SOCKETS, Plan, PolicyFile, Start};
use egress_sandbox::unix_guard;
use egress_system::cgroup::Cgroup;
use egress_system::policy_file::{self, LoadedPolicy};
use egress_system::process::{NetworkNamespace, field, pid_of};

use super::{Daemon, accepted};
use crate::connection::Peer;
use crate::sandbox::{Sandbox, Spec};
use crate::sandbox_sockets;
use crate::users::{actor, unlisted_user};

/// So that one user cannot take every slot.
const MAX_PER_USER: usize = 512;

impl Daemon {
    /// Decides what a wrapper may have, and makes its cgroup, which denies everything for now.
    pub(crate) fn start(
        &'static self,
        peer: &Peer,
        mut start: Start,
    ) -> Result<Option<(Arc<Sandbox>, Plan)>> {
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
        let (account, meter) = self.accounts.with_meter(agent.name(), None)?;
        account.turn_day();
        if let Some(stop) = account.stopped() {
            let explained = account.explain(&stop);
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
            meter,
            wrapper: peer.pid,
            caller: peer.uid,
            network: agent.network(),
            unix_sockets: agent.unix_sockets(),
            started: jiff::Timestamp::now(),
            start,
        };
        let rules = self.rules_of(&spec, brought.as_deref(), &account)?;
        warnings.extend(rules.inspector.loss());
        let sandbox = Sandbox::new(&self.instance, &self.kernel, spec, brought, account, rules)?;
        let mut plan = self.plan(&sandbox, warnings);
        let prepared = sandbox.create(&self.instance).and_then(|()| {
            let may_change = from_daemon || would_inspect_a_grant(&agent);
            egress_gateway::prepare(
                &self.shared.ca,
                &sandbox.agent(),
                sandbox.spec.start.uid,
                may_change,
                &mut plan,
            )?;
            self.record_change(&sandbox, &agent, actor(peer.person()))
                .and_then(|()| self.outputs.recorder.write(&start_event(&sandbox, peer)))
                .context("the audit log cannot take the record")
        });
        if let Err(error) = prepared {
            sandbox.remove();
            return Err(error);
        }
        self.record_rules(&sandbox.agent(), Some(sandbox.id()));
        self.sandboxes.insert(sandbox.clone());
        Ok(Some((sandbox, plan)))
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
        let sandboxes = self.sandboxes.all();
        let own = sandboxes.iter().filter(|sandbox| sandbox.spec.caller == caller).count();
        ensure!(
            caller == 0 || own < MAX_PER_USER,
            "one user may run at most {MAX_PER_USER} sandboxes at once"
        );
        let taken: BTreeSet<u32> = sandboxes.iter().map(|sandbox| sandbox.spec.slot).collect();
        let slots = self.kernel.sandboxes.len() as u32;
        let slot = (0..slots).find(|slot| !taken.contains(slot));
        let slot = slot.with_context(|| format!("at most {slots} sandboxes can run at once"))?;
        loop {
            let random = getrandom::u64()?;
            if random as u32 != 0 && self.sandboxes.get(random as u32).is_none() {
                return Ok((format!("{random:016x}"), Binding { slot, id: random as u32 }));
            }
        }
    }

    fn plan(&self, sandbox: &Sandbox, warnings: Vec<String>) -> Plan {
        let (agent, own) = (sandbox.agent(), self.policy());
        let mut hidden: BTreeSet<PathBuf> =
            [self.instance.state_dir.clone(), DEFAULT_STATE_DIR.into()].into();
        let mut secrets = self.secret_files();
        secrets.extend(sandbox.brought.iter().flat_map(|policy| policy.secret_files()));
        hidden.extend(secrets.iter().cloned());
        let mut read_only: Vec<PathBuf> = self.policy_file.iter().cloned().collect();
        read_only.extend(sandbox.spec.start.policy.iter().map(|brought| brought.file.clone()));
        for agent in own.iter().flat_map(|policy| policy.agents()).chain([&agent]) {
            read_only.extend(agent.rego().map(PathBuf::from));
            read_only.extend(agent.allow_rules().filter_map(|rule| rule.payload().ca.clone()));
        }
        Plan {
            session: sandbox.id().into(),
            network: sandbox.spec.network,
            unix_sockets: agent.unix_sockets(),
            unix_guard: self.guard(agent.nesting()),
            share: sandbox.share(),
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

    /// Opens the wall's gates for the process that the wrapper has made, after checking that it is that.
    pub(crate) fn confine(&self, sandbox: &Arc<Sandbox>, init: &OwnedFd) -> Result<()> {
        let pid = pid_of(init)?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let words = |name| field(&status, name).unwrap_or_default().split_whitespace().collect::<Vec<_>>();
        ensure!(
            words("PPid") == [sandbox.spec.wrapper.to_string()],
            "process {pid} is not the wrapper's child"
        );
        ensure!(
            matches!(words("NSpid")[..], [_, .., "1"]),
            "process {pid} is not the first of a PID namespace"
        );
        let caller = sandbox.spec.caller.to_string();
        ensure!(
            sandbox.spec.caller == 0 || words("Uid") == [&caller; 4],
            "process {pid} is not the caller's"
        );
        let network = NetworkNamespace::of(pid)?;
        if sandbox.spec.network == Network::Isolated {
            ensure!(
                !network.is(&NetworkNamespace::of(sandbox.spec.wrapper)?)?,
                "process {pid} has no network of its own"
            );
        }
        if Cgroup::of(pid)? != sandbox.spec.cgroup {
            sandbox.spec.cgroup.add(pid)?;
        }
        // The number meant this process throughout only if it still does.
        ensure!(pid_of(init)? == pid, "the process is gone");
        sandbox.wall.slot.init_pid.store(pid.into(), SeqCst);
        self.serve(sandbox, network)
    }

    pub(super) fn serve(&self, sandbox: &Arc<Sandbox>, network: NetworkNamespace) -> Result<()> {
        let gateway = sandbox.serve(&self.shared, network)?;
        sandbox_sockets::serve_tools(sandbox, gateway.tools.clone(), self.events.clone())?;
        sandbox_sockets::serve_unix_flows(sandbox)?;
        sandbox.session.follow_account()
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

/// Whether a host that is granted later could be the agent's first payload rule.
fn would_inspect_a_grant(agent: &Agent) -> bool {
    agent.data_classes().iter().any(|class| !class.shown_by.is_empty())
        || agent.with_grant("any.example", u64::MAX).is_ok_and(|granted| granted.inspects_payloads())
}

fn start_event(sandbox: &Sandbox, peer: &Peer) -> Event {
    let agent = sandbox.agent();
    let limits = serde_json::to_value(agent.budget()).ok().filter(|_| *agent.budget() != Default::default());
    let budget = limits.map(|mut limits| {
        limits.as_object_mut().into_iter().for_each(|limits| limits.retain(|_, limit| !limit.is_null()));
        limits
    });
    Event::Start {
        agent: agent.name().into(),
        session: sandbox.id().into(),
        uid: sandbox.spec.start.uid,
        policy: agent.hash().into(),
        network: sandbox.spec.network.to_string(),
        mode: agent.mode().to_string(),
        program: sandbox.spec.start.program.clone(),
        budget,
        by: actor(peer.person()),
    }
}
