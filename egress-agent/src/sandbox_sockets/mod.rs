//! The daemon's Unix sockets that serve one sandbox each.

mod tools;
mod unix_flows;

pub(crate) use tools::serve as serve_tools;
pub(crate) use unix_flows::serve as serve_unix_flows;
