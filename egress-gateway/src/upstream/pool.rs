//! The connections to the server that one client's requests share.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Context;

use hyper::client::conn::http2;
use parking_lot::Mutex;

use super::http1::Http1;
use super::outgoing::Outgoing;
use crate::resources::wire::Wire;

const MAX_IDLE: usize = 32;

#[derive(Default)]
pub(crate) struct Upstreams {
    pub(crate) pool: Arc<Mutex<Pool>>,
    /// Held while dialling for HTTP/2, so that streams which begin together share the connection.
    pub(crate) dialling: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// The rule's `ca` when these were verified.
    pub(crate) ca: Option<PathBuf>,
    /// One for each size of window.
    pub(crate) shared: [Option<http2::SendRequest<Outgoing>>; 2],
    pub(crate) idle: Vec<Http1>,
    /// Idle HTTP/1 connections that hyper has let go of.
    pub(crate) parked: Vec<Wire>,
    pub(crate) declined_http2: bool,
}

/// An HTTP/1 connection that is carrying a response. Dropping this offers it to the next request.
pub(crate) struct Lease {
    pub(crate) connection: Option<Http1>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) pool: Arc<Mutex<Pool>>,
}

impl Pool {
    pub(crate) fn park(&mut self) {
        self.parked.reserve_exact(self.idle.len());
        self.parked.extend(std::mem::take(&mut self.idle).into_iter().filter_map(Http1::park));
    }

    /// Drops each parked connection on which its server has said anything, as that is of no more use.
    pub(crate) fn drop_closed(&mut self, cx: &mut Context<'_>) {
        self.parked.retain_mut(|wire| wire.poll_arrival(cx).is_pending());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut pool = self.pool.lock();
        if pool.ca == self.ca && pool.idle.len() < MAX_IDLE {
            pool.idle.extend(self.connection.take());
        }
    }
}
