//! Which names a sandbox has resolved to which addresses. Each pair is a claim, and is what lets an
//! address into the kernel's map.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use egress_policy::HostName;

use crate::journal::{AddressSource, Claim};

/// Past this, the claim that was renewed longest ago goes.
const MAX_CLAIMS: usize = 4096;
const MAX_NAMES_PER_ADDRESS: usize = 256;
/// How many claims in use are passed over in search of one that is not.
const MAX_SPARED: usize = 64;

#[derive(Default)]
pub(super) struct Claims {
    /// By when they were last renewed.
    order: BTreeMap<u64, Claim>,
    by_address: HashMap<IpAddr, Vec<u64>>,
    by_name: HashMap<HostName, Vec<u64>>,
    renewals: u64,
    removals: u64,
}

impl Claims {
    /// Adds or renews a claim, and returns one that had to make room.
    pub(super) fn insert(&mut self, claim: Claim, in_use: impl Fn(IpAddr) -> bool) -> Option<Claim> {
        let renewed = self.stamps(claim.ip).find(|stamp| self.order[stamp].host == claim.host);
        let old = renewed.and_then(|stamp| self.remove(stamp));
        let evicted = if self.stamps(claim.ip).count() >= MAX_NAMES_PER_ADDRESS {
            self.remove(self.by_address[&claim.ip][0])
        } else if self.order.len() >= MAX_CLAIMS {
            self.evict(in_use)
        } else {
            None
        };
        self.push(Claim { expires: claim.expires.max(old.map_or(0, |old| old.expires)), ..claim });
        evicted
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Claim) -> bool) {
        let unwanted: Vec<u64> =
            self.order.iter().filter(|(_, claim)| !keep(claim)).map(|(stamp, _)| *stamp).collect();
        unwanted.into_iter().for_each(|stamp| drop(self.remove(stamp)));
    }

    /// Differs after any change.
    pub(super) fn version(&self) -> u64 {
        self.renewals + self.removals
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Claim> {
        self.order.values()
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.by_address.keys().copied()
    }

    /// The latest first.
    pub(super) fn on(&self, ip: IpAddr) -> impl Iterator<Item = &Claim> {
        self.stamps(ip).rev().map(|stamp| &self.order[&stamp])
    }

    /// The latest first.
    pub(super) fn of(&self, host: &HostName) -> impl Iterator<Item = &Claim> {
        self.by_name.get(host).into_iter().flatten().rev().map(|stamp| &self.order[stamp])
    }

    /// An address to stand for a name, from the range that RFC 2544 keeps off the internet.
    pub(super) fn stand_in(&self, host: &HostName) -> IpAddr {
        const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
        const SIZE: u64 = 1 << 17;
        let known = self.of(host).find(|claim| claim.origin == AddressSource::Proxy).map(|claim| claim.ip);
        let mut unused =
            (self.renewals + 1..).map(|n| IpAddr::from(Ipv4Addr::from_bits(FIRST + (n % SIZE) as u32)));
        known
            .or_else(|| unused.find(|ip| !self.by_address.contains_key(ip)))
            .unwrap_or(Ipv4Addr::from_bits(FIRST).into())
    }

    fn evict(&mut self, in_use: impl Fn(IpAddr) -> bool) -> Option<Claim> {
        for spared in 0.. {
            let oldest = self.remove(*self.order.first_key_value()?.0)?;
            if spared == MAX_SPARED || oldest.origin != AddressSource::HostsFile && !in_use(oldest.ip) {
                return Some(oldest);
            }
            self.push(oldest);
        }
        None
    }

    fn stamps(&self, ip: IpAddr) -> impl DoubleEndedIterator<Item = u64> {
        self.by_address.get(&ip).into_iter().flatten().copied()
    }

    fn push(&mut self, claim: Claim) {
        self.renewals += 1;
        self.by_address.entry(claim.ip).or_default().push(self.renewals);
        self.by_name.entry(claim.host.clone()).or_default().push(self.renewals);
        self.order.insert(self.renewals, claim);
    }

    fn remove(&mut self, stamp: u64) -> Option<Claim> {
        fn unlist<K: std::hash::Hash + Eq>(index: &mut HashMap<K, Vec<u64>>, key: &K, stamp: u64) {
            if let Some(stamps) = index.get_mut(key) {
                stamps.retain(|other| *other != stamp);
                if stamps.is_empty() {
                    index.remove(key);
                }
            }
        }
        let claim = self.order.remove(&stamp)?;
        self.removals += 1;
        unlist(&mut self.by_address, &claim.ip, stamp);
        unlist(&mut self.by_name, &claim.host, stamp);
        Some(claim)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(number: u32) -> Claim {
        let host = HostName::parse(&format!("n{number}.example")).unwrap();
        Claim { host, ip: Ipv4Addr::from_bits(number).into(), origin: AddressSource::Dns, expires: 1 }
    }

    #[test]
    fn the_oldest_claim_that_is_not_in_use_makes_room() {
        let mut claims = Claims::default();
        let in_use = |ip| ip == claim(0).ip;
        (0..MAX_CLAIMS as u32).for_each(|number| assert_eq!(claims.insert(claim(number), in_use), None));
        assert_eq!(claims.insert(claim(1), in_use), None);
        assert_eq!(claims.insert(claim(9999), in_use), Some(claim(2)));
        assert_eq!((claims.on(claim(0).ip).count(), claims.of(&claim(2).host).count()), (1, 0));
    }

    #[test]
    fn each_name_keeps_a_stand_in_of_its_own() {
        let mut claims = Claims::default();
        let mut stand_in = |number| {
            let ip = claims.stand_in(&claim(number).host);
            claims.insert(Claim { ip, origin: AddressSource::Proxy, ..claim(number) }, |_| false);
            ip
        };
        let [first, second, again] = [1, 2, 1].map(&mut stand_in);
        assert!(first == again && first != second);
    }
}
