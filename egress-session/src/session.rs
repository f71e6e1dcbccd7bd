//! Puts a session's parts together, and does what takes more than one of them: opening flows, and changing rules.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::Result;
use egress_audit::Event;
use egress_common::{GrantKey, flag};
use egress_policy::{Action, Check, Decision, HostName, Listen, Permit, Reason, Refusal};

use crate::account::{Account, Member};
use crate::addresses::Addresses;
use crate::budget::Budget;
use crate::flows::{Flow, Flows, HeldConnection, Live, revocation};
use crate::follower::Follower;
use crate::journal::{Entry, Journal, Opened};
use crate::ledger::Stop;
use crate::notices::Notices;
use crate::ports::{Advisor, Machine, Services, Wall};
use crate::rules::Rules;
use crate::scope::{Identity, Scope};
use crate::verdicts::{Admitted, NotAdmitted, Verdicts};

pub struct Session {
    pub addresses: Addresses,
    pub budget: Budget,
    pub flows: Arc<Flows>,
    pub notices: Arc<Notices>,
    pub verdicts: Verdicts,
    follower: Arc<Follower>,
    journal: Arc<dyn Journal>,
    scope: Arc<Scope>,
}

impl Session {
    pub fn new(
        identity: Identity,
        rules: Arc<Rules>,
        account: Arc<Account>,
        wall: Arc<dyn Wall>,
        journal: Arc<dyn Journal>,
        advisor: Box<dyn Advisor>,
        machine: Arc<dyn Machine>,
    ) -> Self {
        let scope =
            Arc::new(Scope::new(identity, Services { machine, ..account.services.clone() }, wall, rules));
        let (budget, notices) = (Budget { account, scope: scope.clone() }, Arc::<Notices>::default());
        let flows = Arc::new(Flows::new(budget.clone(), journal.clone()));
        let follower = Follower {
            scope: scope.clone(),
            flows: flows.clone(),
            notices: notices.clone(),
            fault: None.into(),
        };
        Self {
            addresses: Addresses::new(scope.clone(), flows.clone(), journal.clone()),
            verdicts: Verdicts::new(budget.clone(), notices.clone(), advisor),
            follower: follower.into(),
            budget,
            flows,
            notices,
            journal,
            scope,
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.scope.identity
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.scope.rules()
    }

    /// Records a refusal that no rule has made, such as that of a limit.
    pub fn deny(&self, attempt: Decision, refusal: Refusal) -> Decision {
        self.verdicts.deny(&self.rules(), attempt, refusal)
    }

    /// Records that the agent and its user are now held to one account at `provider`.
    pub fn record_pin(&self, provider: &str, source: &str) {
        let Identity { id, agent, uid, .. } = self.identity();
        let (provider, source) = (provider.into(), source.into());
        let pin = Event::Pin { agent: agent.clone(), session: id.clone(), uid: *uid, provider, source };
        self.scope.services.record.write_or_keep(pin);
    }

    /// Admits something that lasts, and can be revoked.
    pub fn open(
        &self,
        by: &Rules,
        attempt: Decision,
        permit: &Permit,
        observed: Option<&Refusal>,
    ) -> Result<Flow, NotAdmitted> {
        self.earn(by, &attempt, permit)?;
        let attempt = Decision { approved: attempt.approved || permit.passage().is_some(), ..attempt };
        // A stream on an approved connection ends with that connection, at any label that came later.
        let held = || by.agent.labels().iter().map(|mark| mark.label.clone()).collect();
        let waived =
            if attempt.approved && permit.passage().is_none() { held() } else { self.pass(by, permit)? };
        let opened = Opened { waived, ..self.opened(&attempt, permit.host().cloned(), permit.check()) };
        let rule = attempt.rule.clone().or_else(|| permit.rule().map(str::to_owned));
        let opens_flow = attempt.event != Action::Connect;
        let attempt = Decision { rule, check: permit.check(), opens_flow, ..attempt };
        // The approval is used up, which has made `by` stale.
        let admitted = match permit.passage() {
            None => self.verdicts.admit(by, attempt, observed)?,
            Some(_) => self
                .by_current_rules(|by| self.verdicts.admit(by, attempt.clone(), observed))
                .map_err(NotAdmitted::Refused)?,
        };
        Ok(self.carry(opened, admitted))
    }

    /// Admits one inspected request. Its connection is listed and can be revoked, so the request is spared the
    /// cost of the table and the journal.
    pub fn open_request(
        &self,
        by: &Rules,
        attempt: Decision,
        permit: &Permit,
        observed: Option<&Refusal>,
    ) -> Result<Flow, NotAdmitted> {
        self.earn(by, &attempt, permit)?;
        let opened = self.opened(&attempt, permit.host().cloned(), permit.check());
        let admitted = self.verdicts.admit(by, Decision { opens_flow: true, ..attempt }, observed)?;
        Ok(Flow::unlisted(self.flows.clone(), Opened { seq: Some(admitted.seq), ..opened }, admitted))
    }

    /// Lists a connection that spends no call and has no record, because each of its requests does.
    pub fn hold(&self, attempt: Decision, permit: &Permit) -> Result<HeldConnection, Reason> {
        let opened = self.opened(&attempt, permit.host().cloned(), permit.check());
        let pass = |()| self.pass(&self.rules(), permit).map_err(|_| Reason::Closed);
        let waived = self
            .budget
            .check_not_stopped()
            .and_then(pass)
            .inspect_err(|reason| drop(self.deny(attempt, (*reason).into())))?;
        let live = self.enter(Opened { key: self.flows.next_carried_key(), waived, ..opened });
        Ok(HeldConnection { flows: self.flows.clone(), live })
    }

    /// Whether a user of the host may connect to a `listen` port. A refusal is then on record, and may have had
    /// to wait for the user's name.
    pub fn check_user(&self, attempt: &Decision, uid: Option<u32>) -> bool {
        let is_admitted = self.scope.admits_user(uid);
        if !is_admitted {
            self.deny_user(attempt.clone(), uid);
        }
        is_admitted
    }

    pub fn deny_user(&self, attempt: Decision, uid: Option<u32>) {
        let name = uid.map(|uid| self.scope.services.machine.user_name(uid));
        let detail = Some(name.unwrap_or_else(|| "the user cannot be told".into()));
        self.deny(Decision { detail, rule: None, ..attempt }, Reason::ListenUserNotAllowed.into());
    }

    /// Admits a connection from the host to a `listen` port.
    pub fn open_inbound(&self, attempt: Decision, user: Option<u32>) -> Result<Flow, Reason> {
        let opened = Opened { user, ..self.opened(&attempt, None, Check::Address) };
        let admitted = self.by_current_rules(|by| self.verdicts.admit(by, attempt.clone(), None))?;
        Ok(self.carry(opened, admitted))
    }

    /// Judges and admits a flow to the Unix socket at `path`, which the wrapper's relay carries.
    pub fn open_unix(&self, path: &Path, pid: Option<u32>, process: Option<String>) -> Result<Flow, Reason> {
        let rule = Some(format!("unix:{}", path.display()));
        let attempt =
            Decision { pid, process, detail: Some(path.display().to_string()), ..Decision::default() };
        let admitted = self.by_current_rules(|by| {
            if by.agent.unix_sockets().iter().any(|listed| listed == path) {
                return self.verdicts.admit(by, Decision { rule: rule.clone(), ..attempt.clone() }, None);
            }
            self.verdicts.deny(
                by,
                attempt.clone(),
                Refusal { suggestion: rule.clone(), ..Reason::UnixSocket.into() },
            );
            Err(NotAdmitted::Refused(Reason::UnixSocket))
        })?;
        Ok(self.carry(
            Opened { unix: Some(path.into()), ..self.opened(&attempt, None, Check::Address) },
            admitted,
        ))
    }

    /// Records a flow that the kernel has let out. Says whether its event may leave the ring.
    pub fn open_direct(
        &self,
        key: u64,
        attempt: Decision,
        ends: (SocketAddr, SocketAddr),
        may_wait: bool,
    ) -> bool {
        // A daemon that was killed may have got this far with it.
        if self.flows.contains(key) {
            return true;
        }
        let host = attempt.host.as_deref().and_then(|host| HostName::parse(host).ok());
        let opened = Opened { key, direct: Some(ends), ..self.opened(&attempt, host, Check::Address) };
        let Some(seq) = self.verdicts.record_direct(attempt, may_wait) else { return may_wait };
        self.enter(Opened { seq: Some(seq), ..opened });
        true
    }

    /// Runs `judge` on the rules in force, and again if they are replaced before it is admitted.
    pub fn by_current_rules<T>(
        &self,
        mut judge: impl FnMut(&Arc<Rules>) -> Result<T, NotAdmitted>,
    ) -> Result<T, Reason> {
        loop {
            match judge(&self.rules()) {
                Ok(admitted) => return Ok(admitted),
                Err(NotAdmitted::Refused(reason)) => return Err(reason),
                Err(NotAdmitted::Stale) => {}
            }
        }
    }

    /// From now on only `rules` admit anything. Follow it with [`Session::apply_rules`].
    pub fn replace_rules(&self, rules: Arc<Rules>) {
        self.scope.replace_rules(rules);
    }

    /// Makes the wall follow the rules, and ends the flows that they no longer allow.
    pub fn apply_rules(&self) -> Result<()> {
        let rules = self.rules();
        self.budget.write_limits();
        self.scope.set_flag(flag::STEER_ALL, rules.observes());
        self.scope.set_flag(flag::LISTEN_ANY, *rules.agent.listen() == Listen::Auto);
        let written = self.addresses.rewrite_grants();
        let may_lack_labels = self.scope.may_lack_labels.swap(false, SeqCst);
        self.flows.all().iter().for_each(|live| self.end_if_revoked(live, may_lack_labels));
        written
    }

    /// Restores the claims and flows of the last daemon's journal. `held` is what that daemon left in the wall, and
    /// `handed_over` has the keys of the flows that will be resumed.
    pub fn adopt(&self, held: Vec<GrantKey>, handed_over: &BTreeSet<u64>) {
        let (mut claims, mut flows) = (Vec::new(), BTreeMap::new());
        for entry in self.journal.read() {
            match entry {
                Entry::Claim(claim) => claims.push(claim),
                Entry::Open(flow) => drop(flows.insert(flow.key, flow)),
                Entry::Close(key) => drop(flows.remove(&key)),
            }
        }
        self.addresses.adopt(claims, held, |ip| flows.values().any(|flow| flow.ip == ip));
        flows.retain(|key, _| !handed_over.contains(key));
        flows.into_values().for_each(|flow| self.flows.adopt(flow));
    }

    /// Goes on with a flow that the last daemon admitted and handed over, if the rules in force still allow it.
    pub fn resume(&self, opened: Opened) -> Flow {
        let admitted = Admitted { seq: opened.seq.unwrap_or_default() };
        let live = self.flows.resume(opened);
        self.review(&live);
        Flow::listed(self.flows.clone(), live, admitted)
    }

    /// From now on another daemon has the sandbox. This one keeps its inspected connections, whose requests it
    /// still judges, pays for and records. Call [`Session::review_flows`] in place of [`Session::apply_rules`].
    pub fn hand_over(&self) {
        self.scope.hand_over();
        self.addresses.hand_over();
        self.flows.forget_direct();
    }

    /// Ends each flow that a stop, the rules or the sandbox's end no longer allows.
    pub fn review_flows(&self) {
        self.flows.all().iter().for_each(|live| self.review(live));
    }

    /// From now on its processes and flows follow the agent's stops and thaws.
    pub fn follow_account(&self) {
        let account = &self.budget.account;
        account.join(&(self.follower.clone() as Arc<dyn Member>));
        self.budget.follow_lease();
        let ledger = account.ledger.lock();
        if ledger.stop.is_none() {
            // The last daemon may have died in the middle of a thaw.
            if self.scope.wall.pause(false).is_err() {
                self.follower.pause(false);
            }
            return;
        }
        drop(ledger);
        account.bring_in_line(&*self.follower);
    }

    /// Why its processes are not paused or running as they should be.
    pub fn pause_fault(&self) -> Option<String> {
        self.follower.fault.lock().clone()
    }

    /// Tries again to pause or resume its processes, if that has failed.
    pub fn retry_pause(&self) {
        if self.pause_fault().is_some() {
            let ledger = self.budget.account.ledger.lock();
            self.follower.pause(ledger.stop.as_ref().is_some_and(Stop::pauses));
        }
    }

    /// While the log is full, nothing new is admitted. Says whether that is a change.
    pub fn set_log_full(&self, full: bool) -> bool {
        self.scope.set_flag(flag::LOG_FULL, full)
    }

    fn opened(&self, attempt: &Decision, host: Option<HostName>, check: Check) -> Opened {
        Opened::of(attempt, host, check, self.scope.services.clock.boot_time())
    }

    fn carry(&self, opened: Opened, admitted: Admitted) -> Flow {
        let live =
            self.enter(Opened { key: self.flows.next_carried_key(), seq: Some(admitted.seq), ..opened });
        Flow::listed(self.flows.clone(), live, admitted)
    }

    /// Lists a new flow, and looks again at what may have changed since its verdict.
    fn enter(&self, opened: Opened) -> Arc<Live> {
        let live = self.flows.insert(opened);
        match self.budget.check_not_stopped() {
            Err(reason) => self.flows.end(&live, reason),
            // The first rules make generation 2.
            Ok(()) if self.scope.slot().generation.load(Relaxed) > 2 => self.end_if_revoked(&live, false),
            Ok(()) => {}
        }
        live
    }

    fn review(&self, live: &Live) {
        match self.budget.check_not_stopped() {
            _ if !self.scope.owns_slot() => self.flows.end(live, Reason::Revoked),
            Err(reason) => self.flows.end(live, reason),
            Ok(()) => self.end_if_revoked(live, true),
        }
    }

    fn end_if_revoked(&self, live: &Live, may_lack_labels: bool) {
        let (names, may_have_read) =
            (self.addresses.names_of(live.opened.ip), may_lack_labels || live.opened.seq.is_some());
        if let Some(reason) = revocation(&self.scope, &live.opened, &names, may_have_read) {
            self.flows.end(live, reason);
        }
    }

    /// Gives the agent the labels of a source that it is about to read.
    fn earn(&self, by: &Rules, attempt: &Decision, permit: &Permit) -> Result<(), NotAdmitted> {
        if by.is_stale() {
            return Err(NotAdmitted::Stale);
        }

        let marks = permit.marks();
        let may_read = if marks.is_empty() { Ok(()) } else { self.budget.check_not_stopped() };
        may_read.and_then(|()| self.mark(marks, attempt)).map_err(|reason| {
            let is_unstored = matches!(reason, Reason::DaemonUnavailable | Reason::LogUnavailable);
            let detail = is_unstored.then(|| "its label could not be stored".into());
            self.verdicts.deny(by, Decision { detail, ..attempt.clone() }, reason.into());
            NotAdmitted::Refused(reason)
        })
    }

    /// Uses up the approval that the permit rests on, if it rests on one, and returns the labels that it waives.
    fn pass(&self, by: &Rules, permit: &Permit) -> Result<Vec<String>, NotAdmitted> {
        let Some(passage) = permit.passage() else { return Ok(Vec::new()) };
        if by.is_stale() || !self.take_pass(passage) {
            // Another connection has used it, and the rules are about to follow.
            self.scope
                .services
                .sandboxes
                .may_wait(&mut || _ = self.scope.services.sandboxes.relabel(&self.scope.identity.agent));
            return Err(if by.is_stale() {
                NotAdmitted::Stale
            } else {
                NotAdmitted::Refused(Reason::Closed)
            });
        }
        Ok(by.agent.labels().iter().map(|mark| mark.label.clone()).collect())
    }
}
