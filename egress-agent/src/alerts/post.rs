//! One attempt to hand one notice to one receiver.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use egress_policy::AlertFormat;
use http::header::{AUTHORIZATION, CONTENT_TYPE, DATE, HOST, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderName, Request, Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use url::Position;

use super::format;
use super::notice::Notice;
use super::targets::Endpoint;

const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) enum Delivery {
    Accepted,
    /// The receiver may object to this very notice, which must then not hold up the rest.
    Rejected(StatusCode),
    /// This includes a wrong address or token, which a reload may put right.
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
}

pub(super) async fn post(endpoint: &Endpoint, format: AlertFormat, notice: &Notice) -> Delivery {
    let response = match tokio::time::timeout(TIMEOUT, post_by_its_clock(endpoint, format, notice)).await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) => return Delivery::Failed { cause: format!("{error:#}"), retry_after: None },
        Err(_) => {
            return Delivery::Failed {
                cause: format!("no answer in {} s", TIMEOUT.as_secs()),
                retry_after: None,
            };
        }
    };
    match response.status() {
        status if status.is_success() => Delivery::Accepted,
        status if [400, 413, 422].contains(&status.as_u16()) => Delivery::Rejected(status),
        status => Delivery::Failed {
            cause: format!("it answered {status}"),
            retry_after: retry_after(response.headers()),
        },
    }
}

/// `Retry-After` is a number of seconds, or a date by the receiver's clock.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    if let Ok(seconds) = headers.get(RETRY_AFTER)?.to_str().ok()?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let now = date(headers, DATE).unwrap_or_else(Timestamp::now);
    date(headers, RETRY_AFTER)?.duration_since(now).try_into().ok()
}

/// Alertmanager judges an alert's times by its own clock. If that is far behind, the alert is sent again, dated by it.
async fn post_by_its_clock(
    endpoint: &Endpoint,
    format: AlertFormat,
    notice: &Notice,
) -> Result<Response<()>> {
    let response = connect_and_send(endpoint, format, notice).await?;
    let is_far_behind = |time: &Timestamp| notice.time.duration_since(*time) > format::CLOCK_SKEW;
    match date(response.headers(), DATE).filter(is_far_behind) {
        Some(time) if format == AlertFormat::Alertmanager => {
            let mut redated = notice.clone();
            redated.time = time;
            connect_and_send(endpoint, format, &redated).await
        }
        _ => Ok(response),
    }
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(name)?.as_bytes()).ok()
}

async fn connect_and_send(endpoint: &Endpoint, format: AlertFormat, notice: &Notice) -> Result<Response<()>> {
    let mut request = Request::post(&endpoint.url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &endpoint.url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, concat!("egress/", env!("CARGO_PKG_VERSION")))
        .header(CONTENT_TYPE, "application/json");
    if let Some(authorization) = &endpoint.authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    let body = format::body(format, notice, endpoint.routing_key.as_deref());
    let request = request.body(Full::from(format!("{body}\n")))?;
    let stream = match &endpoint.proxy {
        Some(proxy) => egress_gateway::proxy::tunnel(proxy, &endpoint.host, endpoint.port).await?,
        None => TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?,
    };
    match &endpoint.tls {
        Some(tls) => send(tls.connect(endpoint.host.clone().try_into()?, stream).await?, request).await,
        None => send(stream, request).await,
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<()>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.map(drop))
}
