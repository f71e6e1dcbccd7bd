//! Asks the kernel about sockets, and ends them, as `ss` does.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_packet_sock_diag::unix::nlas::UnixDiagName;
use netlink_packet_sock_diag::unix::{self, ShowFlags, UnixRequest};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagDestroy, SockDiagMessage, TCP_CLOSE};

use crate::netlink::Netlink;

const ANY_COOKIE: [u8; 8] = [0xff; 8];

/// It sees the network namespace in which it was opened, whichever process it is passed to.
pub struct Diag(Netlink);

impl Diag {
    pub fn open() -> io::Result<Self> {
        Netlink::open(libc::NETLINK_SOCK_DIAG).map(Self)
    }

    pub fn listening_ports(&mut self) -> BTreeSet<u16> {
        let mut ports = BTreeSet::new();
        for any in [SocketId::new_v4(), SocketId::new_v6()] {
            // A family that the kernel lacks has no listeners.
            let _ = self.0.ask(tcp_request(StateFlags::LISTEN, any), NLM_F_DUMP, |reply| {
                if let SockDiagMessage::InetResponse(socket) = reply {
                    ports.insert(socket.header.socket_id.source_port);
                }
            });
        }
        ports
    }

    /// Aborts a TCP connection, so that its sender gets an error where a drop would leave it hanging.
    ///
    /// The calling process needs `CAP_NET_ADMIN`, whoever opened the socket.
    pub fn destroy(&mut self, local: SocketAddr, peer: SocketAddr) -> io::Result<()> {
        let cookie = self.find(local, peer)?.socket_id.cookie;
        self.0.ask(SockDiagDestroy::new(connection_request(local, peer, cookie)), NLM_F_ACK, drop)
    }

    /// The user who has the `local` end of a TCP connection open.
    pub fn owner(&mut self, local: SocketAddr, peer: SocketAddr) -> Option<u32> {
        let socket = self.find(local, peer).ok()?;
        // A socket that its process has closed has no inode, and is reported as root's.
        (socket.inode != 0).then_some(socket.uid)
    }

    fn find(&mut self, local: SocketAddr, peer: SocketAddr) -> io::Result<InetResponseHeader> {
        let mut found = None;
        self.0.ask(connection_request(local, peer, ANY_COOKIE), NLM_F_ACK, |reply| {
            // With the connection gone, the kernel answers with a listener on the same port.
            if let SockDiagMessage::InetResponse(socket) = reply
                && socket.header.socket_id.destination_port == peer.port()
            {
                found = Some(socket.header);
            }
        })?;
        Ok(found.ok_or(io::ErrorKind::NotFound)?)
    }

    /// The names of bound Unix sockets, by cookie. An abstract name starts with `@`.
    pub fn unix_names(&mut self) -> HashMap<u64, String> {
        // A datagram socket counts as closed until it has a peer.
        let state_flags = unix::StateFlags::LISTEN
            | unix::StateFlags::ESTABLISHED
            | unix::StateFlags::from_bits_retain(1 << TCP_CLOSE);
        let request = UnixRequest { state_flags, inode: 0, show_flags: ShowFlags::NAME, cookie: ANY_COOKIE };
        let mut names = HashMap::new();
        // Without the module, denials only lack the name.
        let _ = self.0.ask(SockDiagMessage::UnixRequest(request), NLM_F_DUMP, |reply| {
            if let SockDiagMessage::UnixResponse(socket) = reply
                && let Some(name) = socket.name()
            {
                names.insert(u64::from_ne_bytes(socket.header.cookie), unix_name(name));
            }
        });
        names
    }
}

impl From<OwnedFd> for Diag {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Diag> for OwnedFd {
    fn from(diag: Diag) -> Self {
        diag.0.into()
    }
}

fn connection_request(local: SocketAddr, peer: SocketAddr, cookie: [u8; 8]) -> SockDiagMessage {
    let socket_id = SocketId {
        source_address: local.ip(),
        source_port: local.port(),
        destination_address: peer.ip(),
        destination_port: peer.port(),
        interface_id: 0,
        cookie,
    };
    tcp_request(StateFlags::all(), socket_id)
}

fn tcp_request(states: StateFlags, socket_id: SocketId) -> SockDiagMessage {
    let family = if socket_id.destination_address.is_ipv4() { AF_INET } else { AF_INET6 };
    let extensions = ExtensionFlags::empty();
    SockDiagMessage::InetRequest(InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id })
}

fn unix_name(name: &UnixDiagName) -> String {
    match name {
        UnixDiagName::Pathname(path) => path.to_string_lossy().into_owned(),
        UnixDiagName::Abstract(name) => {
            format!("@{}", String::from_utf8_lossy(name).trim_end_matches('\0').replace('\0', "@"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{self, UnixDatagram, UnixListener};

    use super::*;

    #[test]
    fn a_passed_socket_finds_listeners_and_the_owner_of_an_open_connection() {
        let mut diag = Diag::from(OwnedFd::from(Diag::open().unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        assert!(diag.listening_ports().contains(&server.port()));

        let connection = TcpStream::connect(server).unwrap();
        let client = connection.local_addr().unwrap();
        assert_eq!(diag.owner(client, server), Some(nix::unistd::geteuid().as_raw()));
        drop(connection);
        assert_eq!(diag.owner(client, server), None);
        assert_eq!(diag.owner(server, SocketAddr::new(client.ip(), 1)), None);
    }

    #[test]
    fn unix_sockets_are_named_by_path_or_with_an_at_sign() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("datagrams").display().to_string();
        let _datagrams = UnixDatagram::bind(&path).unwrap();
        let _listener =
            UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(format!("{path}\0x")).unwrap())
                .unwrap();
        let names: Vec<_> = Diag::open().unwrap().unix_names().into_values().collect();
        assert!(names.contains(&path) && names.contains(&format!("@{path}@x")), "{names:?}");
    }
}
