//! Which rule decides for a name.

use std::cmp::Reverse;
use std::sync::Arc;

use super::PermitResult;
use crate::address::opens;
use crate::agent::Agent;
use crate::decision::{Check, Protocol, Reason};
use crate::host::{HostName, HostPattern};
use crate::permit::{Permit, Refusal};
use crate::rule::Rule;
use crate::target::{HTTPS_PORT, Target};

impl Agent {
    pub(super) fn judge_lookup(&self, host: &HostName, now: u64) -> PermitResult {
        if let Some(rule) = self.0.deny.by_name(host).find(|rule| rule.covers_every_port()) {
            return Err(Refusal::by(Reason::DenyRule, rule));
        }
        let ports = self.listed_ports(host).into_iter();
        ports
            .map(|(port, protocol)| self.judge_name(host, port, protocol, now))
            .max_by_key(|verdict| {
                verdict.as_ref().ok().map(|permit| (expiry_or_max(permit.until), permit.check))
            })
            .unwrap_or_else(|| {
                let refusal = self.no_rule_refusal(host, HTTPS_PORT, Protocol::Tcp, now);
                Err(with_suggestion(refusal, || self.suggest(host, HTTPS_PORT, Protocol::Tcp, &[])))
            })
    }

    pub(super) fn judge_name(
        &self,
        host: &HostName,
        port: u16,
        protocol: Protocol,
        now: u64,
    ) -> PermitResult {
        self.weigh_name(host, port, protocol, now)
            .map_err(|refusal| with_suggestion(refusal, || self.suggest(host, port, protocol, &[])))
    }

    /// The same verdict with no suggestion, which takes far longer to make than the rest.
    pub(super) fn weigh_name(
        &self,
        host: &HostName,
        port: u16,
        protocol: Protocol,
        now: u64,
    ) -> PermitResult {
        if let Some(rule) = self.0.deny.by_name(host).find(|rule| rule.covers(port, protocol)) {
            return Err(Refusal::by(Reason::DenyRule, rule));
        }
        let permit = self.best_rule(host, port, protocol, now);
        if protocol == Protocol::Udp {
            let target = Target::Host(HostPattern::Exact(host.clone()));
            if let Some(refusal) = self.udp_bypass_refusal(&target, port) {
                return Err(refusal);
            }
            // QUIC is refused unless a rule asks for it.
            if permit.is_none()
                && port == HTTPS_PORT
                && let Ok(tcp) =
                    self.with_labels(Vec::new(), Vec::new()).judge_name(host, port, Protocol::Tcp, now)
            {
                return Err(Refusal { rule: tcp.rule().map(str::to_owned), ..Reason::Quic.into() });
            }
        }
        let permit = permit.ok_or_else(|| self.no_rule_refusal(host, port, protocol, now))?;
        self.label_name(permit, host, port, protocol)
    }

    /// The `allow` rules that apply to a name, most specific first.
    pub(super) fn rules_for<'a>(&'a self, host: &'a HostName) -> impl Iterator<Item = &'a Arc<Rule>> + Clone {
        self.0.allow.by_name(host).filter(|rule| !(rule.is_wildcard() && self.is_registry(host)))
    }

    pub(super) fn listed_ports(&self, host: &HostName) -> Vec<(u16, Protocol)> {
        let mut ports: Vec<_> = self.rules_for(host).flat_map(|rule| rule.ports()).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    /// The `allow` rules that apply to all of `target`, expired or not.
    pub(crate) fn rules_covering<'a>(
        &'a self,
        target: &'a Target,
    ) -> impl Iterator<Item = &'a Arc<Rule>> + Clone {
        let applies = move |rule: &&Arc<Rule>| match (target, &rule.target) {
            (Target::Net(net), Target::Net(range)) => opens(*range, *net),
            (Target::Host(HostPattern::Exact(name)), _) => !rule.is_wildcard() || !self.is_registry(name),
            _ => true,
        };
        self.0.allow.covering(target).into_iter().filter(applies)
    }

    /// The rule whose settings apply to all of `target` on this port, expired or not.
    pub(crate) fn rule_for(&self, target: &Target, port: u16, protocol: Protocol) -> Option<Arc<Rule>> {
        self.effective_rule(
            self.rules_covering(target).filter(|rule| rule.covers(port, protocol)),
            port,
            protocol,
        )
    }

    /// The refusal of UDP that would go around inspection. The rule for TCP counts even when it has
    /// expired or is denied, so that closing TCP never opens QUIC.
    pub(crate) fn udp_bypass_refusal(&self, target: &Target, port: u16) -> Option<Refusal> {
        if port != HTTPS_PORT {
            return self.must_track_values(target, port).then(|| Reason::Uninspectable.into());
        }
        match self.rule_for(target, port, Protocol::Tcp) {
            Some(rule) if self.check_at(target, &rule, port, Protocol::Tcp) == Check::Payload => {
                Some(Refusal::by(Reason::Quic, &rule))
            }
            _ => self.must_track_values(target, port).then(|| Reason::Quic.into()),
        }
    }

    fn best_rule(&self, host: &HostName, port: u16, protocol: Protocol, now: u64) -> Option<Permit> {
        // A rule of the file still gives the settings once it has expired, so that no expiry lowers a check.
        let counts =
            |rule: &&Arc<Rule>| rule.covers(port, protocol) && (rule.is_from_file() || rule.is_live(now));
        let rules = self.rules_for(host).filter(counts);
        let terms = self.effective_rule(rules.clone(), port, protocol)?;
        let permit = self.permit(&terms, Some(host), port, protocol);
        if terms.is_exact_in_file() || terms.asks_for_payload() || terms.asks_for_guard {
            // Only a flag or a grant that names the same host renews an expired rule.
            let renews = |rule: &&Arc<Rule>| {
                !rule.is_from_file() && (!rule.is_wildcard() || rule.target == terms.target)
            };
            let ends = rules.filter(renews).map(|rule| rule.until()).chain([terms.until()]);
            let until = ends.max_by_key(|until| expiry_or_max(*until))?;
            return (now < expiry_or_max(until)).then_some(Permit { until, ..permit });
        }
        if terms.is_live(now) {
            return Some(permit);
        }
        let live =
            rules.filter(|rule| rule.is_live(now)).max_by_key(|rule| self.rank(rule, port, protocol))?;
        let other = self.permit(live, Some(host), port, protocol);
        Some(Permit { check: permit.check.max(other.check), ..other })
    }

    /// The best of the rules that match. Unless it is the file's own rule for the name, it takes on the
    /// payload limits of the others, so that adding a key to one rule never removes another's limits. A guard
    /// is kept in the same way, and by a rule for the name too.
    fn effective_rule<'a>(
        &self,
        rules: impl Iterator<Item = &'a Arc<Rule>> + Clone,
        port: u16,
        protocol: Protocol,
    ) -> Option<Arc<Rule>> {
        let best = rules.clone().max_by_key(|rule| self.rank(rule, port, protocol))?;
        let takes_limits = !best.is_exact_in_file() && best.asks_for_payload();
        let takes_guard = best.guards(port)
            || !best.is_exact_in_file()
                && self.check_without_shown_by(best, port, protocol) == Check::Payload;
        if !takes_limits && !takes_guard {
            return Some(best.clone());
        }
        let mut others: Vec<_> = rules.filter(|rule| !Arc::ptr_eq(rule, best)).collect();
        others.sort_by_key(|rule| Reverse(self.rank(rule, port, protocol)));
        let mut terms = best.clone();
        for other in others {
            if takes_limits && other.asks_for_payload() {
                terms = Arc::new(terms.limited_by(other));
            }
            if let Some(theirs) = other.guard().filter(|_| takes_guard && other.guards(port)) {
                let guard = terms.guard().map_or_else(|| theirs.clone(), |own| own.or(theirs));
                if terms.guard() != Some(&guard) {
                    Arc::make_mut(&mut terms).guard = Some(guard.into());
                }
            }
        }
        Some(terms)
    }

    /// Orders matching rules; the highest decides. First comes the file's rule for the exact name, then the
    /// deepest check, then an explicit `check: payload`, then the file before flags and grants, then the most
    /// specific. So a wider rule's check is never lowered except by an exact name.
    fn rank(&self, rule: &Rule, port: u16, protocol: Protocol) -> impl Ord + use<> {
        let own = rule.is_exact_in_file().then(|| rule.chosen_check().is_some());
        let check = self.check_without_shown_by(rule, port, protocol);
        let specificity = match &rule.target {
            Target::Host(HostPattern::Below(base)) => base.as_str().len(),
            _ => usize::MAX,
        };
        let has_keys = rule.payload.is_some();
        (
            own,
            check,
            rule.asks_for_payload(),
            rule.is_from_file(),
            specificity,
            has_keys,
            expiry_or_max(rule.until()),
        )
    }

    /// Explains why no rule allows the name on this port.
    fn no_rule_refusal(&self, host: &HostName, port: u16, protocol: Protocol, now: u64) -> Refusal {
        let expired = self.rules_for(host).find(|rule| rule.covers(port, protocol) && !rule.is_live(now));
        match expired {
            Some(rule) => Refusal::by(Reason::Expired, rule),
            None if self.rules_for(host).any(|rule| rule.is_live(now)) => Reason::PortNotAllowed.into(),
            None if self.is_registry(host) => Reason::Registry.into(),
            None => Reason::NameNotAllowed.into(),
        }
    }
}

/// Only a name that lacks a rule is helped by one.
pub(super) fn with_suggestion(refusal: Refusal, suggest: impl FnOnce() -> Option<String>) -> Refusal {
    match refusal.reason {
        Reason::Expired | Reason::PortNotAllowed | Reason::Registry | Reason::NameNotAllowed => {
            Refusal { suggestion: suggest(), ..refusal }
        }
        _ => refusal,
    }
}

pub(super) fn expiry_or_max(until: Option<u64>) -> u64 {
    until.unwrap_or(u64::MAX)
}
