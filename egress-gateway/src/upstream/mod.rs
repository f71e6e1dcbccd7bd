//! The side that faces the server: dialling, sending, and filtering the response.

pub(crate) mod connect;
pub(crate) mod dial;
pub(crate) mod filters;
mod http1;
pub(crate) mod outgoing;
pub(crate) mod pool;
pub(crate) mod range;
pub(crate) mod reply;
pub(crate) mod response;
pub(crate) mod route;
pub(crate) mod send;
pub(crate) mod transmit;
