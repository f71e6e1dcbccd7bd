//! One netlink request and its replies. The few messages that egress sends are laid out by their callers.

use std::io::{self, Read};

use socket2::{Domain, Protocol, Socket, Type};

pub struct Netlink(Socket);

const HEADER: usize = 16;

impl Netlink {
    /// Talks to the network namespace that the calling thread is in now.
    pub fn open(protocol: i32) -> io::Result<Self> {
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(Protocol::from(protocol))).map(Self)
    }

    /// Sends `body` and hands each reply's body to `each`, until the kernel's acknowledgement or last part.
    pub fn ask(&mut self, kind: u16, flags: i32, body: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        let length = (HEADER + body.len()) as u32;
        let flags = (flags | libc::NLM_F_REQUEST) as u16;
        self.0.send(
            &[&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat(),
        )?;
        let mut buffer = vec![0; 32 * 1024];
        loop {
            let received = self.0.read(&mut buffer)?;
            let mut rest = &buffer[..received];
            while let (Some(length), Some(kind)) =
                (bytes_at(rest, 0).map(u32::from_ne_bytes), bytes_at(rest, 4))
            {
                let body = rest.get(HEADER..length as usize).ok_or(io::ErrorKind::InvalidData)?;
                if matches!(i32::from(u16::from_ne_bytes(kind)), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                    let errno = bytes_at(body, 0).map_or(0, i32::from_ne_bytes);
                    return if errno < 0 { Err(io::Error::from_raw_os_error(-errno)) } else { Ok(()) };
                }
                each(body);
                rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// An attribute whose value is a whole number of words.
pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
}

pub(crate) fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
