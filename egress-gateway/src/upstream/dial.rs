//! The way out. It takes an admission, and for a name it leads only to addresses that the resolver
//! obtained for that name.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use egress_policy::{Decision, HostName, Permit, Protocol, Reason, Refusal};
use egress_session::{Admitted, Rules};
use egress_system::clock::now;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::context::Gateway;
use crate::downstream::sockets::loopback;
use crate::proxy;

/// A client's `connect` has succeeded by now, so trying the name's other addresses falls to the gateway.
const MAX_ADDRESSES: usize = 4;
const BEFORE_THE_NEXT: Duration = Duration::from_secs(2);
const LAST_TRY: Duration = Duration::from_secs(60);
/// The client's own keep-alives end at the gateway, and would have kept a NAT from forgetting the flow.
pub(crate) const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
/// Bounds what has been paid for but not sent when a byte limit cuts the flow.
const MAX_UNSENT: u32 = 64 << 10;

#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) host: Option<HostName>,
    pub(crate) port: u16,
    first: IpAddr,
    others: Vec<IpAddr>,
}

impl Upstream {
    /// `wanted` is where the client was connecting to.
    pub(crate) async fn new(
        gateway: &Gateway,
        rules: &Rules,
        permit: &Permit,
        wanted: SocketAddr,
        attempt: &Decision,
    ) -> Result<Self, Refusal> {
        let (ip, port, host) = (wanted.ip(), wanted.port(), permit.host().cloned());
        let Some(name) = &host else {
            // A server on the host's loopback may listen in one family only.
            let other = loopback(ip.is_ipv4());
            let is_allowed = ip == loopback(ip.is_ipv6())
                && rules.agent.connect(other, port, Protocol::Tcp, &[], now()).is_ok();
            return Ok(Self {
                host,
                port,
                first: ip,
                others: is_allowed.then_some(other).into_iter().collect(),
            });
        };
        let mut addresses = gateway.session.addresses.of_name(name, ip, MAX_ADDRESSES);
        if permit.observed().is_some() && addresses.first() != Some(&ip) {
            addresses = vec![ip];
        } else if addresses.is_empty() {
            Box::pin(gateway.resolver.resolve(name, ip, attempt)).await;
            addresses = gateway.session.addresses.of_name(name, ip, MAX_ADDRESSES);
        }
        addresses.retain(|other| {
            *other == ip || rules.agent.connect_name(name, Some(*other), port, Protocol::Tcp, now()).is_ok()
        });
        let (first, others) = addresses.split_first().ok_or(Reason::AddressNotAllowed)?;
        Ok(Self { host, port, first: *first, others: others.to_vec() })
    }

    pub(crate) async fn dial(&self, gateway: &Gateway, _: Admitted) -> io::Result<TcpStream> {
        let (session, proxy) = (&gateway.session, gateway.in_force.snapshot().proxy);
        tracing::debug!("dialling");
        let stream = match proxy.filter(|proxy| !proxy.bypasses(self.host.as_ref(), Some(self.first))) {
            Some(proxy) => {
                let host = self.host.as_ref().map_or_else(|| self.first.to_string(), ToString::to_string);
                // The client sees only a reset, and would not think of a proxy.
                let tell = |error: &io::Error| session.notices.say_once(error.to_string());
                Box::pin(proxy::tunnel(&proxy, &host, self.port)).await.inspect_err(tell)?
            }
            None => self.connect().await?,
        };
        let socket = SockRef::from(&stream);
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEP_ALIVE)?;
        if session.budget.limits_bytes() {
            socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
        }
        Ok(stream)
    }

    /// The address that is tried first.
    pub(crate) fn address(&self) -> IpAddr {
        self.first
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let mut ip = self.first;
        for next in &self.others {
            if let Ok(Ok(stream)) = timeout(BEFORE_THE_NEXT, TcpStream::connect((ip, self.port))).await {
                return Ok(stream);
            }
            ip = *next;
        }
        timeout(LAST_TRY, TcpStream::connect((ip, self.port))).await?
    }
}
