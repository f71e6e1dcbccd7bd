//! One request or message under the policy of this moment, from the first look at it to its record.

use std::sync::Arc;

use egress_content::scan::Part;
use egress_policy::{Action, Agent, Decision, Mode, Permit, Protocol, Reason, Refusal};
use tokio::sync::watch;

use super::answer::Denial;
use super::link::Link;
use super::memory::is_busy;
use crate::daemon::{Flow, now};
use crate::inspect::{self, Inspector, Key, Objection, QUICK_BYTES};

/// Stands in a record for a path with a value of a data class in it.
pub(super) const MASKED: &str = "[masked]";

#[derive(Clone)]
pub(super) struct Case {
    pub(super) link: Arc<Link>,
    /// Shows a change once `agent` and `inspector` have been replaced.
    pub(super) rules: watch::Receiver<()>,
    pub(super) agent: Agent,
    pub(super) inspector: Arc<Inspector>,
    pub(super) permit: Permit,
    /// The record in the making.
    pub(super) attempt: Decision,
    /// The rule's credential, if it has one.
    pub(super) key: Option<Arc<Key>>,
    /// The first objection that observe mode set aside.
    observed: Option<Objection>,
}

impl Case {
    pub(super) fn open(
        link: Arc<Link>,
        method: Option<String>,
        path: Option<String>,
    ) -> Result<Case, Denial> {
        let attempt = Decision { event: Action::Request, method, path, ..link.attempt.clone() };
        // Before the rules are read, so that no change falls between the two.
        let rules = link.rules_changed.subscribe();
        let (agent, inspector) = (link.session.agent(), link.session.inspector());
        let permit =
            match agent.connect_name(&link.host, attempt.ip, link.upstream.port, Protocol::Tcp, now()) {
                Ok(permit) => permit,
                Err(refusal) => {
                    let attempt = Decision { policy: agent.hash().into(), ..attempt };
                    return Err(Denial::record(&link.session, attempt, refusal.into()));
                }
            };
        let attempt = Decision { rule: permit.rule().map(str::to_owned), ..attempt };
        let key = match permit.payload().credential.as_ref().map(|credential| inspector.key(credential)) {
            Some(Err(objection)) => return Err(Denial::record(&link.session, attempt, objection)),
            key => key.and_then(Result::ok),
        };
        let observed = permit.observed().cloned().map(Objection::from);
        Ok(Case { link, rules, agent, inspector, permit, attempt, key, observed })
    }

    /// A case for the next message of this request's stream.
    pub(super) fn next(&self) -> Result<Case, Denial> {
        let Decision { method, path, .. } = &self.attempt;
        let case = Case::open(self.link.clone(), method.clone(), path.clone())?;
        if let (Some(method), Some(path), Mode::Enforce) = (method, path, case.agent.mode()) {
            case.permit.request(method, path).map_err(|refusal| case.deny(refusal.into()))?;
        }
        Ok(case)
    }

    /// Whether other rules have come into force since the case was opened.
    pub(super) fn is_stale(&self) -> bool {
        self.rules.has_changed().unwrap_or(true)
    }

    /// Takes up the rules in force. Whatever the old ones passed has to be judged again.
    pub(super) fn refresh(&mut self) -> Result<(), Denial> {
        if self.is_stale() {
            let fresh = self.next()?;
            let attempt = Decision { rule: fresh.attempt.rule.clone(), ..self.attempt.clone() };
            *self = Case { attempt, ..fresh };
        }
        Ok(())
    }

    /// The most of one body or message that is worth keeping.
    pub(super) fn most_bytes(&self) -> usize {
        match self.agent.mode() {
            Mode::Enforce => inspect::max_payload(self.permit.scan()),
            Mode::Observe => inspect::MAX_PAYLOAD,
        }
    }

    /// Applies the agent's mode to a verdict: observe mode keeps the objection for the record, and goes on.
    pub(super) fn heed(&mut self, verdict: Result<(), Objection>) -> Result<(), Denial> {
        match (verdict, self.agent.mode()) {
            (Ok(()), _) => {}
            (Err(objection), _) if is_busy(&objection) => return Err(self.deny(objection)),
            (Err(objection), Mode::Enforce) => return Err(self.deny(objection)),
            (Err(objection), Mode::Observe) => _ = self.observed.get_or_insert(objection),
        }
        Ok(())
    }

    /// Refuses in either mode.
    pub(super) fn deny(&self, objection: Objection) -> Denial {
        let mut attempt = self.record();
        if let Some(path) = attempt.path.as_mut().filter(|path| self.has_data(path)) {
            *path = MASKED.into();
        }
        Denial::record(&self.link.session, attempt, self.under_rule(objection))
    }

    /// Refuses a request that was allowed, as newer rules would send it in another form.
    pub(super) fn withdraw(&self) -> Denial {
        let mut objection = Objection::new(Reason::Revoked, "its rule changed while it was being sent");
        objection.refusal.quiet = true;
        self.deny(objection).worth_retrying()
    }

    /// Spends a call and records it. Nothing may be sent before this.
    pub(super) fn allow_request(&self) -> Result<Flow, Denial> {
        let (attempt, observed) = self.outcome();
        let flow = self.link.session.open_request(attempt, &self.permit, observed.as_ref());
        flow.map_err(|reason| self.stopped(reason))
    }

    /// The same for a stream, whose later messages are paid for with [`Case::allow_on`].
    pub(super) fn allow_stream(&self) -> Result<Flow, Denial> {
        let (attempt, observed) = self.outcome();
        self.link
            .session
            .open(attempt, &self.permit, observed.as_ref())
            .map_err(|reason| self.stopped(reason))
    }

    /// Spends a message's bytes. It gets a record of its own only if observe mode let it pass.
    pub(super) fn allow_on(&self, stream: &Flow) -> Result<(), Denial> {
        if self.observed.is_some() {
            let (attempt, observed) = self.outcome();
            let allowed = self.link.session.allow(attempt, observed.as_ref());
            return allowed.map(drop).map_err(|reason| self.stopped(reason));
        }
        stream.spend(self.attempt.bytes.unwrap_or(0)).map_err(|reason| self.stopped(reason))
    }

    /// Whether the path holds a value of a class that the rule may not carry.
    fn has_data(&self, path: &str) -> bool {
        let others = [&self.permit.payload().may_carry[..], &["secrets".into(), "base64".into()]].concat();
        let verdict =
            self.inspector.scan_within(Part::Path(path.as_bytes()), &others, self.permit.scan(), QUICK_BYTES);
        verdict.is_err_and(|objection| objection.refusal.reason == Reason::DataClass)
    }

    fn record(&self) -> Decision {
        Decision { policy: self.agent.hash().into(), ..self.attempt.clone() }
    }

    fn outcome(&self) -> (Decision, Option<Refusal>) {
        let observed = self.observed.clone().map(|objection| self.under_rule(objection));
        let (detail, refusal) = observed.map(|objection| (objection.detail, objection.refusal)).unzip();
        (Decision { detail: detail.flatten(), ..self.record() }, refusal)
    }

    fn stopped(&self, reason: Reason) -> Denial {
        Denial::by_session(&self.link.session, self.attempt.clone(), reason)
    }

    fn under_rule(&self, mut objection: Objection) -> Objection {
        objection.refusal.rule = objection.refusal.rule.or_else(|| self.attempt.rule.clone());
        objection
    }
}
