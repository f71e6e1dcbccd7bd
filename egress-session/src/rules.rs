//! One version of a sandbox's rules. A request is judged by one of these from its first byte to its record.

use std::net::IpAddr;

use egress_policy::{Agent, HostName, Mode, Proxy};
use tokio::sync::SetOnce;

pub struct Rules {
    /// The effective policy, with flags and timed grants.
    pub agent: Agent,
    pub cut: Option<Cut>,
    proxy: Option<Proxy>,
    replaced: SetOnce<()>,
}

/// Why a running sandbox has no rules.
#[derive(Clone, PartialEq)]
pub struct Cut {
    pub why: String,
    /// Whether damage is the cause, and not the policy.
    pub is_fault: bool,
}

impl Rules {
    pub fn new(agent: Agent, proxy: Option<Proxy>, cut: Option<Cut>) -> Self {
        Self { agent, cut, proxy, replaced: SetOnce::new() }
    }

    /// Whether other rules have come into force, so that a verdict of these no longer counts.
    pub fn is_stale(&self) -> bool {
        self.replaced.initialized()
    }

    /// Returns once these rules are stale.
    pub async fn replaced(&self) {
        self.replaced.wait().await;
    }

    /// Applies the agent's mode to a check's verdict. Observe mode goes on, and `Ok` then has what to record.
    pub fn enforce<E>(&self, verdict: Result<(), E>) -> Result<Option<E>, E> {
        if self.observes() { Ok(verdict.err()) } else { verdict.map(|()| None) }
    }

    /// Whether what passes must also be left unchanged.
    pub fn observes(&self) -> bool {
        self.agent.mode() == Mode::Observe
    }

    /// Whether connections to a destination go through the policy's `proxy`.
    pub fn is_proxied(&self, host: Option<&HostName>, ip: Option<IpAddr>) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| !proxy.bypasses(host, ip))
    }

    pub(crate) fn has_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    pub(crate) fn retire(&self) {
        let _ = self.replaced.set(());
    }
}
