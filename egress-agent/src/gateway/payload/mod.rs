//! `check: payload`: the gateway ends the client's TLS, reads each request whole, judges it, and only then
//! sends it on a connection of its own.
//!
//! ```text
//! client ─▶ server ─▶ exchange ─▶ head, body ─▶ judge ─▶ record ─▶ upload ─▶ origin
//!             ▲          ├─ grpc, websocket: the same, message by message        │
//!             │          └─ answer: a refusal that explains itself               │
//!             └───────────────────── reply ◀─ response: filters ◀────────────────┘
//! ```
//!
//! `prepare` makes a sandbox trust the certificates of `crate::ca`, and `room`, `memory` and `pace`
//! bound the memory and time that a sandbox can take. `content` adds `sanitize`, Rego and `mcp` to the judge.
//! `tokens` and `cookies` let a host have back what it has `issued`.

mod answer;
mod body;
mod case;
mod connect;
mod content;
mod cookies;
mod distrust;
mod envelope;
mod exchange;
mod frames;
mod grpc;
mod half_close;
mod head;
mod header_blocks;
mod issued;
mod judge;
mod link;
mod mcp;
mod memory;
mod origin;
mod pace;
mod prepare;
mod protobuf;
mod range;
mod reply;
mod response;
mod room;
mod server;
mod tasks;
mod tokens;
mod upload;
mod watch;
mod websocket;
mod wire;

pub(crate) use issued::Issued;
pub(crate) use prepare::prepare;
pub(crate) use server::serve;
