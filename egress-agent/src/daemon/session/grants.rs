//! The sandbox's entries in the kernel's map: its rules' ranges, its claims and its `listen` ports.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use egress_common::{Address, Grant, GrantKey, LISTEN, TCP, UDP, route};
use egress_policy::{Agent, Check, HostName, Listen, Mode, Network, Protocol, Source};
use egress_system::wall::boot_time;
use ipnet::IpNet;

use super::Session;
use super::claims::{Claim, Claims, Origin};
use super::journal::Entry;
use crate::daemon::now;
use crate::proxy::Proxy;

/// Clients keep addresses long past their TTL.
const SHORTEST_CLAIM: Duration = Duration::from_secs(3600);
const FOR_EVER: u64 = u64::MAX;
const DENY: Grant = Grant { route: route::DENY, expires: FOR_EVER, ends: FOR_EVER };

/// What the kernel holds.
#[derive(Default)]
pub(super) struct Installed {
    fixed: HashMap<GrantKey, Grant>,
    claimed: HashMap<IpAddr, Vec<GrantKey>>,
    /// The host's loopback ports that observe mode lets through.
    observed_ports: Arc<BTreeSet<u16>>,
    /// When a grant or an exception next ends, and the time at which that was worked out.
    valid: std::ops::Range<u64>,
    removed: bool,
}

/// What one writing of entries goes by.
struct View<'a> {
    session: &'a Session,
    agent: Agent,
    proxy: Option<Proxy>,
    now: u64,
}

impl Session {
    /// Opens addresses that the resolver has obtained and the policy has admitted.
    pub(crate) fn claim(
        &self,
        host: &HostName,
        addresses: &[IpAddr],
        origin: Origin,
        ttl: Duration,
    ) -> Result<()> {
        self.claim_in(&mut self.claims.lock(), host, addresses, origin, ttl)
    }

    /// Opens an address that stands for a name which only the upstream proxy can resolve.
    pub(crate) fn claim_stand_in(&self, host: &HostName) -> Result<IpAddr> {
        let mut claims = self.claims.lock();
        let ip = claims.stand_in(host);
        self.claim_in(&mut claims, host, &[ip], Origin::Proxy, SHORTEST_CLAIM).map(|()| ip)
    }

    /// The names that this sandbox resolved to an address, the latest first.
    pub(crate) fn names_of(&self, ip: IpAddr) -> Vec<HostName> {
        self.claims.lock().on(ip).map(|claim| claim.host.clone()).collect()
    }

    /// Up to `most` addresses that it resolved a name to: `preferred` if that is one, then the latest.
    pub(crate) fn addresses_of(&self, host: &HostName, preferred: IpAddr, most: usize) -> Vec<IpAddr> {
        let claims = self.claims.lock();
        let first = claims.on(preferred).find(|claim| claim.host == *host);
        let others = claims.of(host).filter(|claim| claim.ip != preferred);
        first.into_iter().chain(others).take(most).map(|claim| claim.ip).collect()
    }

    /// Restores the claims and flows from the last daemon's journal. `held` is what it left in the kernel.
    pub(in crate::daemon) fn recall(&self, held: Vec<GrantKey>) {
        let mut claims = self.claims.lock();
        claims.installed.fixed = held.into_iter().map(|key| (key, DENY)).collect();
        let (recalled, flows) = self.journal.read();
        recalled
            .into_iter()
            .for_each(|claim| drop(claims.insert(claim, |ip| flows.iter().any(|flow| flow.ip == ip))));
        drop(claims);
        self.recall_flows(flows);
    }

    /// Whether a rule has ended, the clock has stepped back, or in observe mode the host has other servers.
    pub(super) fn grants_are_stale(&self, now: u64) -> bool {
        let ports = self.observed_ports(&self.agent());
        let mut claims = self.claims.lock();
        if self.journal.is_long(claims.all().count() + self.open_flows()) {
            let expired = |claim: &Claim| claim.expires < boot_time() && !self.is_in_use(claim.ip);
            let gone: Vec<_> = claims.all().filter(|claim| expired(claim)).map(|claim| claim.ip).collect();
            claims.retain(|claim| !expired(claim));
            let view = View::of(self);
            gone.into_iter().for_each(|ip| drop(view.write_address(&mut claims, ip)));
            self.rewrite_journal(claims.all());
        }
        !claims.installed.valid.contains(&now) || claims.installed.observed_ports != ports
    }

    /// Writes every entry afresh. At no moment is anything open that neither the old rules nor the new allow.
    pub(super) fn rewrite_grants(&self) -> Result<()> {
        let mut claims = self.claims.lock();
        let view = View::of(self);
        if claims.installed.removed {
            return Ok(());
        }
        claims.retain(|claim| view.still_admits(claim));
        for (host, ip) in self.daemon.host.pinned_for(&view.agent) {
            claims.insert(Claim { host, ip, origin: Origin::HostsFile, expires: FOR_EVER }, |ip| {
                self.is_in_use(ip)
            });
        }
        let observed_ports = self.observed_ports(&view.agent);
        let fixed = view.fixed_entries(&observed_ports);
        let (mut wanted, mut claimed) = (fixed.clone(), HashMap::new());
        for ip in claims.addresses() {
            let entries = view.address_entries(&claims, ip);
            claimed.insert(ip, entries.iter().map(|(key, _)| *key).collect());
            wanted.extend(entries);
        }
        let valid = view.now..view.agent.next_expiry(view.now).unwrap_or(FOR_EVER);
        let old = std::mem::replace(
            &mut claims.installed,
            Installed { fixed, claimed, observed_ports, valid, removed: false },
        );

        // A hole is written before the range around it, and removed after.
        let grants = &self.daemon.kernel.grants;
        let mut stale: Vec<_> = old.keys().filter(|key| !wanted.contains_key(key)).collect();
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        wanted.sort_by_key(|(key, _)| std::cmp::Reverse(key.prefix_len));
        stale.sort_by_key(|key| key.prefix_len);
        let written = wanted.iter().try_for_each(|(key, grant)| grants.set(key, grant));
        stale.into_iter().for_each(|key| grants.remove(key));
        self.slot.generation.fetch_add(1, SeqCst);
        written.context("writing the sandbox's rules to the kernel")
    }

    pub(super) fn remove_grants(&self) {
        let old = std::mem::replace(
            &mut self.claims.lock().installed,
            Installed { removed: true, ..Installed::default() },
        );
        old.keys().for_each(|key| self.daemon.kernel.grants.remove(key));
    }

    fn claim_in(
        &self,
        claims: &mut Claims,
        host: &HostName,
        addresses: &[IpAddr],
        origin: Origin,
        ttl: Duration,
    ) -> Result<()> {
        // Under the lock, so that rules which change meanwhile are applied after this and not before.
        let view = View::of(self);
        let expires = boot_time().saturating_add(ttl.max(SHORTEST_CLAIM).as_nanos() as u64);
        anyhow::ensure!(!claims.installed.removed, "the sandbox has ended");
        // Reversed, so that the first of an answer is the latest.
        for &ip in addresses.iter().rev() {
            let claim = Claim { host: host.clone(), ip, origin, expires };
            self.journal.append(&Entry::Claim(claim.clone()));
            if let Some(evicted) = claims.insert(claim, |ip| self.is_in_use(ip)) {
                self.lookups.forget(&evicted.host);
                if evicted.ip != ip {
                    view.write_address(claims, evicted.ip)?;
                }
            }
            view.write_address(claims, ip)?;
        }
        Ok(())
    }

    /// Loopback is never steered wholesale, because the sandbox's own servers are there too.
    fn observed_ports(&self, agent: &Agent) -> Arc<BTreeSet<u16>> {
        if agent.mode() == Mode::Observe { self.daemon.host.listening_ports() } else { Arc::default() }
    }
}

impl Installed {
    fn keys(&self) -> impl Iterator<Item = &GrantKey> {
        self.fixed.keys().chain(self.claimed.values().flatten())
    }
}

impl<'a> View<'a> {
    fn of(session: &'a Session) -> Self {
        Self { session, agent: session.agent(), proxy: session.proxy(), now: now() }
    }

    fn still_admits(&self, Claim { host, ip, origin, .. }: &Claim) -> bool {
        let proxied = self.proxy.as_ref().is_some_and(|proxy| !proxy.bypasses(Some(host), None));
        let source = if self.session.daemon.host.is_own(*ip) { Source::DnsOwnAddress } else { Source::Dns };
        self.agent.lookup(host, self.now).is_ok()
            && match origin {
                Origin::Dns => self.agent.admit(host, *ip, source, self.now).is_ok(),
                Origin::Proxy => proxied,
                // Those that still hold are added again.
                Origin::HostsFile => false,
            }
    }

    fn write_address(&self, claims: &mut Claims, ip: IpAddr) -> Result<()> {
        let (entries, grants) = (self.address_entries(claims, ip), &self.session.daemon.kernel.grants);
        let keys: Vec<_> = entries.iter().map(|(key, _)| *key).collect();
        let installed = &mut claims.installed;
        for stale in installed.claimed.remove(&ip).iter().flatten().filter(|key| !keys.contains(key)) {
            match installed.fixed.get(stale) {
                Some(grant) => grants.set(stale, grant)?,
                None => grants.remove(stale),
            }
        }
        if !keys.is_empty() {
            installed.claimed.insert(ip, keys);
        }
        entries
            .iter()
            .try_for_each(|(key, grant)| grants.set(key, grant))
            .context("writing an address to the kernel")
    }

    fn address_entries(&self, claims: &Claims, ip: IpAddr) -> Vec<(GrantKey, Grant)> {
        let names: Vec<_> = claims.on(ip).map(|claim| claim.host.clone()).collect();
        let mut ports: HashMap<(u16, Protocol), u64> = HashMap::new();
        for claim in claims.on(ip) {
            for port in self.agent.ports(&claim.host, self.now) {
                let expires = ports.entry(port).or_default();
                *expires = claim.expires.max(*expires);
            }
        }
        let entry = |((port, protocol), expires): ((u16, Protocol), u64)| {
            let permit = self
                .agent
                .connect(ip, port, protocol, &names, self.now)
                .ok()
                .filter(|permit| permit.observed().is_none())?;
            let grant = self.grant(permit.check(), permit.host(), ip, permit.until());
            // The entry hides a range around it, so it must last as long as that does.
            let in_range = self
                .agent
                .connect(ip, port, protocol, &[], self.now)
                .is_ok_and(|permit| permit.observed().is_none());
            let expires = if in_range { grant.expires } else { grant.expires.min(expires) };
            Some((self.key(ip.into(), port, protocol), Grant { expires, ..grant }))
        };
        ports.into_iter().filter_map(entry).collect()
    }

    fn fixed_entries(&self, observed_ports: &BTreeSet<u16>) -> HashMap<GrantKey, Grant> {
        let mut entries = HashMap::new();
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let steered = |port: &u16| {
                (self.key(ip.into(), *port, Protocol::Tcp), Grant { route: route::GATEWAY, ..DENY })
            };
            entries.extend(observed_ports.iter().map(steered));
        }
        for range in self.agent.ranges(self.now) {
            let grant =
                range.verdict.map_or(DENY, |check| self.grant(check, None, range.net.addr(), range.until));
            entries.insert(self.key(range.net, range.port, range.protocol), grant);
        }
        if let Listen::Ports(ports) = self.agent.listen() {
            let key = |port: &u16| {
                GrantKey::new(self.session.spec.kernel_id, Address::default(), 128, *port, LISTEN)
            };
            entries.extend(ports.iter().map(|port| (key(port), Grant { route: route::DIRECT, ..DENY })));
        }
        let users = self.session.listen_user_keys(&self.agent);
        entries.extend(users.into_iter().map(|key| (key, Grant { route: route::DIRECT, ..DENY })));
        entries
    }

    fn grant(&self, check: Check, host: Option<&HostName>, ip: IpAddr, until: Option<u64>) -> Grant {
        let proxied = self.proxy.as_ref().is_some_and(|proxy| !proxy.bypasses(host, Some(ip)));
        let direct = check == Check::Address && self.session.spec.network == Network::Host && !proxied;
        let left = |until| {
            (std::time::UNIX_EPOCH + Duration::from_secs(until)).duration_since(std::time::SystemTime::now())
        };
        let ends = until.map_or(FOR_EVER, |until| {
            boot_time()
                .saturating_add(left(until).unwrap_or_default().as_nanos().try_into().unwrap_or(FOR_EVER))
        });
        Grant { route: if direct { route::DIRECT } else { route::GATEWAY }, expires: ends, ends }
    }

    fn key(&self, net: IpNet, port: u16, protocol: Protocol) -> GrantKey {
        let bits = 128 - net.max_prefix_len() + net.prefix_len();
        let protocol = if protocol == Protocol::Tcp { TCP } else { UDP };
        GrantKey::new(self.session.spec.kernel_id, net.network().into(), bits, port, protocol)
    }
}
