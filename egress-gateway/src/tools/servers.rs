//! Where a tool's result comes from, and why `bind` may be unable to use one.

/// Who saw a server's answer. The sandbox can make one up, so its word never counts at the gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Witness {
    Sandbox,
    Gateway,
}

/// Where a call goes, and a result comes from.
#[derive(Clone, Copy)]
pub(crate) struct Server<'a> {
    pub(crate) witness: Witness,
    /// The URL of an HTTP server, or the hash by which `egress mcp` names a stdio one.
    pub(crate) name: &'a str,
}

/// Why no result can be used.
pub(super) enum Missing {
    NoResult,
    NotListed,
    Ambiguous,
}

impl Server<'_> {
    /// The caller of `egress gate`.
    pub(crate) const PLAIN_FUNCTIONS: Server<'static> = Server { witness: Witness::Sandbox, name: "" };
}

impl Missing {
    /// Goes on from a sentence that says which result is needed.
    pub(super) fn explanation(&self) -> &'static str {
        match self {
            Missing::NoResult => "",
            Missing::NotListed => {
                "; another server's result counts only once this server's tools were listed"
            }
            Missing::Ambiguous => "; several other servers have that tool, so none of their results counts",
        }
    }
}
