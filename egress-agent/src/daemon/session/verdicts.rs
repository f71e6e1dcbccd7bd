//! The one way in which a verdict is paid for and put on record, whichever layer reached it.

use std::borrow::Cow;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use egress_audit::Event;
use egress_common::flag;
use egress_content::scan::mask;
use egress_policy::{Action, Decision, Outcome, Reason, Refusal};

use super::Session;
use super::advice::advise;

impl Session {
    /// Spends from the budget and records the verdict, before anything leaves. `observed` is the refusal that
    /// observe mode set aside. Returns the record's `seq`; after an error the denial is on record instead.
    pub(crate) fn allow(&self, attempt: Decision, observed: Option<&Refusal>) -> Result<u64, Reason> {
        let decision = match observed {
            Some(refusal) => self.complete(attempt, Outcome::WouldDeny, Some(refusal.clone())),
            None => self.complete(attempt, Outcome::Allow, None),
        };
        let paid = self.pay(&decision);
        let event = Event::Decision(decision);
        let recorded =
            paid.and_then(|()| self.daemon.recorder.write(&event).map_err(|_| Reason::LogUnavailable));
        let Event::Decision(decision) = event else { return recorded };
        match recorded {
            Ok(_) => {
                self.count(&decision);
                if observed.is_some() && !decision.quiet {
                    self.tell(decision);
                }
            }
            Err(reason) => {
                if paid.is_ok() && decision.event.is_call() {
                    self.refund_call();
                }
                self.deny(Decision { rule: None, opens_flow: false, ..decision }, reason.into());
            }
        }
        recorded
    }

    /// Records a denial, and returns it as it stands in the log.
    pub(crate) fn deny(&self, attempt: Decision, refusal: Refusal) -> Decision {
        let is_for_no_rule = !refusal.quiet && self.check_not_cut().is_ok();
        let (attempt, refusal) = match self.cut_off().filter(|_| is_for_no_rule) {
            Some(why) => (Decision { detail: Some(why), ..attempt }, Reason::CutOff.into()),
            None => (attempt, refusal),
        };
        let decision = self.complete(attempt, Outcome::Deny, Some(refusal));
        self.daemon.metrics.count(&decision);
        self.report_denial(&decision);
        decision
    }

    /// For a flow that the kernel has paid for and let out. If the log is full, the record `may_wait` in memory.
    pub(super) fn record_direct(&self, attempt: Decision, may_wait: bool) -> Option<u64> {
        let event = Event::Decision(self.complete(attempt, Outcome::Allow, None));
        let seq = self.daemon.recorder.write(&event).ok();
        if let (Event::Decision(decision), true) = (&event, seq.is_some() || may_wait) {
            self.count(decision);
            // Too late to refuse this one; the agent is stopped instead.
            let _ = self.spend_on_host(decision);
        }
        if seq.is_none() && may_wait {
            self.daemon.recorder.write_or_keep(event);
        }
        seq
    }

    pub(super) fn complete(&self, attempt: Decision, outcome: Outcome, refusal: Option<Refusal>) -> Decision {
        let (agent, session) = (self.account.name.clone(), self.id.clone());
        // A verdict that takes time names the policy that reached it, which may have been replaced since.
        let policy = if attempt.policy.is_empty() { self.agent().hash().into() } else { attempt.policy };
        let mut decision = Decision { decision: outcome, agent, session, uid: self.uid, policy, ..attempt };
        if let Some(Refusal { reason, rule, suggestion, quiet }) = refusal {
            decision = Decision {
                reason: Some(reason),
                rule: rule.or(decision.rule),
                suggestion,
                quiet,
                ..decision
            };
        }
        if let Some(path) = &mut decision.path {
            path.truncate(path.find(['?', '#']).unwrap_or(path.len()));
        }
        let Decision { host, path, detail, tool, method, suggestion, .. } = &mut decision;
        for text in [host, path, detail, tool, method].into_iter().flatten() {
            if let Cow::Owned(masked) = mask(text) {
                *text = masked;
            }
        }
        suggestion.take_if(|rule| mask(rule) != *rule);
        if decision.suggestion.is_some() {
            advise(&mut decision, &self.spec, &self.daemon.instance, self.proxy().is_some());
        }
        decision
    }

    fn pay(&self, decision: &Decision) -> Result<(), Reason> {
        // A slow look-up can outlast its sandbox, whose slot may be another's by now.
        if self.slot.id.load(SeqCst) != u64::from(self.spec.kernel_id) {
            return Err(Reason::Revoked);
        }
        self.check_not_cut()?;
        if self.slot.flags.load(SeqCst) & flag::LOG_FULL != 0 {
            return Err(Reason::LogUnavailable);
        }
        let is_call = decision.event.is_call();
        if is_call {
            self.spend_call()?;
        }
        let paid = self.spend_on_host(decision).and_then(|()| self.spend_bytes(decision.bytes.unwrap_or(0)));
        if paid.is_err() && is_call {
            self.refund_call();
        }
        paid
    }

    fn spend_on_host(&self, decision: &Decision) -> Result<(), Reason> {
        let bytes = decision.bytes.unwrap_or(0);
        match (decision.event, &decision.host, decision.ip) {
            (Action::Accept, ..) | (_, None, None) => Ok(()),
            (_, Some(host), _) => self.spend_host(host, bytes),
            (_, None, Some(ip)) => self.spend_host(&ip.to_string(), bytes),
        }
    }

    fn count(&self, decision: &Decision) {
        self.daemon.metrics.count(decision);
        self.account.logged.fetch_add(1, Relaxed);
    }
}
