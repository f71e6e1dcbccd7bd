//! The side that faces the client: a connection goes in, and its requests go one by one to `exchange`.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use egress_policy::{Decision, Guard, Permit, Reason};
use egress_system::clock::now;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::AlertDescription;
use rustls::server::UnbufferedServerConnection;
use tokio::net::TcpStream;
use tracing::Instrument;

use super::pace::{self, Pace};
use super::refusal::{self, AppProtocol};
use super::{distrust, http1};
use crate::check::exchange::{self, CLIENT_WINDOW};
use crate::check::link::ClientConnection;
use crate::codec::header_blocks::HeaderBlocks;
use crate::context::Gateway;
use crate::inspect::Objection;
use crate::resources::tasks::Tasks;
use crate::resources::wire::Wire;
use crate::tls::stream::TlsStream;
use crate::upstream::reply::Reply;
use crate::upstream::route::Route;

/// The most that a request's line and headers may have.
pub(super) const MAX_HEAD: usize = 64 << 10;
/// The most that hyper holds for one HTTP/2 stream, while the client is slow.
const STREAM_BUFFER: usize = 64 << 10;
const MAX_STREAMS: u32 = 128;
/// Once the server is cut off, how long the client may still be told why.
const REFUSAL_WITHIN: Duration = Duration::from_millis(500);

/// Serves a connection whose server name or first `Host` has a `check: payload` permit.
pub(crate) async fn serve(
    gateway: Arc<Gateway>,
    client: TcpStream,
    read: Vec<u8>,
    protocol: AppProtocol,
    attempt: Decision,
    permit: Permit,
    upstream: Route,
) {
    let (session, tls) = (&gateway.session, protocol == AppProtocol::Tls);
    let Some(host) = upstream.host.clone() else {
        return refusal::refuse(session, client, protocol, attempt, Reason::NoServerName.into()).await;
    };
    tracing::debug!("to be inspected; waiting for memory");
    let _memory = match gateway.quotas.connection().await {
        Ok(memory) => memory,
        Err(Objection { refusal, detail, .. }) => {
            return refusal::refuse(session, client, protocol, Decision { detail, ..attempt }, refusal).await;
        }
    };
    let flow = match session.hold(attempt.clone(), &permit) {
        Ok(flow) => flow,
        Err(reason) => {
            let decision = Decision { reason: Some(reason), ..attempt };
            return refusal::turn_away(session, client, protocol, &decision).await;
        }
    };
    let streams = Tasks::default();
    let tasks = streams.group();
    let (upstreams, half_close, upgraded) = Default::default();
    let link = Arc::new(ClientConnection {
        gateway,
        attempt: Decision { approved: !flow.waived().is_empty(), ..attempt },
        host,
        tls,
        waived: flow.waived().to_vec(),
        upstream,
        upstreams,
        half_close,
        tasks,
        upgraded,
    });
    let revoked = async {
        flow.revoked().await;
        link.tasks.end.cancel();
        tokio::time::sleep(REFUSAL_WITHIN).await;
    };
    let is_git = matches!(permit.guard(), Some(Guard::Git(_)));
    let spoken = streams.run(Box::pin(speak(&link, client, read, is_git, streams.clone())));
    tokio::select! {
        biased;
        () = revoked => {}
        outcome = spoken => outcome.unwrap_or_else(|objection| link.deny(objection)),
    }
    // It holds the connection, which would otherwise never be freed.
    link.upgraded.lock().take();
}

async fn speak(
    link: &Arc<ClientConnection>,
    socket: TcpStream,
    read: Vec<u8>,
    is_git: bool,
    streams: Tasks,
) -> Result<(), Objection> {
    let accepted = if link.tls {
        // Boxed, or the connection would keep room for it to its end.
        Box::pin(handshake(link, socket, read, is_git)).await?
    } else {
        Some((Wire::new(socket, read, &link.gateway.quotas), false))
    };
    let Some((wire, is_http2)) = accepted else {
        distrust::explain_silent_close(link).await;
        return Ok(());
    };
    tracing::debug!(is_http2, "waiting for requests");
    let activity = wire.activity().clone();
    let requests = AtomicU64::new(0);
    let span = || tracing::debug_span!("request", number = requests.fetch_add(1, Ordering::Relaxed));
    // Boxed, or hyper would keep room for a request on every idle connection.
    let service = |request| Box::pin(answer(link.clone(), request).instrument(span()));
    let outcome = if is_http2 {
        Box::pin(serve_http2(link, wire, streams, service)).await
    } else {
        http1::serve(link, wire, service).await
    };
    let upgraded = link.upgraded.lock().take();
    match (outcome, upgraded) {
        (Ok(()), Some(upgraded)) => _ = link.tasks.end.run_until_cancelled(upgraded).await,
        (Err(error), _) if pace::is_timeout(&error) && activity.reads() == 0 => {
            let mut objection = Objection::new(Reason::Uninspectable, "no HTTP request came");
            // Browsers open connections that they may never use.
            objection.refusal.quiet = true;
            return Err(objection);
        }
        (Err(error), _) if pace::is_timeout(&error) => return Err(pace::too_slow()),
        (Err(error), _) if error.is_parse_too_large() => {
            return Err(Objection::new(Reason::Uninspectable, "its head is over 64 KiB or 100 headers"));
        }
        (Err(error), _) if error.is_parse() => {
            return Err(Objection::new(Reason::Uninspectable, format!("it is not valid HTTP: {error}")));
        }
        _ if link.tls && activity.reads() == 0 => distrust::explain_silent_close(link).await,
        _ => {}
    }
    Ok(())
}

/// After a hand-over, an HTTP/1 client is told to take its next request to the new daemon.
async fn answer(link: Arc<ClientConnection>, request: Request<Incoming>) -> io::Result<Response<Reply>> {
    let (gateway, is_http1) = (link.gateway.clone(), request.version() < Version::HTTP_2);
    let mut response = exchange::answer(link, request).await?;
    if is_http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS && gateway.handover.has_begun() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// After a hand-over it finishes its requests and takes no more.
async fn serve_http2<F>(
    link: &ClientConnection,
    mut wire: Wire,
    streams: Tasks,
    answer: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    F: Future<Output = io::Result<Response<Reply>>> + Send + 'static,
{
    wire.header_blocks = Some(HeaderBlocks::new());
    let mut connection = pin!(
        http2::Builder::new(streams)
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32)
            .initial_stream_window_size(CLIENT_WINDOW)
            // Or streams that wait for memory would use up the window of the one that they wait for.
            .initial_connection_window_size(CLIENT_WINDOW * MAX_STREAMS)
            .max_send_buf_size(STREAM_BUFFER)
            .serve_connection(TokioIo::new(wire), service_fn(answer))
    );
    tokio::select! {
        biased;
        outcome = &mut connection => return outcome,
        () = link.gateway.handover.begun() => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}

/// Returns the decrypted connection and whether it speaks HTTP/2, unless the client just left.
async fn handshake(
    link: &ClientConnection,
    socket: TcpStream,
    read: Vec<u8>,
    is_git: bool,
) -> Result<Option<(Wire, bool)>, Objection> {
    tracing::debug!("waiting for the client's TLS handshake");
    let mut config = link
        .gateway
        .shared
        .ca
        .authority()
        .and_then(|authority| authority.server(&link.host, now()))
        .map_err(|error| Objection::new(Reason::Uninspectable, format!("{error:#}")))?;
    if is_git {
        // Over HTTP/2, some versions of libcurl ask git for more of a body that has ended, and both then hang.
        Arc::make_mut(&mut config).alpn_protocols.sort_by_key(|protocol| protocol == b"h2");
    }
    let shake_hands = async {
        let side = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        TlsStream::handshake(side, socket, read, &link.gateway.quotas).await
    };
    match Pace::start().wait(shake_hands).await? {
        Ok(stream) => {
            let is_http2 = stream.is_http2();
            Ok(Some((Wire::new(stream, Vec::new(), &link.gateway.quotas), is_http2)))
        }
        Err(error) => {
            explain(link, &error).map_or(Ok(None), |cause| Err(Objection::new(Reason::Uninspectable, cause)))
        }
    }
}

fn explain(link: &ClientConnection, error: &io::Error) -> Option<String> {
    use AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA};
    Some(match error.get_ref()?.downcast_ref()? {
        // OpenSSL sends its alert in the clear, where TLS 1.3 expects it encrypted.
        rustls::Error::AlertReceived(BadCertificate | CertificateUnknown | UnknownCA)
        | rustls::Error::DecryptError => distrust::cause(link),
        rustls::Error::NoApplicationProtocol => "the client offers no version of HTTP".into(),
        other => format!("the TLS handshake failed: {other}"),
    })
}
