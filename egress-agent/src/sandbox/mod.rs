//! The sandboxes as the daemon has them: what is stored of each, and the kernel and the files behind its session.

mod advice;
mod handle;
mod journal;
mod registry;
mod spec;
mod wall;

pub(crate) use handle::Sandbox;
pub(crate) use registry::Sandboxes;
pub(crate) use spec::Spec;
