//! Ends the flows that the rules, or the agent's state, no longer allow.

use egress_policy::{Agent, Listen, Protocol, Reason};

use super::{Live, Opened, Session};
use crate::daemon::now;

impl Session {
    /// Ends each flow that `judge` gives a reason for.
    pub(in crate::daemon) fn end_flows(&self, judge: impl Fn(&Opened) -> Option<Reason>) {
        let open: Vec<_> = self.flows.lock().open.values().cloned().collect();
        open.iter()
            .for_each(|live| judge(&live.opened).into_iter().for_each(|reason| self.end(live, reason)));
    }

    pub(in crate::daemon) fn end_revoked_flows(&self) {
        let agent = self.agent();
        self.end_flows(|opened| self.revocation(&agent, opened));
    }

    pub(super) fn revocation(&self, agent: &Agent, flow: &Opened) -> Option<Reason> {
        if let Some(path) = &flow.unix {
            return (!agent.unix_sockets().contains(path)).then_some(Reason::Revoked);
        }
        if flow.inbound {
            let is_closed = matches!(agent.listen(), Listen::Ports(ports) if !ports.contains(&flow.port));
            // The kernel's event for a direct flow does not say who connected.
            let direct_user = || {
                let (local, peer) = flow.direct?;
                self.gateway.get()?.sockets.lock().owner(peer, local)
            };
            let is_unlisted = flow.user.or_else(direct_user).is_some_and(|uid| !self.admits(Some(uid)));
            return (is_closed || is_unlisted).then_some(Reason::Revoked);
        }
        let verdict = match &flow.host {
            // The name that it presented decides, as long as the address may still be that name's.
            Some(host) if flow.named => {
                let known = self.names_of(flow.ip).contains(host);
                let verdict = agent.connect_name(host, Some(flow.ip), flow.port, flow.protocol, now());
                verdict.and_then(|permit| {
                    if known || permit.observed().is_some() {
                        Ok(permit)
                    } else {
                        Err(Reason::Revoked.into())
                    }
                })
            }
            _ => agent.connect(flow.ip, flow.port, flow.protocol, &self.names_of(flow.ip), now()),
        };
        match verdict {
            Ok(permit) => (permit.check() > flow.check).then_some(Reason::Revoked),
            Err(refusal) => {
                Some(if refusal.reason == Reason::Expired { Reason::Expired } else { Reason::Revoked })
            }
        }
    }

    pub(super) fn end(&self, live: &Live, reason: Reason) {
        let _ = live.ended.set(reason);
        // The wall drops its packets already. This gives its sender an error in place of a hang.
        if let (Some((local, peer)), Protocol::Tcp, Some(gateway)) =
            (live.opened.direct, live.opened.protocol, self.gateway.get())
        {
            let _ = gateway.sockets.lock().destroy(local, peer);
        }
    }
}
