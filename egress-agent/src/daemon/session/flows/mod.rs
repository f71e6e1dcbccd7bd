//! A sandbox's open flows: those that the gateway carries and those that the kernel does. Each can be
//! revoked, and each that has a decision gets a `close` record.

mod carried;
mod revoke;
mod unix;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use egress_audit::Event;
use egress_content::scan::mask;
use egress_policy::{Action, Check, Decision, HostName, Protocol, Reason};
use egress_system::wall::boot_time;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use super::Session;
use super::claims::Claim;
use super::journal::Entry;
pub(crate) use carried::Flow;

#[derive(Default)]
pub(super) struct Flows {
    open: HashMap<u64, Arc<Live>>,
    per_address: HashMap<IpAddr, usize>,
    carried: u64,
}

/// What is known of a flow when it starts.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::daemon) struct Opened {
    pub(super) key: u64,
    pub(super) ip: IpAddr,
    /// The `seq` of the record that allowed it. `None` when it is inspected, as each request then has a record.
    seq: Option<u64>,
    host: Option<HostName>,
    port: u16,
    protocol: Protocol,
    inbound: bool,
    check: Check,
    /// Whether the client named its server, and was judged by that.
    named: bool,
    /// On the kernel's clock.
    began: u64,
    /// The two ends of a flow that the kernel carries.
    direct: Option<(SocketAddr, SocketAddr)>,
    /// The listed Unix socket that it goes to, in place of an address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unix: Option<PathBuf>,
    /// Who connected, if it came in through the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    user: Option<u32>,
}

struct Live {
    opened: Opened,
    sent: AtomicU64,
    received: AtomicU64,
    ended: SetOnce<Reason>,
    error: OnceLock<String>,
    /// Of the response, if it is an inspected request.
    status: OnceLock<u16>,
}

impl Session {
    /// Records a flow that the kernel has let out. Says whether its event may leave the ring.
    pub(in crate::daemon) fn open_direct(
        &self,
        key: u64,
        attempt: Decision,
        ends: (SocketAddr, SocketAddr),
        may_wait: bool,
    ) -> bool {
        // A daemon that was killed may have got this far with it.
        if self.flows.lock().open.contains_key(&key) {
            return true;
        }
        let host = attempt.host.as_deref().and_then(|host| HostName::parse(host).ok());
        let opened = Opened { key, direct: Some(ends), ..Opened::of(&attempt, host, Check::Address) };
        let Some(seq) = self.record_direct(attempt, may_wait) else { return may_wait };
        self.enter(Opened { seq: Some(seq), ..opened });
        true
    }

    pub(in crate::daemon) fn close_direct(&self, key: u64, bytes: u64) {
        self.close(key, Some(bytes));
    }

    pub(in crate::daemon) fn open_flows(&self) -> usize {
        self.flows.lock().open.len()
    }

    pub(in crate::daemon) fn is_sending_directly(&self) -> bool {
        let is_live = self.slot.id.load(Relaxed) == u64::from(self.spec.kernel_id);
        is_live
            && self
                .flows
                .lock()
                .open
                .values()
                .any(|live| live.opened.direct.is_some() && !live.ended.initialized())
    }

    pub(in crate::daemon) fn sent_on_open_flows(&self) -> Vec<(String, u64)> {
        self.flows.lock().open.values().map(|live| (live.opened.place(), live.sent.load(Relaxed))).collect()
    }

    pub(in crate::daemon) fn close_all_flows(&self) {
        self.close_where(|_| true);
    }

    pub(super) fn is_in_use(&self, ip: IpAddr) -> bool {
        self.flows.lock().per_address.contains_key(&ip)
    }

    pub(super) fn recall_flows(&self, flows: Vec<Opened>) {
        for opened in flows {
            let live = self.list(opened);
            if live.opened.direct.is_none() {
                let _ = live.ended.set(Reason::DaemonUnavailable);
                self.close(live.opened.key, None);
            }
        }
    }

    pub(super) fn rewrite_journal<'a>(&self, claims: impl Iterator<Item = &'a Claim>) {
        let flows = self.flows.lock();
        let recorded = flows.open.values().filter(|live| live.opened.seq.is_some());
        self.journal.rewrite(
            claims.cloned().map(Entry::Claim).chain(recorded.map(|live| Entry::Open(live.opened.clone()))),
        );
    }

    /// Lists a new flow, and looks again at what may have changed since its verdict.
    fn enter(&self, opened: Opened) -> Arc<Live> {
        let live = self.list(opened);
        if live.opened.seq.is_some() {
            self.journal.append(&Entry::Open(live.opened.clone()));
        }
        let changed = self.slot.generation.load(Relaxed) > 2;
        let revoked = changed.then(|| self.revocation(&self.agent(), &live.opened)).flatten();
        self.check_not_cut().err().or(revoked).into_iter().for_each(|reason| self.end(&live, reason));
        live
    }

    fn list(&self, opened: Opened) -> Arc<Live> {
        let live = Live::new(opened);
        let mut flows = self.flows.lock();
        *flows.per_address.entry(live.opened.ip).or_default() += 1;
        flows.open.insert(live.opened.key, live.clone());
        live
    }

    fn close_where(&self, chosen: impl Fn(&Live) -> bool) {
        let open: Vec<_> = self.flows.lock().open.values().filter(|live| chosen(live)).cloned().collect();
        for live in open {
            self.close(live.opened.key, live.opened.direct.is_none().then(|| live.sent.load(Relaxed)));
            let _ = live.ended.set(Reason::Revoked);
        }
    }

    fn close(&self, key: u64, bytes: Option<u64>) {
        let mut flows = self.flows.lock();
        let Some(live) = flows.open.remove(&key) else { return };
        let opened = &live.opened;
        if flows
            .per_address
            .get_mut(&opened.ip)
            .is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
        {
            flows.per_address.remove(&opened.ip);
        }
        drop(flows);
        let place = opened.place();
        self.account.visit(&place, bytes.unwrap_or(0), 0);
        if opened.seq.is_some() {
            self.record_close(&live, place, bytes);
            self.journal.append(&Entry::Close(key));
        }
    }

    fn record_close(&self, live: &Live, place: String, bytes: Option<u64>) {
        let opened = &live.opened;
        let Some(flow) = opened.seq else { return };
        self.account.logged.fetch_add(1, Relaxed);
        self.daemon.recorder.write_or_keep(Event::Close {
            agent: self.account.name.clone(),
            session: self.id.clone(),
            flow,
            host: opened.host.is_some().then_some(place),
            ip: opened.unix.is_none().then_some(opened.ip),
            port: opened.unix.is_none().then_some(opened.port),
            bytes,
            bytes_in: bytes.filter(|_| opened.direct.is_none()).map(|_| live.received.load(Relaxed)),
            duration_ms: bytes
                .map(|_| Duration::from_nanos(boot_time().saturating_sub(opened.began)).as_millis() as u64),
            status: live.status.get().copied(),
            reason: live.ended.get().copied(),
            error: live.error.get().cloned(),
        });
    }
}

impl Live {
    fn new(opened: Opened) -> Arc<Live> {
        let (sent, received, ended, error, status) = Default::default();
        Arc::new(Live { opened, sent, received, ended, error, status })
    }
}

impl Opened {
    fn of(attempt: &Decision, host: Option<HostName>, check: Check) -> Self {
        Self {
            key: 0,
            ip: attempt.ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            seq: None,
            host,
            port: attempt.port.unwrap_or(0),
            protocol: attempt.protocol.unwrap_or(Protocol::Tcp),
            inbound: attempt.event == Action::Accept,
            check,
            named: attempt.check.max(check) > Check::Address,
            began: boot_time(),
            direct: None,
            unix: None,
            user: None,
        }
    }

    /// The host as records and usage have it.
    fn place(&self) -> String {
        if let Some(path) = &self.unix {
            return format!("unix:{}", path.display());
        }
        self.host.as_ref().map_or_else(|| self.ip.to_string(), |host| mask(host.as_str()).into_owned())
    }
}
