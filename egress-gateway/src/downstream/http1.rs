//! Serves an HTTP/1 client.
//!
//! hyper holds about 40 kB for a connection and the one to its server, so an idle pair is *parked*: hyper lets go of
//! both, and is given them again at the next request. Neither peer can tell.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1::{Builder, Parts};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::head_timer::HeadTimer;
use super::server::MAX_HEAD;
use crate::check::link::ClientConnection;
use crate::resources::wire::Wire;
use crate::upstream::reply::Reply;

/// The most that hyper holds while the client is slow.
const MAX_BUFFER: usize = 128 << 10;
const PARK_AFTER: Duration = Duration::from_millis(250);
/// How long after a hand-over a connection may stay idle. Closing it could cross a request on its way, which
/// would fail, so it is left to the next response or the client's own pool for this long.
const LINGER: Duration = Duration::from_secs(300);

pub(super) async fn serve<F>(
    link: &ClientConnection,
    mut wire: Wire,
    answer: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    F: Future<Output = io::Result<Response<Reply>>>,
{
    wire.half_close = Some(link.half_close.clone());
    let (timer, mut has_lingered) = (HeadTimer::new(wire.activity().clone()), pin!(linger(link)));
    let service = |request| {
        timer.head_has_come();
        answer(request)
    };
    loop {
        let mut connection = Box::new(
            Builder::new()
                .auto_date_header(false)
                .preserve_header_case(true)
                .max_header_size(MAX_HEAD)
                .max_buf_size(MAX_BUFFER)
                .timer(timer.clone())
                .serve_connection(TokioIo::new(wire), service_fn(service))
                .with_upgrades(),
        );
        let is_to_close = tokio::select! {
            biased;
            outcome = &mut connection => return outcome,
            () = &mut has_lingered => true,
            () = timer.idle_for(PARK_AFTER) => false,
        };
        if is_to_close {
            Pin::new(&mut *connection).graceful_shutdown();
            return connection.await;
        }
        wire = match { connection }.into_parts() {
            Some(Parts { io, read_buf, .. }) => {
                let mut wire = io.into_inner();
                // Some clients end a body with a line break, which begins no request.
                let blank = read_buf.iter().take_while(|byte| b"\r\n".contains(byte)).count();
                wire.park(&read_buf[blank..]);
                wire
            }
            None => return Ok(()),
        };
        link.upstreams.pool.lock().park();
        tracing::debug!("parked");
        let arrival = poll_fn(|cx| {
            link.upstreams.pool.lock().drop_closed(cx);
            wire.poll_arrival(cx)
        });
        tokio::select! {
            biased;
            () = arrival => {}
            () = &mut has_lingered => break,
        }
    }
    let _ = wire.shutdown().await;
    Ok(())
}

async fn linger(link: &ClientConnection) {
    link.gateway.handover.begun().await;
    // A later call must be bound by the daemon that has the latest results.
    if !link.gateway.session.rules().agent.tools().values().any(|tool| tool.needs_results()) {
        Box::pin(tokio::time::sleep(LINGER)).await;
    }
}
