//! The addresses that a sandbox may reach, and the wall's entries that say so.

mod claims;
mod grants;

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use egress_common::{Grant, GrantKey};
use egress_policy::{HostName, Permit, Protocol, Refusal};
use parking_lot::Mutex;

use crate::flows::Flows;
use crate::journal::{AddressSource, Claim, Entry, Journal};
use crate::rules::Rules;
use crate::scope::Scope;
use claims::Claims;
use grants::{DENY, FOR_EVER, Grants, prolonged};

/// Clients keep addresses long past their TTL.
const SHORTEST_CLAIM: Duration = Duration::from_secs(3600);
/// A journal is written afresh once it has this many entries more than twice those that still hold.
const JOURNAL_SLACK: usize = 20_000;

pub struct Addresses {
    scope: Arc<Scope>,
    flows: Arc<Flows>,
    journal: Arc<dyn Journal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    claims: Claims,
    installed: Installed,
    last_judged: Option<Judged>,
}

/// The verdict on an address, and the name under which a record shows it.
#[derive(Clone)]
pub struct AddressVerdict {
    pub permit: Result<Permit, Refusal>,
    pub host: Option<HostName>,
}

/// A verdict, with all that it followed from.
struct Judged {
    rules: Weak<Rules>,
    /// The destination, the time in seconds, and the version of the claims.
    question: (SocketAddr, Protocol, u64, u64),
    verdict: AddressVerdict,
}

/// What the wall holds.
#[derive(Default)]
struct Installed {
    fixed: HashMap<GrantKey, Grant>,
    claimed: HashMap<IpAddr, Vec<(GrantKey, Grant)>>,
    observed_ports: Arc<BTreeSet<u16>>,
    /// From when this was worked out, until a grant or an exception next ends.
    valid: Range<u64>,
    removed: bool,
}

impl Addresses {
    pub(crate) fn new(scope: Arc<Scope>, flows: Arc<Flows>, journal: Arc<dyn Journal>) -> Self {
        Self { scope, flows, journal, state: Mutex::default() }
    }

    /// Opens addresses that the resolver has obtained and the policy has admitted. `evicted` is told each name
    /// that loses an address to make room.
    pub fn claim(
        &self,
        host: &HostName,
        addresses: &[IpAddr],
        ttl: Duration,
        evicted: impl Fn(&HostName),
    ) -> Result<()> {
        self.claim_in(&mut self.state.lock(), host, addresses, (AddressSource::Dns, ttl), evicted)
    }

    /// Opens an address that stands for a name which only the upstream proxy can resolve.
    pub fn claim_stand_in(&self, host: &HostName, evicted: impl Fn(&HostName)) -> Result<IpAddr> {
        let mut state = self.state.lock();
        let ip = state.claims.stand_in(host);
        self.claim_in(&mut state, host, &[ip], (AddressSource::Proxy, SHORTEST_CLAIM), evicted).map(|()| ip)
    }

    /// The names that this sandbox resolved to an address, the latest first.
    pub fn names_of(&self, ip: IpAddr) -> Vec<HostName> {
        self.state.lock().claims.on(ip).map(|claim| claim.host.clone()).collect()
    }

    /// Judges a destination by every name that this sandbox resolved to it. Those can be hundreds, so the last verdict
    /// is used again while nothing has changed.
    pub fn judge(&self, rules: &Arc<Rules>, to: SocketAddr, protocol: Protocol, now: u64) -> AddressVerdict {
        let state = self.state.lock();
        let (question, rules_asked) = ((to, protocol, now, state.claims.version()), Arc::downgrade(rules));
        let is_the_same = |last: &&Judged| last.question == question && last.rules.ptr_eq(&rules_asked);
        if let Some(last) = state.last_judged.as_ref().filter(is_the_same) {
            return last.verdict.clone();
        }
        let names: Vec<_> = state.claims.on(to.ip()).map(|claim| claim.host.clone()).collect();
        drop(state);
        let permit = rules.agent.connect(to.ip(), to.port(), protocol, &names, now);
        let verdict =
            AddressVerdict { host: permit.as_ref().map_or(names.first(), Permit::host).cloned(), permit };
        self.state.lock().last_judged =
            Some(Judged { rules: rules_asked, question, verdict: verdict.clone() });
        verdict
    }

    /// Up to `most` addresses that it resolved a name to: `preferred` if that is one, then the latest.
    pub fn of_name(&self, host: &HostName, preferred: IpAddr, most: usize) -> Vec<IpAddr> {
        let claims = &self.state.lock().claims;
        let first = claims.on(preferred).find(|claim| claim.host == *host);
        let others = claims.of(host).filter(|claim| claim.ip != preferred);
        first.into_iter().chain(others).take(most).map(|claim| claim.ip).collect()
    }

    /// Whether a rule has ended, the clock has stepped back, or in observe mode the host has other servers.
    pub fn grants_are_stale(&self) -> bool {
        let grants = Grants::of(&self.scope);
        let (ports, state) = (grants.observed_ports(), self.state.lock());
        !state.installed.valid.contains(&grants.now) || state.installed.observed_ports != ports
    }

    /// Drops expired claims and writes the journal afresh, if it is mostly history.
    pub fn compact(&self) {
        let mut state = self.state.lock();
        if self.journal.entry_count() <= 2 * (state.claims.all().count() + self.flows.count()) + JOURNAL_SLACK
        {
            return;
        }
        let (grants, time) = (Grants::of(&self.scope), self.scope.services.clock.boot_time());
        let expired = |claim: &Claim| claim.expires < time && !self.flows.uses(claim.ip);
        let gone: Vec<_> = state.claims.all().filter(|claim| expired(claim)).map(|claim| claim.ip).collect();
        state.claims.retain(|claim| !expired(claim));
        gone.into_iter().for_each(|ip| drop(self.write_address(&grants, &mut state, ip)));
        self.flows.rewrite_journal(state.claims.all().cloned().map(Entry::Claim));
    }

    /// Takes every entry out of the wall, for good.
    pub fn remove_grants(&self) {
        let removed = Installed { removed: true, ..Installed::default() };
        let old = std::mem::replace(&mut self.state.lock().installed, removed);
        old.keys().for_each(|key| self.scope.wall.remove_grant(key));
    }

    /// Leaves the wall's entries to the next daemon, and writes no more.
    pub(crate) fn hand_over(&self) {
        self.state.lock().installed = Installed { removed: true, ..Installed::default() };
    }

    /// Takes over the last daemon's claims, and the entries that it left in the wall.
    pub(crate) fn adopt(&self, claims: Vec<Claim>, held: Vec<GrantKey>, in_use: impl Fn(IpAddr) -> bool) {
        let mut state = self.state.lock();
        state.installed.fixed = held.into_iter().map(|key| (key, DENY)).collect();
        claims.into_iter().for_each(|claim| drop(state.claims.insert(claim, &in_use)));
    }

    /// Writes every entry afresh. At no moment is anything open that neither the old rules nor the new allow.
    pub(crate) fn rewrite_grants(&self) -> Result<()> {
        let State { claims, installed, .. } = &mut *self.state.lock();
        if installed.removed {
            return Ok(());
        }
        let grants = Grants::of(&self.scope);
        claims.retain(|claim| grants.still_admits(claim));
        for (host, ip) in self.scope.services.machine.pinned_for(&grants.rules.agent) {
            let claim = Claim { host, ip, origin: AddressSource::HostsFile, expires: FOR_EVER };
            claims.insert(claim, |ip| self.flows.uses(ip));
        }
        let observed_ports = grants.observed_ports();
        let fixed = grants.fixed_entries(&observed_ports);
        let (mut wanted, mut claimed) = (fixed.clone(), HashMap::new());
        for ip in claims.addresses() {
            let entries = grants.address_entries(claims.on(ip), ip);
            wanted.extend(entries.iter().copied());
            claimed.insert(ip, entries);
        }
        let valid = grants.now..grants.rules.agent.next_expiry(grants.now).unwrap_or(FOR_EVER);
        let old =
            std::mem::replace(installed, Installed { fixed, claimed, observed_ports, valid, removed: false });

        // A hole is written before the range around it, and removed after.
        let wall = &self.scope.wall;
        let mut stale: Vec<_> = old.keys().filter(|key| !wanted.contains_key(key)).collect();
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        wanted.sort_by_key(|(key, _)| std::cmp::Reverse(key.prefix_len));
        stale.sort_by_key(|key| key.prefix_len);
        let written = wanted.iter().try_for_each(|(key, grant)| wall.set_grant(key, grant));
        stale.into_iter().for_each(|key| wall.remove_grant(key));
        wall.slot().generation.fetch_add(1, SeqCst);
        written.context("writing the sandbox's rules to the kernel")
    }

    fn claim_in(
        &self,
        state: &mut State,
        host: &HostName,
        addresses: &[IpAddr],
        (origin, ttl): (AddressSource, Duration),
        evicted: impl Fn(&HostName),
    ) -> Result<()> {
        ensure!(!state.installed.removed, "the sandbox has ended");
        // Under the lock, so that rules which change meanwhile are applied after this and not before.
        let grants = Grants::of(&self.scope);
        let expires =
            self.scope.services.clock.boot_time().saturating_add(ttl.max(SHORTEST_CLAIM).as_nanos() as u64);
        // Reversed, so that the first of an answer is the latest.
        for &ip in addresses.iter().rev() {
            let claim = Claim { host: host.clone(), ip, origin, expires };
            self.journal.append(&Entry::Claim(claim.clone()));
            let own = grants.address_entries([&claim], ip);
            let mut lost = Vec::new();
            if let Some(old) = state.claims.insert(claim, |ip| self.flows.uses(ip)) {
                evicted(&old.host);
                if old.ip == ip {
                    lost = grants.address_entries([&old], ip);
                } else {
                    self.write_address(&grants, state, old.ip)?;
                }
            }
            match state.installed.claimed.get(&ip).and_then(|held| prolonged(held, &own, &lost)) {
                Some(entries) => self.install(&mut state.installed, ip, entries)?,
                None => self.write_address(&grants, state, ip)?,
            }
        }
        Ok(())
    }

    fn write_address(&self, grants: &Grants, state: &mut State, ip: IpAddr) -> Result<()> {
        self.install(&mut state.installed, ip, grants.address_entries(state.claims.on(ip), ip))
    }

    fn install(&self, installed: &mut Installed, ip: IpAddr, entries: Vec<(GrantKey, Grant)>) -> Result<()> {
        let is_stale = |key: &&GrantKey| entries.iter().all(|(wanted, _)| wanted != *key);
        let wall = &self.scope.wall;
        for stale in installed.claimed.remove(&ip).iter().flatten().map(|(key, _)| key).filter(is_stale) {
            match installed.fixed.get(stale) {
                Some(grant) => wall.set_grant(stale, grant)?,
                None => wall.remove_grant(stale),
            }
        }
        let written = entries.iter().try_for_each(|(key, grant)| wall.set_grant(key, grant));
        if !entries.is_empty() {
            installed.claimed.insert(ip, entries);
        }
        written.context("writing an address to the kernel")
    }
}

impl Installed {
    fn keys(&self) -> impl Iterator<Item = &GrantKey> {
        self.fixed.keys().chain(self.claimed.values().flatten().map(|(key, _)| key))
    }
}
