//! What the gateway reads from a sandbox means the same however it is split, and no length leads outside it.
//! The first byte picks the parser and the second the size of the pieces. The parsers are the daemon's own
//! files; what they need from the rest of it has a stand-in here.
#![no_main]
#![allow(dead_code)]

#[path = "../../egress-agent/src/gateway/payload/envelope.rs"]
mod envelope;
#[path = "../../egress-agent/src/gateway/payload/frames.rs"]
mod frames;
#[path = "../../egress-agent/src/gateway/http/head.rs"]
mod head;
#[path = "../../egress-agent/src/gateway/payload/header_blocks.rs"]
mod header_blocks;
#[path = "../../egress-agent/src/gateway/hello.rs"]
mod hello;
#[path = "../../egress-agent/src/gateway/payload/protobuf.rs"]
mod protobuf;
mod stand_ins;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use stand_ins::{self as body, self as inspect, self as pace, self as room, self as tcp, Opening, Room};

const MOST: usize = 4096;

fn server_name(stream: &[u8], step: usize) -> Opening {
    let mut reader = hello::Reader::default();
    let mut verdicts =
        (0..stream.len()).step_by(step).chain([stream.len()]).map(|end| reader.advance(&stream[..end]));
    verdicts.find(|opening| *opening != Opening::Incomplete).unwrap_or(Opening::Incomplete)
}

fn request_head(stream: &[u8], step: usize) {
    let _ = (head::chunk_size(stream), head::check_trailer(stream));
    let Ok(Some(whole)) = head::Head::parse(stream) else { return };
    assert!(whole.upgrade.as_ref().is_none_or(|(line, _)| line.end <= whole.length));
    let searched = whole.length.saturating_sub(step);
    assert!(head::may_be_whole(&stream[..whole.length], searched));
    assert_eq!(head::Head::parse(&stream[..searched]), Ok(None));
    assert_eq!(head::Head::parse(&stream[..whole.length]), Ok(Some(whole)));
}

fn grpc_messages(stream: &[u8], step: usize) -> Vec<Bytes> {
    let (mut splitter, mut messages) = (envelope::Splitter::new(&Room, None), Vec::new());
    for mut piece in stream.chunks(step).map(Bytes::copy_from_slice) {
        loop {
            match splitter.next(&mut piece, MOST) {
                Ok(Some(message)) => messages.push(message.wire().clone()),
                Ok(None) => break,
                Err(_) => return messages,
            }
        }
    }
    messages
}

fn websocket_messages(stream: &[u8], step: usize) -> Vec<(u8, Bytes)> {
    let mut reader = frames::Reader::new(tokio::io::BufReader::with_capacity(step, stream), &Arc::new(Room));
    let mut next = || match pin!(reader.message(MOST)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(message) => message.ok(),
        Poll::Pending => unreachable!("a slice is always ready"),
    };
    std::iter::from_fn(&mut next).inspect(|(_, message)| assert!(message.len() <= MOST)).collect()
}

fn http2_head_is_open(stream: &[u8], step: usize) -> bool {
    let mut blocks = header_blocks::HeaderBlocks::new();
    stream.chunks(step).for_each(|piece| blocks.follow(piece));
    blocks.is_open()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [parser, step, stream @ ..] = input else { return };
    let (step, whole) = (usize::from(*step) + 1, input.len());
    match parser % 6 {
        0 => assert_eq!(server_name(stream, step), server_name(stream, whole)),
        1 => request_head(stream, step),
        2 => assert_eq!(grpc_messages(stream, step), grpc_messages(stream, whole)),
        3 => assert_eq!(websocket_messages(stream, step), websocket_messages(stream, whole)),
        5 => assert_eq!(http2_head_is_open(stream, step), http2_head_is_open(stream, whole)),
        _ => {
            let copy = protobuf::apart(stream).unwrap_or(stream.to_vec());
            assert!(
                copy.len() == stream.len()
                    && copy.iter().zip(stream).all(|(kept, byte)| kept == byte || *kept == b'\n')
            );
        }
    }
});
