//! The sandboxes as the daemon has them: what is stored of each, and the kernel and the files behind its session.

mod advice;
mod handed;
mod handle;
mod journal;
mod registry;
mod wall;

pub(crate) use handed::{Item, Items};
pub(crate) use handle::{Sandbox, Surroundings};
pub(crate) use registry::Sandboxes;
