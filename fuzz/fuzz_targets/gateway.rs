//! The gateway's readers of TLS, HTTP, gRPC and WebSocket.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| egress_gateway::properties::check_readers(input));
