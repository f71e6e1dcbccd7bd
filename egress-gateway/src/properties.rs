//! What the gateway reads from a sandbox means the same however it is split, and no length leads outside it.
//! The fuzzer and a property test both drive this.

use std::sync::Arc;

use bytes::Bytes;

use crate::codec::opening::Opening;
use crate::codec::{envelope, frames, header_blocks, hello, protobuf};
use crate::relay::http::head as http_head;
use crate::resources::quotas::{Pools, Quotas};

const MOST: usize = 4096;

fn quotas() -> Quotas {
    Quotas::new(&Pools::default())
}

fn server_name(stream: &[u8], step: usize) -> Opening {
    let mut reader = hello::Reader::default();
    let mut verdicts =
        (0..stream.len()).step_by(step).chain([stream.len()]).map(|end| reader.advance(&stream[..end]));
    verdicts.find(|opening| *opening != Opening::Incomplete).unwrap_or(Opening::Incomplete)
}

fn request_head(stream: &[u8], step: usize) {
    let _ = (http_head::chunk_size(stream), http_head::check_trailer(stream));
    let Ok(Some(whole)) = http_head::Head::parse(stream) else { return };
    assert!(whole.upgrade.as_ref().is_none_or(|(line, _)| line.end <= whole.length));
    let searched = whole.length.saturating_sub(step);
    assert!(http_head::may_be_whole(&stream[..whole.length], searched));
    assert_eq!(http_head::Head::parse(&stream[..searched]), Ok(None));
    assert_eq!(http_head::Head::parse(&stream[..whole.length]), Ok(Some(whole)));
}

fn grpc_messages(stream: &[u8], step: usize) -> Vec<Bytes> {
    let (mut splitter, mut messages) = (envelope::Splitter::new(&quotas(), None), Vec::new());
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
    let mut reader =
        frames::Reader::new(tokio::io::BufReader::with_capacity(step, stream), &Arc::new(quotas()));
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_time().build() else {
        unreachable!()
    };
    let mut next = || runtime.block_on(reader.message(MOST)).ok();
    std::iter::from_fn(&mut next).inspect(|(_, message)| assert!(message.len() <= MOST)).collect()
}

fn http2_head_is_open(stream: &[u8], step: usize) -> bool {
    let mut blocks = header_blocks::HeaderBlocks::new();
    stream.chunks(step).for_each(|piece| blocks.follow(piece));
    blocks.is_open()
}

/// Panics if a reader fails on `input`, whose first byte picks the reader and whose second the size of the pieces.
pub fn check_readers(input: &[u8]) {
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
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn every_reader_gives_the_same_result_in_pieces(input: Vec<u8>) {
        check_readers(&input);
    }
}
