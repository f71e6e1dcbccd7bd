//! A sandbox whose `sandbox.json` is gone or damaged, described again from the kernel and the log. Its
//! rules cannot be known, so it is adopted with none: it stays in view, obeys a freeze, and sends nothing.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use egress_audit::Filter;
use egress_common::flag;
use egress_policy::{Agent, Network};
use egress_proto::Start;
use egress_system::cgroup::Cgroup;
use egress_system::process::field;

use super::Daemon;
use crate::sandbox::Spec;

/// The agent of a sandbox that the log does not know either.
const UNKNOWN: &str = "unknown";

impl Daemon {
    /// The sandboxes that the kernel has and `described` has not. Any that has no cgroup left is closed.
    pub(super) fn lost_sandboxes(&self, described: &[Spec]) -> Vec<Spec> {
        let mut lost = Vec::new();
        for (index, slot) in self.kernel.sandboxes.iter().enumerate() {
            let id = slot.id.load(SeqCst) as u32;
            if id == 0 || described.iter().any(|spec| spec.kernel_id == id && spec.slot as usize == index) {
                continue;
            }
            match Cgroup::sandboxes().into_iter().find(|(_, cgroup)| self.kernel.bound_id(cgroup) == Some(id))
            {
                Some((session, cgroup)) => lost.push(self.describe(index, session, cgroup, described)),
                None => slot.id.store(0, SeqCst),
            }
        }
        lost
    }

    fn describe(&self, index: usize, session: String, cgroup: Cgroup, described: &[Spec]) -> Spec {
        let slot = &self.kernel.sandboxes[index];
        let filter =
            Filter { session: Some(session.clone()), events: vec!["start".into()], ..Filter::default() };
        let record =
            egress_audit::records(&self.instance.state_dir, &filter).into_iter().flatten().flatten().next();
        let fields = record.as_ref().map(|record| record.json()).unwrap_or_default();

        let meter = slot.meter.load(SeqCst) as usize;
        let sibling = described.iter().find(|spec| spec.meter == meter).map(|spec| spec.agent.as_str());
        let logged = fields["agent"].as_str().filter(|name| Agent::empty(name).is_ok());
        let init =
            fs::read_to_string(format!("/proc/{}/status", slot.init_pid.load(SeqCst))).unwrap_or_default();
        let number = |name| field(&init, name)?.split_whitespace().next()?.parse().ok();
        let uid = number("Uid").unwrap_or(0);
        Spec {
            cgroup,
            network: if slot.flags.load(SeqCst) & flag::ISOLATED == 0 {
                Network::Host
            } else {
                Network::Isolated
            },
            kernel_id: slot.id.load(SeqCst) as u32,
            wrapper: number("PPid").unwrap_or(0),
            session,
            agent: sibling.or(logged).unwrap_or(UNKNOWN).into(),
            from_daemon: false,
            lost: true,
            slot: index as u32,
            meter,
            caller: uid,
            nesting: false,
            unix_sockets: Vec::new(),
            started: record
                .and_then(|record| record.time.try_into().ok())
                .unwrap_or_else(jiff::Timestamp::now),
            start: Start {
                proxy_variables: Vec::new(),
                program: fields["program"].as_str().unwrap_or("?").into(),
                uid,
                ..Start::default()
            },
        }
    }
}
