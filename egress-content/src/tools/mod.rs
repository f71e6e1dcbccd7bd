//! What a tool's schema and a call's arguments say about where data can go.
//!
//! ```text
//! bytes ─▶ read_json ─┬▶ read_catalogue ─▶ Schema ─┬▶ parameters ─▶ URL parameters, free recipients
//!                     │                            ├▶ rewrite    ─▶ the schema that the model may see
//!                     └▶ arguments ────────────────┴▶ find_urls  ─▶ why the call is refused
//! ```

mod address;
mod call;
mod catalogue;
mod error;
mod exact;
mod json;
mod names;
mod path;
mod resource;
mod rewrite;
mod schema;
mod walk;

pub use address::{Address, AddressError};
pub use call::{HostCheck, UrlArgument, UrlFault, find_urls};
pub use catalogue::{CatalogueError, Tool, read_catalogue};
pub use error::SchemaError;
pub use exact::ExactJson;
pub use json::{JsonError, JsonLimits, lookalike_key, read_json};
pub use names::same_but_for_case;
pub use path::ArgumentPath;
pub use resource::is_remote_uri;
pub use rewrite::Rewritten;
pub use schema::{Parameter, Schema, Shape};
