//! Steered datagrams: look-ups go to the resolver, and the rest get a socket of their own to the outside.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use egress_common::{Address, DNS_PORT, Origin, UDP};
use egress_policy::{Action, Protocol, Reason};
use egress_session::{Flow, NotAdmitted, attempt};
use egress_system::clock::{boot_time, now};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::AbortHandle;

use crate::context::Gateway;
use crate::handed::{Handed, Path};
use crate::resolver::Reply;

/// For each sandbox and family. One more closes the one that has been idle longest.
const MAX_RELAYS: usize = 256;
pub const IDLE: Duration = Duration::from_secs(120);

thread_local!(static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; 1 << 16].into()));

struct Relay {
    target: SocketAddr,
    outside: UdpSocket,
    flow: Flow,
    /// On the kernel's clock.
    last_used: AtomicU64,
}

struct Server {
    gateway: Arc<Gateway>,
    socket: Arc<UdpSocket>,
    relays: HashMap<Path, (std::sync::Weak<Relay>, AbortHandle)>,
}

/// A relay that the last daemon had.
pub(super) struct Resumed {
    pub(super) path: Path,
    pub(super) target: SocketAddr,
    pub(super) outside: UdpSocket,
    pub(super) flow: Flow,
}

pub(super) async fn serve(gateway: Arc<Gateway>, socket: UdpSocket, v6: bool, resumed: Vec<Resumed>) {
    let socket = Arc::new(socket);
    let mut server = Server { gateway: gateway.clone(), socket: socket.clone(), relays: HashMap::new() };
    for Resumed { path, target, outside, flow } in resumed {
        server.start(path, Relay { target, outside, flow, last_used: boot_time().into() });
    }
    let serving = async {
        for taken in 1.. {
            let _ = socket.async_io(Interest::READABLE, || server.take_one()).await;
            gateway.intake.after_a_datagram(taken).await;
        }
    };
    tokio::select! {
        () = serving => {}
        // Takes what a process sent just before it ended.
        () = gateway.ending.cancelled() => while server.take_one().is_ok() {},
        () = gateway.handover.begun() => server.hand_over(v6),
    }
    server.relays.values().for_each(|(_, task)| task.abort());
}

impl Server {
    fn hand_over(&self, v6: bool) {
        let add = |item, socket: &UdpSocket| {
            self.gateway.handover.add(item, Vec::from_iter(socket.as_fd().try_clone_to_owned()));
        };
        add(Handed::Listener { udp: true, v6 }, &self.socket);
        for (path, (relay, _)) in &self.relays {
            if let Some(relay) = relay.upgrade()
                && let Some(flow) = relay.flow.hand_over()
            {
                add(Handed::Datagrams { flow, path: *path, target: relay.target }, &relay.outside);
            }
        }
    }

    fn take_one(&mut self) -> io::Result<()> {
        BUFFER.with_borrow_mut(|buffer| {
            let (length, path) = receive(&self.socket, buffer)?;
            let origin =
                self.gateway.steering.origin(UDP, path.client.port(), Address::from(path.alias).0[3]);
            match origin {
                Some(origin) if origin.target.port == DNS_PORT => {
                    self.look_up(&buffer[..length], path, &origin)
                }
                Some(origin) => self.relay(&buffer[..length], path, &origin),
                None => {}
            }
            Ok(())
        })
    }

    fn look_up(&self, message: &[u8], path: Path, origin: &Origin) {
        match self.gateway.resolver.ask(message, &origin.process, false) {
            Reply::Now(reply) => send(&self.socket, &reply, path),
            Reply::Later(pending) => {
                let (gateway, socket) = (self.gateway.clone(), self.socket.clone());
                self.gateway.spawn_held(async move {
                    tokio::select! {
                        reply = pending.reply(&gateway.resolver) => send(&socket, &reply, path),
                        () = gateway.ending.cancelled() => {}
                        // The client asks again.
                        () = gateway.handover.overdue() => {}
                    }
                });
            }
            Reply::Never => {}
        }
    }

    fn relay(&mut self, datagram: &[u8], path: Path, origin: &Origin) {
        let known = self.relays.get(&path).and_then(|(relay, _)| relay.upgrade());
        let Some(relay) =
            known.filter(|relay| relay.target == origin.target.into()).or_else(|| self.open(path, origin))
        else {
            return;
        };
        relay.last_used.store(boot_time(), Relaxed);
        if relay.flow.spend(datagram.len() as u64).is_ok() {
            // A datagram that does not fit is lost, as on any path.
            let _ = SockRef::from(&relay.outside).send(datagram);
        }
    }

    fn open(&mut self, path: Path, origin: &Origin) -> Option<Arc<Relay>> {
        let (session, target) = (&self.gateway.session, SocketAddr::from(origin.target));
        let flow = session.by_current_rules(|rules| {
            let mut attempt = attempt(Action::Connect, &origin.target, &origin.process);
            let verdict = session.addresses.judge(rules, target, Protocol::Udp, now());
            let host = verdict.host.as_ref();
            attempt.host = host.map(ToString::to_string);
            let is_proxied = host.is_some() && rules.is_proxied(host, Some(target.ip()));
            let refusal = match verdict.permit {
                Ok(permit) if !is_proxied => return session.open(rules, attempt, &permit, permit.observed()),
                Ok(_) => {
                    attempt.detail = Some("the upstream proxy carries no UDP".into());
                    Reason::ProtocolNotAllowed.into()
                }
                Err(refusal) => refusal,
            };
            let reason = refusal.reason;
            session.verdicts.deny(rules, attempt, refusal);
            Err(NotAdmitted::Refused(reason))
        });
        let flow = flow.ok()?;
        let outside = self.gateway.outbound.udp(target).inspect_err(|error| flow.fail(error)).ok()?;
        self.start(path, Relay { target, outside, flow, last_used: boot_time().into() })
    }

    fn start(&mut self, path: Path, relay: Relay) -> Option<Arc<Relay>> {
        let relay = Arc::new(relay);
        if self.relays.len() >= MAX_RELAYS {
            let last_used =
                |relay: &std::sync::Weak<Relay>| relay.upgrade().map(|relay| relay.last_used.load(Relaxed));
            let idlest =
                self.relays.iter().min_by_key(|(_, (relay, _))| last_used(relay)).map(|(path, _)| *path)?;
            self.relays.remove(&idlest)?.1.abort();
        }
        let task =
            self.gateway.tasks.spawn(relay.clone().carry_replies(self.socket.clone(), path)).abort_handle();
        self.relays.insert(path, (Arc::downgrade(&relay), task)).inspect(|(_, replaced)| replaced.abort());
        Some(relay)
    }
}

impl Relay {
    async fn carry_replies(self: Arc<Self>, inside: Arc<UdpSocket>, path: Path) {
        let pass_one = || {
            BUFFER.with_borrow_mut(|buffer| {
                let length = nix::sys::socket::recv(self.outside.as_raw_fd(), buffer, MsgFlags::empty())?;
                self.flow.received(length as u64);
                self.last_used.store(boot_time(), Relaxed);
                send(&inside, &buffer[..length], path);
                Ok(())
            })
        };
        while let Some(left) =
            IDLE.checked_sub(Duration::from_nanos(boot_time().saturating_sub(self.last_used.load(Relaxed))))
        {
            tokio::select! {
                _ = self.outside.async_io(Interest::READABLE, pass_one) => {}
                () = tokio::time::sleep(left) => {}
                _ = self.flow.revoked() => return,
            }
        }
    }
}

fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(usize, Path)> {
    let (mut slices, mut space) = ([IoSliceMut::new(buffer)], [0; 64]);
    let message =
        recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut slices, Some(&mut space), MsgFlags::empty())?;
    let from = message.address.as_ref();
    let path = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::Ipv4PacketInfo(info) => Some(Path {
            client: (*from?.as_sockaddr_in()?).into(),
            alias: info.ipi_addr.s_addr.to_ne_bytes().into(),
        }),
        ControlMessageOwned::Ipv6PacketInfo(info) => {
            Some(Path { client: (*from?.as_sockaddr_in6()?).into(), alias: info.ipi6_addr.s6_addr.into() })
        }
        _ => None,
    });
    Ok((message.bytes, path.ok_or(io::ErrorKind::InvalidData)?))
}

/// Answers from the alias, which the kernel shows to the client as the address that it asked.
fn send(socket: &UdpSocket, datagram: &[u8], path: Path) {
    let (client, slices) = (SockaddrStorage::from(path.client), [IoSlice::new(datagram)]);
    let (v4, v6);
    let source = match path.alias {
        IpAddr::V4(alias) => {
            let alias = libc::in_addr { s_addr: u32::from_ne_bytes(alias.octets()) };
            v4 = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: alias, ipi_addr: alias };
            ControlMessage::Ipv4PacketInfo(&v4)
        }
        IpAddr::V6(alias) => {
            v6 = libc::in6_pktinfo { ipi6_addr: libc::in6_addr { s6_addr: alias.octets() }, ipi6_ifindex: 0 };
            ControlMessage::Ipv6PacketInfo(&v6)
        }
    };
    let _ = sendmsg(socket.as_raw_fd(), &slices, &[source], MsgFlags::empty(), Some(&client));
}
