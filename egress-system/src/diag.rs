//! Asks the kernel about sockets, and ends them, as `ss` does.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::netlink::{Netlink, bytes_at};

const BY_FAMILY: u16 = 20;
const DESTROY: u16 = 21;
const LISTENING: u32 = 1 << 10;
const ANY_STATE: u32 = u32::MAX;

pub struct Diag(Netlink);

/// Parts of an `inet_diag_msg`.
struct Found {
    cookie: [u8; 8],
    owner: Option<u32>,
}

impl Diag {
    pub fn open() -> io::Result<Self> {
        Netlink::open(libc::NETLINK_SOCK_DIAG).map(Self)
    }

    pub fn listening_ports(&mut self) -> BTreeSet<u16> {
        let mut ports = BTreeSet::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let note = |socket: &[u8]| ports.extend(bytes_at(socket, 4).map(u16::from_be_bytes));
            // A family that the kernel lacks has no listeners.
            let _ = self.0.ask(BY_FAMILY, libc::NLM_F_DUMP, &tcp_request(family, LISTENING, &[0; 36]), note);
        }
        ports
    }

    /// Aborts a TCP connection, so that its sender gets an error where a drop would leave it hanging.
    pub fn destroy(&mut self, local: SocketAddr, peer: SocketAddr) -> io::Result<()> {
        let socket = self.find(local, peer)?;
        let mut request = connection_request(local, peer);
        request[48..].copy_from_slice(&socket.cookie);
        self.0.ask(DESTROY, libc::NLM_F_ACK, &request, |_| ())
    }

    /// The user who has the `local` end of a TCP connection open.
    pub fn owner(&mut self, local: SocketAddr, peer: SocketAddr) -> Option<u32> {
        self.find(local, peer).ok()?.owner
    }

    fn find(&mut self, local: SocketAddr, peer: SocketAddr) -> io::Result<Found> {
        let mut found = None;
        self.0.ask(BY_FAMILY, libc::NLM_F_ACK, &connection_request(local, peer), |socket| {
            // With the connection gone, the kernel answers with a listener on the same port.
            if bytes_at(socket, 6) == Some(peer.port().to_be_bytes()) {
                // A socket that its process has closed has no inode, and is reported as root's.
                let is_open = bytes_at(socket, 68) != Some([0; 4]);
                let owner = bytes_at(socket, 64).filter(|_| is_open).map(u32::from_ne_bytes);
                found = bytes_at(socket, 44).map(|cookie| Found { cookie, owner });
            }
        })?;
        Ok(found.ok_or(io::ErrorKind::NotFound)?)
    }

    /// The names of bound Unix sockets, by cookie. An abstract name starts with `@`.
    pub fn unix_names(&mut self) -> HashMap<u64, String> {
        const SHOW_NAME: u32 = 1;
        const LISTENING_OR_DATAGRAM: u32 = LISTENING | 1 << 7 | 1 << 1;
        let words = [libc::AF_UNIX as u32, LISTENING_OR_DATAGRAM, 0, SHOW_NAME, 0, 0];
        let mut names = HashMap::new();
        let note = |socket: &[u8]| names.extend(unix_name(socket));
        // Without the module, denials only lack the name.
        let _ = self.0.ask(BY_FAMILY, libc::NLM_F_DUMP, words.map(u32::to_ne_bytes).as_flattened(), note);
        names
    }
}

fn connection_request(local: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(v4) => [&v4.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(v6) => v6.octets().to_vec(),
    };
    let ends =
        [&local.port().to_be_bytes()[..], &peer.port().to_be_bytes(), &octets(local), &octets(peer)].concat();
    tcp_request(if peer.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }, ANY_STATE, &ends)
}

/// `inet_diag_req_v2`, with any interface and any cookie.
fn tcp_request(family: i32, states: u32, ends: &[u8]) -> Vec<u8> {
    [&[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..], &states.to_ne_bytes(), ends, &[0; 4], &[0xff; 8]]
        .concat()
}

/// Reads a `unix_diag_msg`, whose first attribute is the name if it has one.
fn unix_name(socket: &[u8]) -> Option<(u64, String)> {
    let cookie = u64::from_ne_bytes(bytes_at(socket, 8)?);
    let length = usize::from(u16::from_ne_bytes(bytes_at(socket, 16)?));
    let name = socket.get(20..16 + length).filter(|_| bytes_at(socket, 18) == Some([0, 0]))?;
    Some((cookie, String::from_utf8_lossy(name).trim_end_matches('\0').replace('\0', "@")))
}
