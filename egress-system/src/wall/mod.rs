//! The two sides of the kernel programs: the helper loads and attaches them, and a daemon uses their maps.
//!
//! ```text
//! embedded object ─ load ─┐               ┌─▶ attach to each sandbox's cgroup
//!                         ├─▶ Programs ───┤
//! anchor cgroup ── adopt ─┘               └─ descriptors ─▶ Maps: grants, settings, meters, events, origins
//! ```

mod btf;
mod hooks;
mod load;
mod maps;
mod object;
mod origins;
mod programs;
mod ring;
mod sys;

pub use load::{runs_security_hooks, try_security_programs};
pub use maps::Maps;
pub use origins::Origins;
pub use programs::Programs;
pub use ring::Ring;
pub use sys::Table;
pub(crate) use sys::share;
