//! How a request ends that gets no response from its server.

use std::fmt::{self, Display};
use std::io;

use crate::downstream::answer::Denial;

pub(crate) enum Stop {
    Denied(Denial),
    /// The client is told so with a 502.
    Failed(io::Error),
    /// The client's connection or stream is cut, as the other end's was.
    Cut(io::Error),
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Stop::Denied(denial) => denial.fmt(f),
            Stop::Failed(error) | Stop::Cut(error) => error.fmt(f),
        }
    }
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Stop {
        Stop::Denied(denial)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        Stop::Failed(error)
    }
}
