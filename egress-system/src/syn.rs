//! The first packet of an accepted connection, whose sequence number names the flow that the kernel steered.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use crate::netlink::bytes_at;

/// Makes a listener keep each connection's first packet.
pub fn keep(listener: &impl AsRawFd) -> io::Result<()> {
    let (on, size) = (1_i32, size_of::<i32>() as u32);
    // SAFETY: the pointer is to one integer, as the kernel is told.
    let result = unsafe {
        libc::setsockopt(
            listener.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_SAVE_SYN,
            (&raw const on).cast(),
            size,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

/// The initial sequence number, in network order. The wall lets no IP options or extension headers through.
pub fn sequence_number(accepted: &impl AsRawFd) -> Option<u32> {
    let mut headers = [0_u8; 128];
    let (at, mut length) = (headers.as_mut_ptr().cast(), headers.len() as u32);
    // SAFETY: the buffer is as long as the kernel is told.
    Errno::result(unsafe {
        libc::getsockopt(accepted.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_SAVED_SYN, at, &raw mut length)
    })
    .ok()?;
    let tcp = if headers[0] >> 4 == 4 { 20 } else { 40 };
    bytes_at(headers.get(..length as usize)?, tcp + 4).map(u32::from_ne_bytes)
}
