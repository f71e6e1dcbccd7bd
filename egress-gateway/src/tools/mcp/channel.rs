//! How the answers to a client's requests come back.

/// The scope within which an id stands for one request.
#[derive(Clone, Copy)]
pub(crate) enum Channel<'a> {
    /// The gate sees every request, and all answers come on one stream, as over stdio.
    Stream(&'a str),
    /// An HTTP session, in which an answer counts only in the response to its own request.
    Session(&'a str),
    /// One HTTP request that belongs to no session.
    Alone(u64),
}
