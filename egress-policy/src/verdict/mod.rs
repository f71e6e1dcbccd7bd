//! The verdicts: a name, address and port go in, and a permit or a refusal comes out.
//!
//! `names` and `addresses` judge as enforce mode does; observe mode is applied here, last.

mod addresses;
mod answers;
mod depth;
mod labels;
mod names;
mod suggestions;

use std::net::IpAddr;
use std::sync::Arc;

pub use addresses::Range;
pub use answers::Source;
pub(crate) use labels::Standing;
use names::with_suggestion;
pub(crate) use suggestions::is_known_not_http;

use crate::address::is_restricted;
use crate::agent::Agent;
use crate::agent_settings::Mode;
use crate::decision::{Check, Protocol, Reason};
use crate::host::{HostName, HostPattern};
use crate::permit::{Basis, Permit, Refusal, Scope};
use crate::rule::Rule;
use crate::target::Target;

type PermitResult = Result<Permit, Refusal>;

impl Agent {
    /// Whether the name may be asked upstream: some port is allowed on it.
    pub fn lookup(&self, host: &HostName, now: u64) -> Result<Permit, Refusal> {
        self.observe(self.judge_lookup(host, now), Some(host), None)
    }

    /// Every port on which a rule allows the name, sorted.
    pub fn ports(&self, host: &HostName, now: u64) -> Vec<(u16, Protocol)> {
        let mut ports = self.listed_ports(host);
        ports.retain(|&(port, protocol)| self.weigh_name(host, port, protocol, now).is_ok());
        ports
    }

    /// The verdict on a name that a client presented. With `ip`, denied ranges apply too.
    pub fn connect_name(
        &self,
        host: &HostName,
        ip: Option<IpAddr>,
        port: u16,
        protocol: Protocol,
        now: u64,
    ) -> Result<Permit, Refusal> {
        let ip = ip.map(|ip| ip.to_canonical());
        let verdict = match ip {
            Some(ip) => self
                .judge_name_at(host, ip, port, protocol, now)
                .map(|permit| self.mark_address(permit, ip.into(), port, protocol)),
            None => self.judge_name(host, port, protocol, now),
        };
        self.observe(verdict, Some(host), ip)
            .map(|permit| self.mark_observed(permit, std::slice::from_ref(host), ip))
    }

    /// The verdict on an address, given the names that the sandbox resolved to it and that
    /// [`Agent::admit`] let through. The permit has the deepest check of any rule for that address.
    pub fn connect(
        &self,
        ip: IpAddr,
        port: u16,
        protocol: Protocol,
        names: &[HostName],
        now: u64,
    ) -> Result<Permit, Refusal> {
        let ip = ip.to_canonical();
        let direct = self.judge_address(ip, port, protocol, now);
        let denied = self.denied_answer(ip, |rule| rule.covers(port, protocol));
        let judge = |host| denied.clone().map_or_else(|| self.weigh_name(host, port, protocol, now), Err);
        let verdicts = names.iter().map(|host| (judge(host), Some(host))).chain([(direct, None)]);
        let (verdict, host) = verdicts
            .min_by_key(|(verdict, host)| std::cmp::Reverse((verdict_rank(verdict, host.is_some()), *host)))
            .unwrap_or((Err(Reason::AddressNotAllowed.into()), None));
        let suggest = |host| self.suggest_at(host, ip, port, protocol, now);
        let verdict = match host {
            Some(host) => verdict.map_err(|refusal| with_suggestion(refusal, || suggest(host))),
            None => verdict,
        };
        let verdict = verdict.map(|permit| self.raise_check(permit, ip.into(), port, protocol, now));
        let verdict = verdict.map(|permit| self.mark_names(permit, names, ip, port, protocol));
        self.observe(verdict, host, Some(ip)).map(|permit| self.mark_observed(permit, names, Some(ip)))
    }

    fn judge_name_at(
        &self,
        host: &HostName,
        ip: IpAddr,
        port: u16,
        protocol: Protocol,
        now: u64,
    ) -> PermitResult {
        if let Some(refusal) = self.denied_answer(ip, |rule| rule.covers(port, protocol)) {
            return Err(refusal);
        }
        self.weigh_name(host, port, protocol, now)
            .map_err(|refusal| with_suggestion(refusal, || self.suggest_at(host, ip, port, protocol, now)))
    }

    fn permit(&self, rule: &Arc<Rule>, host: Option<&HostName>, port: u16, protocol: Protocol) -> Permit {
        let name = host.map(|host| Target::Host(HostPattern::Exact(host.clone())));
        let target = name.as_ref().unwrap_or(&rule.target);
        Permit {
            basis: Basis::Rule(rule.clone()),
            check: self.check_at(target, rule, port, protocol),
            scope: self.scope_of(rule, target),
            scans: self.has_scan(rule),
            marks: Vec::new(),
            passage: None,
            until: rule.until(),
            host: host.cloned(),
            scan: self.scan(),
        }
    }

    /// Turns a refusal into a permit in observe mode. Registries, link-local and metadata addresses stay refused,
    /// and so does QUIC, which would bypass the name check.
    fn observe(&self, verdict: PermitResult, host: Option<&HostName>, ip: Option<IpAddr>) -> PermitResult {
        verdict.or_else(|refusal| {
            let stays_refused = self.mode() == Mode::Enforce
                || refusal.reason == Reason::Quic
                || host.is_some_and(|host| self.is_registry(host))
                || ip.is_some_and(|ip| is_restricted(ip) && !ip.is_loopback());
            if stays_refused {
                return Err(refusal);
            }
            let basis = Basis::Observed(refusal);
            Ok(Permit {
                basis,
                check: Check::Address,
                until: None,
                host: host.cloned(),
                scan: self.scan(),
                scope: Scope::Everything,
                scans: false,
                marks: Vec::new(),
                passage: None,
            })
        })
    }
}

/// Orders the verdicts on one address: permits by depth, then refusals by how much they explain.
fn verdict_rank(verdict: &PermitResult, named: bool) -> (Option<Check>, u64, bool) {
    match verdict {
        Ok(permit) => (Some(permit.check), permit.until.unwrap_or(u64::MAX), named),
        Err(refusal) => {
            let priority = match refusal.reason {
                Reason::Registry => 4,
                Reason::Quic => 3,
                Reason::DenyRule | Reason::Closed => 2,
                Reason::Expired => 1,
                _ => 0,
            };
            (None, priority, named)
        }
    }
}
