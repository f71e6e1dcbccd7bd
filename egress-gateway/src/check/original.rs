//! A request as the client sent it, kept so that newer rules can judge it.

use http::request::Parts;

use crate::codec::body::Whole;
use crate::codec::envelope::Message;
use crate::codec::head::Shape;

#[derive(Clone)]
pub(crate) struct Original {
    pub(crate) shape: Shape,
    pub(crate) head: Parts,
    pub(crate) body: Whole,
    /// The first message of a gRPC call, which leaves together with the head.
    pub(crate) message: Option<Message>,
}
