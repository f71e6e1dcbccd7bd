//! One netlink request and its replies.

use std::io::{self, Read};
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    NLM_F_REQUEST, NetlinkBuffer, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use socket2::{Domain, Protocol, Socket, Type};

/// The most that the kernel puts in one datagram of a dump.
const MAX_DATAGRAM: usize = 32 << 10;

pub struct Netlink(Socket);

impl Netlink {
    /// Talks to the network namespace that the calling thread is in now.
    pub fn open(protocol: i32) -> io::Result<Self> {
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(Protocol::from(protocol))).map(Self)
    }

    /// Sends `request` and hands each reply to `each`, until the kernel's acknowledgement or last part.
    /// `flags` must have `NLM_F_ACK` or `NLM_F_DUMP`, or neither of those comes.
    pub fn ask<M: NetlinkSerializable + NetlinkDeserializable>(
        &mut self,
        request: M,
        flags: u16,
        mut each: impl FnMut(M),
    ) -> io::Result<()> {
        let mut request =
            NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
        request.header.flags = flags | NLM_F_REQUEST;
        request.finalize();
        let mut buffer = vec![0; request.buffer_len()];
        request.serialize(&mut buffer);
        self.0.send(&buffer)?;

        buffer.resize(MAX_DATAGRAM, 0);
        loop {
            let received = self.0.read(&mut buffer)?;
            let mut rest = &buffer[..received];
            while !rest.is_empty() {
                let length = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?.length() as usize;
                match NetlinkMessage::deserialize(rest).map(|reply| reply.payload) {
                    Ok(NetlinkPayload::InnerMessage(reply)) => each(reply),
                    Ok(NetlinkPayload::Error(error)) if error.code.is_some() => return Err(error.into()),
                    Ok(NetlinkPayload::Done(done)) if done.code < 0 => {
                        return Err(io::Error::from_raw_os_error(-done.code));
                    }
                    Ok(NetlinkPayload::Error(_) | NetlinkPayload::Done(_)) => return Ok(()),
                    // Stopping at a reply that cannot be read would leave the others for the next request.
                    _ => {}
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

impl From<OwnedFd> for Netlink {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Netlink> for OwnedFd {
    fn from(netlink: Netlink) -> Self {
        netlink.0.into()
    }
}

pub(crate) fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
