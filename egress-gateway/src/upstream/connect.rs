//! Makes one connection to the server, verified against the host's roots or the rule's `ca`.

use std::io;
use std::time::Duration;

use egress_policy::Reason;
use egress_session::Admitted;
use futures_util::FutureExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::dial::dial;
use super::outgoing::Outgoing;
use crate::check::request::RequestContext;
use crate::check::stop::Stop;
use crate::inspect::Objection;
use crate::resources::wire::{Socket, Wire};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);
const MAX_RESPONSE_HEADERS: usize = 256;
/// The most that hyper holds of a response's head, and of one request while the server is slow.
const MAX_BUFFER: usize = 256 << 10;
/// What an HTTP/2 server may send ahead of the client's reading, on all streams together.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// What an HTTP/2 server may send ahead of the client's reading, on one stream.
#[derive(Clone, Copy)]
pub(crate) enum Window {
    Small,
    Large,
}

pub(crate) enum Sender {
    Http1(http1::SendRequest<Outgoing>),
    Http2(http2::SendRequest<Outgoing>),
}

impl Window {
    pub(crate) fn bytes(self) -> u32 {
        match self {
            Window::Small => 64 << 10,
            Window::Large => 2 << 20,
        }
    }
}

/// Offers HTTP/2 if it is given a window for that.
pub(crate) async fn connect(
    context: &RequestContext,
    admitted: Admitted,
    http2: Option<Window>,
) -> Result<Sender, Stop> {
    let link = &context.link;
    let slot = link.gateway.quotas.upstream().await.map_err(|objection| context.deny(objection))?;
    let socket =
        Socket::new(dial(&link.upstream, &link.gateway, admitted).await?, Vec::new(), &link.gateway.quotas);
    let (wire, is_http2) = if link.tls {
        secure(context, socket, http2.is_some()).await?
    } else {
        (Wire::new(socket, &link.gateway.quotas), false)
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
        link.tasks.spawn(connection.map(|_| drop(slot)));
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
    link.tasks.spawn(connection.with_upgrades().map(|_| drop(slot)));
    Ok(Sender::Http1(sender))
}

async fn secure(context: &RequestContext, socket: Socket, offer_http2: bool) -> Result<(Wire, bool), Stop> {
    let untrusted =
        |cause: String| Stop::from(context.deny(Objection::new(Reason::UpstreamUntrusted, cause)));
    let configs = context
        .link
        .gateway
        .shared
        .client_configs
        .get(context.inspector.files(), context.permit.payload().ca.as_deref())
        .map_err(|error| untrusted(format!("{error:#}")))?;
    let name = ServerName::try_from(context.link.host.as_str().to_owned()).map_err(io::Error::other)?;
    tracing::debug!("waiting for the server's TLS handshake");
    let handshake = TlsConnector::from(configs[usize::from(offer_http2)].clone()).connect(name, socket);
    match tokio::time::timeout(HANDSHAKE_WITHIN, handshake).await.map_err(io::Error::from)? {
        Ok(stream) => {
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok((Wire::new(stream, &context.link.gateway.quotas), is_http2))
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
