//! The time limit on an HTTP/2 head, which hyper lacks. It follows a client's frames only as far as to know
//! whether a block of headers is unfinished.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::{Sleep, sleep};

use crate::downstream::pace::TIMEOUT;

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub(crate) struct HeaderBlocks {
    frame_header: Vec<u8>,
    /// Of the current frame's payload.
    left: usize,
    ends_block: bool,
    is_open: bool,
    /// Made only once the client keeps an open block waiting.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl HeaderBlocks {
    /// The connection's preface counts as the first block.
    pub(crate) fn new() -> Self {
        Self {
            frame_header: Vec::new(),
            left: PREFACE_BYTES,
            ends_block: true,
            is_open: true,
            deadline: None,
        }
    }

    pub(crate) fn follow(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let wanted = if self.left > 0 { self.left } else { FRAME_HEADER_BYTES - self.frame_header.len() };
            let (piece, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.left > 0 {
                self.left -= piece.len();
            } else {
                self.frame_header.extend(piece);
                let [high, middle, low, kind, flags, _, _, _, _] = self.frame_header[..] else { return };
                self.frame_header.clear();
                self.left = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.is_open |= kind == HEADERS;
                self.ends_block = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS != 0;
            }
            if self.left == 0 && self.ends_block {
                (self.is_open, self.deadline) = (false, None);
            }
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    /// The client has nothing more for now. Ready once it has taken too long over a block.
    pub(crate) fn poll_overdue(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        if !self.is_open() {
            return Poll::Pending;
        }
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(TIMEOUT)));
        deadline.as_mut().poll(cx).map(|()| io::ErrorKind::TimedOut.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_open_from_its_first_frame_header_to_its_last_byte_wherever_reads_end() {
        let frame = |kind, flags, length: u16| {
            [&[0][..], &length.to_be_bytes(), &[kind, flags, 0, 0, 0, 1], &vec![HEADERS; length.into()]]
                .concat()
        };
        let before = [vec![0; PREFACE_BYTES], frame(4, 0, 0), frame(0, END_HEADERS, 300)].concat();
        let block =
            [frame(HEADERS, 0, 300), frame(CONTINUATION, 0, 0), frame(CONTINUATION, END_HEADERS, 2)].concat();
        let all = [&before[..], &block, &frame(0, 0, 20)].concat();
        let open = before.len() + FRAME_HEADER_BYTES..before.len() + block.len();
        for step in [1, 2, 7, 400] {
            let (mut blocks, mut read) = (HeaderBlocks::new(), 0);
            for piece in all.chunks(step) {
                blocks.follow(piece);
                read += piece.len();
                assert_eq!(blocks.is_open(), read < PREFACE_BYTES || open.contains(&read), "at {read}");
            }
        }
    }
}
