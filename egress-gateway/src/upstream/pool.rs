//! The connections to the server that one client's requests share.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::client::conn::{http1, http2};
use parking_lot::Mutex;

use super::outgoing::Outgoing;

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
    pub(crate) idle: Vec<http1::SendRequest<Outgoing>>,
    pub(crate) declined_http2: bool,
}

/// An HTTP/1 connection that is carrying a response. Dropping this offers it to the next request.
pub(crate) struct Lease {
    pub(crate) sender: Option<http1::SendRequest<Outgoing>>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) pool: Arc<Mutex<Pool>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut pool = self.pool.lock();
        if pool.ca == self.ca && pool.idle.len() < MAX_IDLE {
            pool.idle.extend(self.sender.take());
        }
    }
}
