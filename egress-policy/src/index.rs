//! Rules by name and by address, so that a verdict costs the same with ten rules or 100,000.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::IpNet;

use crate::host::{HostName, HostPattern};
use crate::rule::Rule;
use crate::target::Target;

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    exact: HashMap<HostName, Vec<Arc<Rule>>>,
    below: HashMap<HostName, Vec<Arc<Rule>>>,
    nets: HashMap<IpNet, Vec<Arc<Rule>>>,
    /// The prefix lengths that occur in `nets`.
    lengths: BTreeSet<u8>,
}

impl Index {
    pub(crate) fn insert(&mut self, rule: &Arc<Rule>) {
        let (names, name) = match &rule.target {
            Target::Host(HostPattern::Exact(name)) => (&mut self.exact, name),
            Target::Host(HostPattern::Below(name)) => (&mut self.below, name),
            target => return self.insert_at(target.nets(), rule),
        };
        names.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1)).push(rule.clone());
    }

    pub(crate) fn insert_at(&mut self, nets: &[IpNet], rule: &Arc<Rule>) {
        for net in nets {
            self.lengths.insert(net.prefix_len());
            self.nets.entry(*net).or_default().push(rule.clone());
        }
    }

    /// The rules that match a name, most specific first.
    pub(crate) fn by_name<'a>(&'a self, host: &'a HostName) -> impl Iterator<Item = &'a Arc<Rule>> + Clone {
        self.exact.get(host).into_iter().flatten().chain(self.above(host))
    }

    /// The rules whose range holds all of `net`, each with that range, most specific first.
    pub(crate) fn by_net(&self, net: IpNet) -> impl Iterator<Item = (IpNet, &Arc<Rule>)> {
        let lengths = self.lengths.range(..=net.prefix_len()).rev();
        lengths
            .filter_map(move |length| self.nets.get_key_value(&IpNet::new(net.addr(), *length).ok()?.trunc()))
            .flat_map(|(range, rules)| rules.iter().map(|rule| (*range, rule)))
    }

    /// The rules that match everything that `target` does.
    pub(crate) fn covering<'a>(&'a self, target: &'a Target) -> Vec<&'a Arc<Rule>> {
        match target {
            Target::Host(HostPattern::Exact(name)) => self.by_name(name).collect(),
            Target::Host(HostPattern::Below(name)) => {
                self.below.get(name).into_iter().flatten().chain(self.above(name)).collect()
            }
            Target::Net(net) => self.by_net(*net).map(|(_, rule)| rule).collect(),
            Target::Localhost => {
                let rules = self.nets.get(&target.nets()[0]).into_iter().flatten();
                rules.filter(|rule| rule.target == Target::Localhost).collect()
            }
        }
    }

    pub(crate) fn nets(&self) -> impl Iterator<Item = (IpNet, &Arc<Rule>)> {
        self.nets.iter().flat_map(|(net, rules)| rules.iter().map(|rule| (*net, rule)))
    }

    fn above<'a>(&'a self, host: &'a HostName) -> impl Iterator<Item = &'a Arc<Rule>> + Clone {
        host.parents().filter_map(|parent| self.below.get(parent)).flatten()
    }
}
