//! Makes one connection to the server, verified against the host's roots or the rule's `ca`.

use std::io;
use std::time::Duration;

use egress_policy::Reason;
use egress_session::Admitted;
use hyper::client::conn::http2;
use hyper_util::rt::TokioIo;
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::dial::dial;
use super::http1::Http1;
use super::outgoing::Outgoing;
use crate::check::request::RequestContext;
use crate::check::stop::Stop;
use crate::inspect::Objection;
use crate::resources::wire::Wire;
use crate::tls::stream::TlsStream;

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);
/// The most that hyper holds of a response's head, and of one request while the server is slow.
pub(super) const MAX_BUFFER: usize = 256 << 10;
/// What an HTTP/2 server may send ahead of the client's reading, on all streams together.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// What an HTTP/2 server may send ahead of the client's reading, on one stream.
#[derive(Clone, Copy)]
pub(crate) enum Window {
    Small,
    Large,
}

pub(crate) enum Sender {
    Http1(Http1),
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
    let socket = dial(&link.upstream, &link.gateway, admitted).await?;
    let (mut wire, is_http2) = if link.tls {
        secure(context, socket, http2.is_some()).await?
    } else {
        (Wire::new(socket, Vec::new(), &link.gateway.quotas), false)
    };
    wire.slot = Some(slot);
    if let Some(window) = http2.filter(|_| is_http2) {
        let (sender, connection) = http2::Builder::new(link.tasks.clone())
            .initial_stream_window_size(window.bytes())
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_BUFFER as u32)
            .max_send_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(wire))
            .await
            .map_err(io::Error::other)?;
        link.tasks.spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    Ok(Sender::Http1(Http1::over(wire, &link.tasks).await?))
}

async fn secure(
    context: &RequestContext,
    socket: TcpStream,
    offer_http2: bool,
) -> Result<(Wire, bool), Stop> {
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
    let side = UnbufferedClientConnection::new(configs[usize::from(offer_http2)].clone(), name);
    let quotas = &context.link.gateway.quotas;
    let handshake = TlsStream::handshake(side.map_err(io::Error::other)?, socket, Vec::new(), quotas);
    match tokio::time::timeout(HANDSHAKE_WITHIN, handshake).await.map_err(io::Error::from)? {
        Ok(stream) => {
            let is_http2 = stream.is_http2();
            Ok((Wire::new(stream, Vec::new(), quotas), is_http2))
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
