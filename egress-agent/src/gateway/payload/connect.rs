//! Makes one connection to the server, verified against the host's roots or the rule's `ca`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use egress_policy::Reason;
use egress_system::policy_file::FileAccess;
use futures_util::FutureExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::case::Case;
use super::exchange::Stop;
use super::upload::Outgoing;
use super::wire::{Socket, Wire};
use crate::inspect::Objection;
use crate::trust;

/// How long roots are used before their files are read again.
const ROOTS_FRESH_FOR: Duration = Duration::from_secs(60);
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);
const MAX_RESPONSE_HEADERS: usize = 256;
/// The most that hyper holds of a response's head, and of one request while the server is slow.
const MAX_BUFFER: usize = 256 << 10;
/// What an HTTP/2 server may send ahead of the client's reading, on all streams together.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// What an HTTP/2 server may send ahead of the client's reading, on one stream.
#[derive(Clone, Copy)]
pub(super) enum Window {
    Small,
    Large,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Outgoing>),
    Http2(http2::SendRequest<Outgoing>),
}

/// Settings without and with an offer of HTTP/2. They share their roots and their sessions to resume.
type Configs = [Arc<ClientConfig>; 2];

impl Window {
    pub(super) fn bytes(self) -> u32 {
        match self {
            Window::Small => 64 << 10,
            Window::Large => 2 << 20,
        }
    }
}

/// Offers HTTP/2 if it is given a window for that.
pub(super) async fn connect(case: &Case, http2: Option<Window>) -> Result<Sender, Stop> {
    let link = &case.link;
    let place = link.room.upstream().await.map_err(|objection| case.deny(objection))?;
    let socket = Socket::new(link.upstream.dial(&link.session).await?, Vec::new(), &link.room);
    let (wire, is_http2) = if link.tls {
        secure(case, socket, http2.is_some()).await?
    } else {
        (Wire::new(socket, &link.room), false)
    };
    if let Some(window) = http2.filter(|_| is_http2) {
        let (sender, connection) = http2::Builder::new(link.tasks.clone())
            .initial_stream_window_size(window.bytes())
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_BUFFER as u32)
            .max_send_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(wire))
            .await
            .map_err(io::Error::other)?;
        link.tasks.spawn(connection.map(|_| drop(place)));
        return Ok(Sender::Http2(sender));
    }
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .max_headers(MAX_RESPONSE_HEADERS)
        .max_buf_size(MAX_BUFFER)
        .handshake(TokioIo::new(wire))
        .await
        .map_err(io::Error::other)?;
    link.tasks.spawn(connection.with_upgrades().map(|_| drop(place)));
    Ok(Sender::Http1(sender))
}

pub(super) fn client_configs(files: &FileAccess, ca: Option<&Path>) -> anyhow::Result<Configs> {
    static READ: Mutex<BTreeMap<Option<PathBuf>, (Instant, Configs)>> = Mutex::new(BTreeMap::new());
    let (mut read, ca) = (READ.lock(), ca.map(PathBuf::from));
    read.retain(|_, (at, _)| at.elapsed() < ROOTS_FRESH_FOR);
    if let Some((_, configs)) = read.get(&ca) {
        return Ok(configs.clone());
    }
    let common = trust::client_config(files, ca.as_deref())?;
    let configs = [&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
        let mut config = common.clone();
        config.alpn_protocols = protocols.iter().map(|name| Vec::from(*name)).collect();
        Arc::new(config)
    });
    read.insert(ca, (Instant::now(), configs.clone()));
    Ok(configs)
}

async fn secure(case: &Case, socket: Socket, offer_http2: bool) -> Result<(Wire, bool), Stop> {
    let untrusted = |cause: String| Stop::from(case.deny(Objection::new(Reason::UpstreamUntrusted, cause)));
    let configs = client_configs(case.inspector.files(), case.permit.payload().ca.as_deref())
        .map_err(|error| untrusted(format!("{error:#}")))?;
    let name = ServerName::try_from(case.link.host.as_str().to_owned()).map_err(io::Error::other)?;
    let handshake = TlsConnector::from(configs[usize::from(offer_http2)].clone()).connect(name, socket);
    match tokio::time::timeout(HANDSHAKE_WITHIN, handshake).await.map_err(io::Error::from)? {
        Ok(stream) => {
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok((Wire::new(stream, &case.link.room), is_http2))
        }
        Err(error) => Err(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
                untrusted("its issuer is unknown; name a private one in the rule's `ca`".into())
            }
            Some(rustls::Error::InvalidCertificate(fault)) => {
                untrusted(format!("{:.200}", fault.to_string()))
            }
            _ => error.into(),
        }),
    }
}
