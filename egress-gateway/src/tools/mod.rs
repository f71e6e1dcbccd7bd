//! The gate: one decision path for a tool call, however it comes in.
//!
//! ```text
//! egress gate ─▶ lines ─┐    ┌▶ listed? ─▶ URLs? ─▶ scan ─▶ bind, sanitize ─▶ Rego ─▶ budget, record
//! egress mcp ──┬▶ mcp ──┴▶ gate                               ▲
//! HTTP ────────┘             └◀ results ─▶ shown_by, memory ──┘
//! ```

mod bind;
mod call;
mod expected;
mod gate;
pub mod inside;
pub mod lines;
pub mod mcp;
mod memory;
pub mod output;
mod servers;
mod state;
mod table;
mod text;

use call::Call;
pub(crate) use gate::{Gate, Ruling};
pub(crate) use servers::{Server, Witness};
pub use state::Tools;

pub use text::MAX_MESSAGE;
use text::explain;
pub(crate) use text::{malformed, quotable, read_json};
