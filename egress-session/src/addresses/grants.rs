//! Works out the wall's entries from a sandbox's rules, its claims and its `listen` ports.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use egress_common::{Address, Grant, GrantKey, LISTEN, LISTEN_PEER, OWN_ADDRESS, TCP, UDP, route};
use egress_policy::{Check, HostName, Listen, Network, Protocol, Source};
use ipnet::IpNet;

use crate::journal::{AddressSource, Claim};
use crate::ports::ContainerAddresses;
use crate::rules::Rules;
use crate::scope::Scope;

pub(super) const FOR_EVER: u64 = u64::MAX;
pub(super) const DENY: Grant = Grant { route: route::DENY, expires: FOR_EVER, ends: FOR_EVER };

type Entries = [(GrantKey, Grant)];

/// The rules and the time that one writing of entries goes by.
pub(super) struct Grants<'a> {
    scope: &'a Scope,
    pub(super) rules: Arc<Rules>,
    pub(super) now: u64,
}

impl<'a> Grants<'a> {
    pub(super) fn of(scope: &'a Scope) -> Self {
        Self { scope, rules: scope.rules(), now: scope.services.clock.now() }
    }

    pub(super) fn still_admits(&self, Claim { host, ip, origin, .. }: &Claim) -> bool {
        let source =
            if self.scope.services.machine.is_own(*ip) { Source::DnsOwnAddress } else { Source::Dns };
        // A closed name keeps its addresses, so that a denial can say why it is closed.
        self.rules.agent.with_labels(Vec::new(), Vec::new()).lookup(host, self.now).is_ok()
            && match origin {
                AddressSource::Dns => self.rules.agent.admit(host, *ip, source, self.now).is_ok(),
                AddressSource::Proxy => self.rules.is_proxied(Some(host), None),
                // Those that still hold are added again.
                AddressSource::HostsFile => false,
            }
    }

    /// The host's loopback ports that observe mode lets through. Loopback is never steered wholesale, because
    /// the sandbox's own servers are there too.
    pub(super) fn observed_ports(&self) -> Arc<BTreeSet<u16>> {
        if self.rules.observes() { self.scope.services.machine.listening_ports() } else { Arc::default() }
    }

    pub(super) fn address_entries<'c>(
        &self,
        claims: impl IntoIterator<Item = &'c Claim>,
        ip: IpAddr,
    ) -> Vec<(GrantKey, Grant)> {
        let mut names = Vec::new();
        let mut ports: HashMap<(u16, Protocol), u64> = HashMap::new();
        for claim in claims {
            names.push(claim.host.clone());
            for port in self.rules.agent.ports(&claim.host, self.now) {
                let expires = ports.entry(port).or_default();
                *expires = claim.expires.max(*expires);
            }
        }
        let entry = |((port, protocol), expires): ((u16, Protocol), u64)| {
            let permit = self
                .rules
                .agent
                .connect(ip, port, protocol, &names, self.now)
                .ok()
                .filter(|permit| permit.observed().is_none())?;
            let grant = self.grant(
                permit.check() == Check::Address && !permit.needs_daemon(),
                permit.host(),
                ip,
                permit.until(),
            );
            // The entry hides a range around it, so it must last as long as that does.
            let in_range = self
                .rules
                .agent
                .connect(ip, port, protocol, &[], self.now)
                .is_ok_and(|permit| permit.observed().is_none());
            let expires = if in_range { grant.expires } else { grant.expires.min(expires) };
            Some((self.key(ip.into(), port, protocol), Grant { expires, ..grant }))
        };
        ports.into_iter().filter_map(entry).collect()
    }

    pub(super) fn fixed_entries(&self, observed_ports: &BTreeSet<u16>) -> HashMap<GrantKey, Grant> {
        let mut entries = HashMap::new();
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let steered = |port: &u16| {
                (self.key(ip.into(), *port, Protocol::Tcp), Grant { route: route::GATEWAY, ..DENY })
            };
            entries.extend(observed_ports.iter().map(steered));
        }
        for range in self.rules.agent.ranges(self.now) {
            let grant = range.verdict.map_or(DENY, |check| {
                self.grant(
                    check == Check::Address && !range.needs_daemon,
                    None,
                    range.net.addr(),
                    range.until,
                )
            });
            entries.insert(self.key(range.net, range.port, range.protocol), grant);
        }
        if let Listen::Ports(ports) = self.rules.agent.listen() {
            let key = |port: &u16| {
                GrantKey::new(self.scope.identity.kernel_id, Address::default(), 128, *port, LISTEN)
            };
            entries.extend(ports.iter().map(|port| (key(port), Grant { route: route::DIRECT, ..DENY })));
        }
        let listed = [self.listen_user_keys(), self.peer_keys()].concat();
        entries.extend(listed.into_iter().map(|key| (key, Grant { route: route::DIRECT, ..DENY })));
        entries
    }

    /// Who may connect to the `listen` ports from beyond loopback, and which addresses are a container's own.
    fn peer_keys(&self) -> Vec<GrantKey> {
        let agent = &self.rules.agent;
        let mut keys =
            Vec::from_iter(agent.listen_peers().map(|(port, net)| self.key_of(net, port, LISTEN_PEER)));
        if let Some(ContainerAddresses { own, of_the_host }) =
            self.scope.services.machine.container_addresses()
        {
            keys.extend(own.into_iter().map(|ip| self.key_of(ip.into(), 0, OWN_ADDRESS)));
            if *agent.listen() != Listen::default() {
                keys.extend(of_the_host.into_iter().map(|ip| self.key_of(ip.into(), 0, LISTEN_PEER)));
            }
        }
        keys
    }

    fn listen_user_keys(&self) -> Vec<GrantKey> {
        let (agent, identity) = (&self.rules.agent, &self.scope.identity);
        if *agent.listen() == Listen::default() {
            return Vec::new();
        }
        let uid_of = |name: &String| name.parse().ok().or_else(|| self.scope.services.machine.uid_of(name));
        let users: Vec<_> = if agent.listen_users().iter().any(|name| name.eq_ignore_ascii_case("any")) {
            vec![None]
        } else {
            agent.listen_users().iter().filter_map(uid_of).chain([0, identity.uid]).map(Some).collect()
        };
        users.into_iter().map(|uid| GrantKey::listen_user(identity.kernel_id, uid)).collect()
    }

    fn grant(&self, is_unchecked: bool, host: Option<&HostName>, ip: IpAddr, until: Option<u64>) -> Grant {
        let direct = is_unchecked
            && self.scope.identity.network != Network::Isolated
            && !self.rules.is_proxied(host, Some(ip));
        let clock = &self.scope.services.clock;
        let ends = until.map_or(FOR_EVER, |until| {
            let left = i128::from(until) * 1_000_000_000 - clock.time().as_nanosecond();
            clock.boot_time().saturating_add(left.max(0).try_into().unwrap_or(FOR_EVER))
        });
        Grant { route: if direct { route::DIRECT } else { route::GATEWAY }, expires: ends, ends }
    }

    fn key(&self, net: IpNet, port: u16, protocol: Protocol) -> GrantKey {
        self.key_of(net, port, if protocol == Protocol::Tcp { TCP } else { UDP })
    }

    fn key_of(&self, net: IpNet, port: u16, protocol: u8) -> GrantKey {
        let bits = 128 - net.max_prefix_len() + net.prefix_len();
        GrantKey::new(self.scope.identity.kernel_id, net.network().into(), bits, port, protocol)
    }
}

/// An address's entries after one more claim, if that only makes some of them last longer. This spares judging all the
/// address's names again. `own` is what the claim would have alone, and `lost` the same for one that it has pushed out.
///
/// It holds only for entries that steer to the gateway, which judges each flow by all the names anyway.
pub(super) fn prolonged(held: &Entries, own: &Entries, lost: &Entries) -> Option<Vec<(GrantKey, Grant)>> {
    let is_steered = held.iter().chain(own).all(|(_, grant)| grant.route == route::GATEWAY);
    let is_replaced = lost.iter().all(|(lost, _)| own.iter().any(|(key, _)| key == lost));
    let mut entries = (is_steered && is_replaced).then(|| held.to_vec())?;
    for (key, own) in own {
        let (_, entry) = entries.iter_mut().find(|(held, grant)| held == key && grant.ends == own.ends)?;
        entry.expires = entry.expires.max(own.expires);
    }
    Some(entries)
}
