//! The gateway's TLS against rustls's usual interface, over loopback.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;
use std::thread::JoinHandle;

use egress_policy::HostName;
use egress_system::clock::now;
use rustls::server::UnbufferedServerConnection;
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::ca::Ca;
use super::stream::TlsStream;
use super::trust::provider;
use crate::resources::quotas::{Pools, Quotas};
use crate::resources::wire::Stream;

type Client = StreamOwned<ClientConnection, std::net::TcpStream>;
type Server = TlsStream<UnbufferedServerConnection>;

/// The client runs on a thread, and sends records of at most `record` bytes.
async fn connect<T: Send + 'static>(
    version: &'static SupportedProtocolVersion,
    record: Option<usize>,
    client: impl FnOnce(Client) -> T + Send + 'static,
) -> (std::io::Result<Server>, JoinHandle<T>) {
    let folder = tempfile::tempdir().unwrap();
    let (authority, mut roots) = (Ca::new(folder.path()).authority().unwrap(), RootCertStore::empty());
    roots.add(authority.root(now()).unwrap().into()).unwrap();
    let config = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.max_fragment_size = record;
    let connection = ClientConnection::new(Arc::new(config), "docs.example".try_into().unwrap()).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let client = std::thread::spawn(move || client(StreamOwned::new(connection, socket)));
    let config = authority.server(&HostName::parse("docs.example").unwrap(), now()).unwrap();
    let (side, socket) =
        (UnbufferedServerConnection::new(config).unwrap(), listener.accept().await.unwrap().0);
    (TlsStream::handshake(side, socket, Vec::new(), &Quotas::new(&Pools::default())).await, client)
}

fn text(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

#[tokio::test]
async fn bytes_pass_whole_both_ways_however_they_are_cut_and_whenever_it_shrinks() {
    for (version, record) in [(&TLS13, None), (&TLS13, Some(32)), (&TLS12, None), (&TLS12, Some(32))] {
        let (server, client) = connect(version, record, move |mut client| {
            for piece in text(300_000).chunks(100_000) {
                client.write_all(piece).unwrap();
                if version == &TLS13 {
                    client.conn.refresh_traffic_keys().unwrap();
                }
            }
            client.conn.send_close_notify();
            client.flush().unwrap();
            let mut answer = Vec::new();
            client.read_to_end(&mut answer).map(|_| answer)
        })
        .await;
        let (mut server, mut request) = (server.unwrap(), Vec::new());
        for size in [1, 70_000, 5, 16_384].into_iter().cycle() {
            let mut piece = vec![0; size];
            let length @ 1.. = server.read(&mut piece).await.unwrap() else { break };
            request.extend_from_slice(&piece[..length]);
            server.shrink();
            // A write has to process all that has arrived, and none of that may be lost.
            assert_eq!(server.write(&[]).await.unwrap(), 0);
        }
        assert!(request == text(300_000));

        let answer = text(9_000_000);
        let mut rest = &answer[..];
        while !rest.is_empty() {
            let (head, body) = rest.split_at(rest.len().min(100));
            let (body, tail) = body.split_at(body.len().min(20_000));
            rest = &rest[server.write_vectored(&[head, &[], body, tail].map(IoSlice::new)).await.unwrap()..];
        }
        server.shutdown().await.unwrap();
        assert!(client.join().unwrap().unwrap() == answer);
    }
}

#[tokio::test]
async fn an_end_that_tls_did_not_announce_is_an_error() {
    let (server, _client) = connect(&TLS12, None, |mut client| client.write_all(b"cut").unwrap()).await;
    let mut read = Vec::new();
    let error = server.unwrap().read_to_end(&mut read).await.unwrap_err();
    assert_eq!((error.kind(), &read[..]), (ErrorKind::UnexpectedEof, &b"cut"[..]));
}

#[tokio::test]
async fn a_forged_record_ends_the_connection_after_what_came_before_and_the_peer_is_told() {
    let (go_on, has_shaken_hands) = std::sync::mpsc::channel();
    let (server, client) = connect(&TLS13, None, move |mut client| {
        client.flush().unwrap();
        has_shaken_hands.recv().unwrap();
        let mut records = Vec::new();
        for text in ["honest", "forged", "later"] {
            client.conn.writer().write_all(text.as_bytes()).unwrap();
            client.conn.write_tls(&mut records).unwrap();
            *records.last_mut().unwrap() ^= u8::from(text == "forged");
        }
        client.sock.write_all(&records).unwrap();
        client.read(&mut [0]).unwrap_err()
    })
    .await;
    go_on.send(()).unwrap();
    let (mut server, mut read) = (server.unwrap(), Vec::new());
    assert_eq!(server.read_to_end(&mut read).await.unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(read, b"honest");
    assert!(server.read(&mut [0]).await.is_err() && server.write(b"more").await.is_err());
    let told = client.join().unwrap().downcast::<rustls::Error>().unwrap();
    assert_eq!(told, rustls::Error::AlertReceived(AlertDescription::BadRecordMac));
}

#[tokio::test]
async fn a_hello_in_records_of_one_byte_cannot_take_much_memory() {
    let (server, _client) = connect(&TLS13, None, |mut client| {
        let hello = [1, 0, 0xff, 0].into_iter().chain(std::iter::repeat_n(0, 0xfe00));
        let _ = client.sock.write_all(&Vec::from_iter(hello.flat_map(|byte| [22, 3, 1, 0, 1, byte])));
    })
    .await;
    assert_eq!(server.err().unwrap().to_string(), "a TLS message is too long");
}
