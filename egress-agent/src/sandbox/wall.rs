//! One sandbox's part of the kernel's maps, its cgroup and its sockets, as its session and its gateway use them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use egress_common::{Binding, Grant, GrantKey, Origin, OriginKey, Sandbox as Slot, TCP, flag};
use egress_gateway::Steering;
use egress_policy::Network;
use egress_proto::paths::FOLDERS_INSIDE;
use egress_session::Wall;
use egress_system::clock::boot_time;
use egress_system::diag::Diag;
use egress_system::process::NetworkNamespace;
use egress_system::wall::Kernel;
use parking_lot::Mutex;
use socket2::Socket;
use tokio_util::sync::CancellationToken;

use super::spec::Spec;

/// How long after the kernel steered a packet it may still be taken for that flow's, in nanoseconds.
const ORIGIN_LIFETIME: u64 = 10_000_000_000;

pub(crate) struct KernelWall {
    /// Its settings and counters.
    pub(crate) slot: &'static Slot,
    kernel: Arc<Kernel>,
    spec: Arc<Spec>,
    /// Sees the sockets of the sandbox's network, once it has one.
    sockets: OnceLock<Mutex<Diag>>,
    ending: CancellationToken,
}

impl KernelWall {
    pub(super) fn new(kernel: Arc<Kernel>, spec: Arc<Spec>, ending: CancellationToken) -> Result<Self> {
        let slot = kernel.sandboxes.get(spec.slot as usize).context("no such slot")?;
        Ok(Self { slot, kernel, spec, sockets: OnceLock::new(), ending })
    }

    /// Sets up the slot and then the cgroup, which denies everything for now.
    pub(super) fn build(&self) -> Result<()> {
        let (slot, spec) = (self.slot, &self.spec);
        let counters = [
            &slot.flows_queued,
            &slot.flows_read,
            &slot.denials_queued,
            &slot.denials_read,
            &slot.denials_merged,
        ];
        let settings = [&slot.over_limit, &slot.init_pid, &slot.tcp_origins, &slot.udp_origins];
        counters
            .into_iter()
            .chain(settings)
            .chain(&slot.ports)
            .chain(&slot.reserved)
            .for_each(|word| word.store(0, SeqCst));
        slot.generation.store(1, SeqCst);
        slot.meter.store(spec.meter as u64, SeqCst);
        slot.flags.store(if spec.network == Network::Isolated { flag::ISOLATED } else { 0 }, SeqCst);
        slot.id.store(spec.kernel_id.into(), SeqCst);

        let cgroup = &spec.cgroup;
        cgroup.create()?;
        if cgroup.is_limited() {
            // The sandbox sees this cgroup as the root of the tree, and needs these to mount on.
            let mut names = FOLDERS_INSIDE.map(OsStr::new).into_iter().chain(cgroup.top());
            names.try_for_each(|name| cgroup.child(name).create())?;
        }
        self.kernel.confine(cgroup, Binding { slot: spec.slot, id: spec.kernel_id })
    }

    pub(super) fn watch_sockets(&self, network: &NetworkNamespace) -> Result<()> {
        let sockets = network.enter(|| Ok(Diag::open()?))?;
        self.sockets.get_or_init(|| sockets.into());
        Ok(())
    }

    /// Lets the sandbox reach a listener of the daemon's.
    pub(crate) fn admit_listener(&self, listener: &impl AsRawFd) -> Result<()> {
        self.kernel.serve(listener, self.spec.kernel_id)
    }

    pub(crate) fn has_unread_events(&self) -> bool {
        let slot = self.slot;
        slot.flows_read.load(SeqCst) < slot.flows_queued.load(SeqCst)
            || slot.denials_read.load(SeqCst) < slot.denials_queued.load(SeqCst)
    }
}

impl Wall for KernelWall {
    fn slot(&self) -> &Slot {
        self.slot
    }

    fn set_grant(&self, key: &GrantKey, grant: &Grant) -> io::Result<()> {
        self.kernel.grants.set(key, grant)
    }

    fn remove_grant(&self, key: &GrantKey) {
        self.kernel.grants.remove(key);
    }

    fn has_grant(&self, key: &GrantKey) -> bool {
        self.kernel.grants.get(key).is_some()
    }

    fn pause(&self, paused: bool) -> Result<()> {
        self.spec
            .cgroup
            .freeze(paused)
            .or_else(|error| if self.ending.is_cancelled() { Ok(()) } else { Err(error) })
    }

    fn abort(&self, local: SocketAddr, peer: SocketAddr) {
        self.sockets.get().map(|sockets| sockets.lock().destroy(local, peer));
    }

    fn owner(&self, local: SocketAddr, peer: SocketAddr) -> Option<u32> {
        self.sockets.get()?.lock().owner(local, peer)
    }
}

impl Steering for KernelWall {
    fn origin(&self, protocol: u8, source_port: u16, token: u32) -> Option<Origin> {
        let key = OriginKey { sandbox: self.spec.kernel_id, source_port, protocol: protocol.into(), token };
        if protocol == TCP {
            return self.kernel.origins.take(&key, self.slot);
        }
        self.kernel
            .origins
            .get(&key)
            .filter(|origin| boot_time().saturating_sub(origin.time) < ORIGIN_LIFETIME)
    }

    fn port(&self, udp: bool, v6: bool) -> u16 {
        self.slot.ports[Slot::listener(udp, v6)].load(SeqCst) as u16
    }

    fn steer_to(&self, listener: &Socket, udp: bool, v6: bool) -> Result<()> {
        self.admit_listener(listener)?;
        let port = listener.local_addr()?.as_socket().map_or(0, |address| address.port());
        self.slot.ports[Slot::listener(udp, v6)].store(port.into(), SeqCst);
        Ok(())
    }

    fn listening_ports(&self) -> BTreeSet<u16> {
        self.sockets.get().map(|sockets| sockets.lock().listening_ports()).unwrap_or_default()
    }
}
