//! What the readers of TLS and of HTTP make of the start of a connection.

#[derive(Debug, PartialEq)]
pub(crate) enum Opening {
    Incomplete,
    Named(String),
    Unnamed,
    Malformed,
}
