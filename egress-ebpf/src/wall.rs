//! The wall: a verdict on every packet that a sandbox sends, and on every connection that it is offered.
//!
//! The first packet of a flow is judged against the grants and announced. The socket keeps the verdict,
//! so later packets cost the same however many grants there are.

use aya_ebpf::bindings::{__sk_buff, BPF_TCP_LISTEN, bpf_sock};
use aya_ebpf::helpers::generated::bpf_sk_fullsock;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use aya_log_ebpf::debug;
use egress_common::{
    Endpoint, FLOWS_PER_SOCKET, Flow, OriginKey, Process, Socket, cause, event, flag, flow, mark, route,
};

use crate::ordering::fence;
use crate::origins;
use crate::packet::{Packet, RST};
use crate::sandbox::{Current, Shared, now};
use crate::sockets::{PASS, REFUSE, Receiver, connecting_user, receiver, storage};

/// Stands for a cause where a drop is not worth a report.
const SILENT: u16 = 0;
/// The same in every network namespace.
const LOOPBACK_DEVICE: u32 = 1;

#[cgroup_skb(egress)]
pub fn egress(context: SkBuffContext) -> i32 {
    let skb = context.skb.skb;
    let Some(sandbox) = Current::get() else { return REFUSE };
    let Some(sk) = full_socket(skb) else { return REFUSE };
    let mut packet = Packet::default();
    // SAFETY: the context is valid for the whole run.
    let understood = packet.read(unsafe { &*skb });
    let Some(socket) = storage(core::ptr::from_ref(sk).cast_mut().cast()) else {
        sandbox.deny(cause::PROTOCOL, &packet.to, &Process::default(), 0);
        return REFUSE;
    };
    let verdict = if understood { judge(skb, sandbox, sk, socket, &packet) } else { Err(cause::PROTOCOL) };
    let Err(cause) = verdict else { return PASS };
    debug!(&context, "sandbox {}: dropped a packet to port {}, cause {}", sandbox.id, packet.to.port, cause);
    if cause != SILENT {
        let to = if packet.to == socket.steered_to { &socket.target } else { &packet.to };
        sandbox.deny(cause, to, &socket.process, 0);
    }
    REFUSE
}

/// A reply is a way out like any other, and the kernel can answer a SYN without passing `egress`.
#[cgroup_skb(ingress)]
pub fn ingress(context: SkBuffContext) -> i32 {
    let skb = context.skb.skb;
    let Some(sk) = full_socket(skb).filter(|sk| sk.state == BPF_TCP_LISTEN) else { return PASS };
    let Some(sandbox) = Current::get() else { return REFUSE };
    let Some(socket) = storage(core::ptr::from_ref(sk).cast_mut().cast()) else { return REFUSE };
    socket.marks |= mark::PASSIVE;
    let mut packet = Packet::default();
    // SAFETY: the context is valid for the whole run.
    if !packet.read(unsafe { &*skb }) {
        return REFUSE;
    }
    if sandbox.has(flag::ISOLATED) {
        return PASS;
    }
    if from_this_host(sandbox, &packet.from, &packet.to) {
        if !packet.opens_connection()
            || receiver(skb.cast(), sandbox, &packet.to, &packet.from) == Receiver::Sandbox
        {
            return PASS;
        }
        if sandbox.listens_on(packet.to.port) {
            let user = connecting_user(skb.cast(), &packet.from, &packet.to);
            if !sandbox.admits(user) {
                let attempt = Endpoint { port: packet.to.port, ..packet.from };
                sandbox.deny(cause::LISTEN_USER, &attempt, &Process::default(), user.into());
                return REFUSE;
            }
            socket.marks |= mark::EXPOSED;
            return PASS;
        }
    } else if sandbox.admits_peer(packet.from.address, packet.to.port) {
        socket.marks |= mark::EXPOSED;
        return PASS;
    }
    if packet.opens_connection() {
        let cause = if sandbox.listens_on(packet.to.port) { cause::LISTEN_PEER } else { cause::INBOUND };
        sandbox.deny(cause, &Endpoint { port: packet.to.port, ..packet.from }, &socket.process, 0);
    }
    REFUSE
}

#[inline(always)]
fn judge(
    skb: *mut __sk_buff,
    sandbox: Current,
    sk: &bpf_sock,
    socket: &mut Socket,
    packet: &Packet,
) -> Result<(), u16> {
    // A socket that names a device has even a loopback address routed out through it.
    // SAFETY: the context is valid for the whole run.
    if unsafe { (*skb).ifindex } != LOOPBACK_DEVICE && from_this_host(sandbox, &packet.to, &packet.from) {
        return Err(cause::NO_GRANT);
    }
    let flow = match known_flow(socket, packet) {
        Some(index) => index,
        // Answers only a SYN that `ingress` has let in.
        None if sk.state == BPF_TCP_LISTEN => return if packet.payload == 0 { Ok(()) } else { Err(SILENT) },
        None => match classify(skb, sandbox, socket, packet)? {
            flow::LOCAL => {
                if packet.is_tcp() {
                    socket.flows[0].peer = packet.to;
                    socket.flows[0].kind = flow::LOCAL;
                }
                return Ok(());
            }
            kind => start(sandbox, socket, packet, kind)?,
        },
    };
    // The mask tells the verifier the bound.
    carry(sandbox, &mut socket.flows[core::hint::black_box(flow) % FLOWS_PER_SOCKET], packet)
}

#[inline(always)]
fn known_flow(socket: &Socket, packet: &Packet) -> Option<usize> {
    // Whoever listens on a loopback port may have changed before a SYN is sent again.
    let outdated =
        |flow: &Flow| flow.kind == flow::NONE || flow.kind == flow::LOCAL && packet.opens_connection();
    socket.flows.iter().position(|flow| {
        if outdated(flow) {
            return false;
        }
        // `start` writes the kind last, so the rest is read after it.
        fence();
        flow.peer == packet.to
    })
}

/// What kind of flow a first packet starts.
#[inline(always)]
fn classify(skb: *mut __sk_buff, sandbox: Current, socket: &Socket, packet: &Packet) -> Result<u32, u16> {
    let local = sandbox.is_local(&packet.to.address);
    let receiver =
        if local { receiver(skb.cast(), sandbox, &packet.from, &packet.to) } else { Receiver::Outsider };

    if socket.marks & mark::PASSIVE != 0 && packet.is_tcp() {
        return if !from_this_host(sandbox, &packet.to, &packet.from) {
            sandbox.admits_peer(packet.to.address, packet.from.port).then_some(flow::INBOUND).ok_or(SILENT)
        } else if socket.marks & mark::EXPOSED == 0 || receiver == Receiver::Sandbox {
            Ok(flow::LOCAL)
        } else if sandbox.listens_on(packet.from.port) {
            Ok(flow::INBOUND)
        } else {
            Err(SILENT)
        };
    }
    if packet.is_tcp() && !packet.opens_connection() {
        return Err(SILENT);
    }

    let steered = packet.to == socket.steered_to;
    let token = if packet.is_tcp() { packet.sequence } else { packet.to.address.0[3] };
    match receiver {
        Receiver::Daemon if steered => {
            origins::note(sandbox, socket, packet.from.port, token).then_some(flow::LOCAL).ok_or(SILENT)
        }
        Receiver::Daemon => {
            let key = OriginKey {
                sandbox: sandbox.id,
                source_port: packet.from.port,
                protocol: packet.to.protocol,
                token,
            };
            origins::find(&key).map(|_| flow::LOCAL).ok_or(cause::NO_GRANT)
        }
        _ if steered => Err(cause::NO_DAEMON),
        Receiver::Sandbox => Ok(flow::LOCAL),
        _ if sandbox.route(&packet.to) == route::DIRECT => Ok(flow::OUTBOUND),
        Receiver::Nobody if sandbox.has(flag::ISOLATED) => Ok(flow::LOCAL),
        Receiver::Nobody => Err(SILENT),
        Receiver::Outsider => Err(cause::NO_GRANT),
    }
}

/// Spends a call, queues the record and keeps the verdict, in that order. Returns the flow's index.
#[inline(always)]
fn start(sandbox: Current, socket: &mut Socket, packet: &Packet, kind: u32) -> Result<usize, u16> {
    sandbox.may_start_flow()?;
    let meter = sandbox.meter().ok_or(cause::CUT)?;
    // Senders race between that look and this count, so the count decides.
    let calls = meter.calls.add(1);
    let calls_ever = meter.calls_ever.add(1);
    let started = if calls >= sandbox.state.call_limit.get() {
        Err(sandbox.over_limit(cause::CALLS))
    } else if calls_ever >= sandbox.state.call_ceiling.get() {
        Err(cause::RATE)
    } else {
        let event = if kind == flow::INBOUND { event::ACCEPTED } else { event::CONNECTED };
        sandbox.announce(event, &packet.to, &packet.from, &socket.process).ok_or(cause::LOG_FULL)
    };
    let id = started.inspect_err(|_| {
        meter.calls.add(u64::MAX);
        meter.calls_ever.add(u64::MAX);
    })?;

    let index = if packet.is_tcp() { 0 } else { socket.next_flow as usize % FLOWS_PER_SOCKET };
    socket.next_flow = socket.next_flow.wrapping_add(1);
    let flow = &mut socket.flows[index];
    sandbox.close(flow);
    fence();
    // No sandbox is ever at generation zero, so `carry` looks the grant up and learns when it ends.
    *flow = Flow { peer: packet.to, kind: flow::NONE, id, generation: 0, ends: 0, bytes: 0 };
    // Last, so that another thread on this socket never matches a flow that is half written.
    fence();
    core::hint::black_box(&mut *flow).kind = kind;
    Ok(index)
}

/// The check on each packet of a flow that has its verdict.
#[inline(always)]
fn carry(sandbox: Current, flow: &mut Flow, packet: &Packet) -> Result<(), u16> {
    // A reset passes even on a revoked flow, so that the far end learns of the end.
    if flow.kind == flow::LOCAL || packet.tcp_flags & RST != 0 && packet.payload == 0 {
        return Ok(());
    }
    // TCP would report every retransmission; its close record says why it ended.
    let report = |cause| if packet.is_tcp() { SILENT } else { cause };
    let meter = sandbox.meter().filter(|meter| meter.cut.get() == 0).ok_or(report(cause::CUT))?;

    let generation = sandbox.state.generation.get();
    // Threads that share a UDP socket may match a flow while another rewrites it, and so see the address of one peer
    // with the port of another. A datagram therefore looks its own destination up each time. TCP locks its socket.
    let is_current = packet.is_tcp() && flow.generation == generation;
    // The daemon removes a grant and then raises the generation. A grant that was read before the generation
    // could be that one, and the flow would keep it for good.
    fence();
    let mut ends = flow.ends;
    if !is_current {
        ends = if flow.kind == flow::INBOUND {
            let is_open = match from_this_host(sandbox, &packet.to, &packet.from) {
                true => sandbox.listens_on(packet.from.port),
                false => sandbox.admits_peer(packet.to.address, packet.from.port),
            };
            if is_open { u64::MAX } else { 0 }
        } else {
            sandbox
                .grant(&packet.to)
                .filter(|grant| grant.route == route::DIRECT)
                .map_or(0, |grant| grant.ends)
        };
        flow.ends = ends;
        if ends != 0 {
            // Another thread that finds the flow current goes on to read when it ends.
            fence();
            flow.generation = generation;
        }
    }
    if ends != u64::MAX && now() >= ends {
        return Err(report(cause::NO_GRANT));
    }

    let payload = u64::from(packet.payload);
    if payload != 0 {
        if meter.bytes.add(payload).saturating_add(payload) > sandbox.state.byte_limit.get() {
            meter.bytes.add(payload.wrapping_neg());
            return Err(sandbox.over_limit(cause::BYTES));
        }
        flow.bytes += payload;
    }
    Ok(())
}

#[inline(always)]
fn from_this_host(sandbox: Current, peer: &Endpoint, local: &Endpoint) -> bool {
    sandbox.is_local(&peer.address) || peer.address == local.address
}

#[inline(always)]
fn full_socket(skb: *mut __sk_buff) -> Option<&'static bpf_sock> {
    // SAFETY: the context is valid, its socket is null or lives for the whole run, and so does the helper's result.
    unsafe {
        let socket = (*skb).__bindgen_anon_2.sk;
        if socket.is_null() { None } else { bpf_sk_fullsock(socket).as_ref() }
    }
}
