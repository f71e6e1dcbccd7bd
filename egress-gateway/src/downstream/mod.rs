//! The side that faces the sandbox: its listeners, its HTTP server, and how it is told of a refusal.

pub(crate) mod answer;
mod batches;
pub(crate) mod body;
pub(crate) mod distrust;
pub(crate) mod half_close;
mod head_timer;
mod http1;
pub(crate) mod inbound;
pub(crate) mod intake;
pub(crate) mod limit;
pub(crate) mod pace;
pub(crate) mod refusal;
pub(crate) mod resume;
pub(crate) mod server;
pub(crate) mod tcp;
pub(crate) mod udp;
