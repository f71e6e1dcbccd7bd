//! Notes for the daemon of where each steered flow was meant to go.
//!
//! A sandbox has a quota in `OWN_ORIGINS`, which evicts nothing. Only the notes past that quota go to
//! `ORIGINS`, where a neighbour's can push them out.

use aya_ebpf::bindings::{BPF_ANY, BPF_EXIST, BPF_NOEXIST};
use egress_common::{ORIGIN_QUOTA, Origin, OriginKey, Socket, UDP};

use crate::maps::{ORIGINS, OWN_ORIGINS};
use crate::sandbox::{Current, Shared, now};

#[inline(always)]
pub fn note(sandbox: Current, socket: &Socket, source_port: u16, token: u32) -> bool {
    let key = OriginKey { sandbox: sandbox.id, source_port, protocol: socket.target.protocol, token };
    let origin = Origin { time: now(), target: socket.target, process: socket.process };
    if OWN_ORIGINS.set(&key, &origin, BPF_EXIST) {
        return true;
    }
    let add_within_quota = |held: &core::sync::atomic::AtomicU64| {
        // Counted first, because the daemon may take the note and uncount it at once.
        let added = held.add(1) < ORIGIN_QUOTA && OWN_ORIGINS.set(&key, &origin, BPF_NOEXIST);
        if !added {
            held.add(u64::MAX);
        }
        added
    };
    let held =
        if key.protocol == UDP.into() { &sandbox.state.udp_origins } else { &sandbox.state.tcp_origins };
    add_within_quota(held) || ORIGINS.set(&key, &origin, BPF_ANY)
}

#[inline(always)]
pub fn find(key: &OriginKey) -> Option<&'static Origin> {
    OWN_ORIGINS.get(key).or_else(|| ORIGINS.get(key))
}
