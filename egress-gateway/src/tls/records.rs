//! One end of a TLS connection, with no socket: records go in and come out, and so does what they carry.
//!
//! This uses rustls's unbuffered interface. The usual one keeps 4 kB for as long as a connection lasts, and copies
//! all that arrives through that.

use std::io::{self, ErrorKind, IoSlice};

use bytes::{Buf, BytesMut};
use rustls::CommonState;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus, WriteTraffic,
};
use tokio::io::ReadBuf;

/// The most that one write takes.
const MAX_WRITE: usize = 64 << 10;
/// Shorter slices, such as a head, share a record with their neighbours.
const MIN_OWN_RECORD: usize = 4 << 10;
/// More than framing and encryption add to one write.
const OVERHEAD: usize = 256;

pub(crate) trait Side: Send + Unpin + 'static {
    type Data;
    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
    fn state(&self) -> &CommonState;
}

pub(super) struct Records<S> {
    pub(super) side: S,
    /// Records that have arrived, of which the first `used` bytes are done with.
    arrived: Vec<u8>,
    used: usize,
    /// Decrypted, and not yet read.
    plain: BytesMut,
    /// Records to send.
    pub(super) unsent: BytesMut,
    /// Whether the peer has said that it will send no more.
    pub(super) has_ended: bool,
    /// After this, nothing is processed.
    failure: Option<rustls::Error>,
}

/// What to do once all that has arrived is processed.
enum Then<'a> {
    Stop,
    Write(&'a [IoSlice<'a>]),
    Close,
}

impl<S: Side> Records<S> {
    pub(super) fn new(side: S, arrived: Vec<u8>) -> Self {
        let (plain, unsent) = Default::default();
        Self { side, arrived, used: 0, plain, unsent, has_ended: false, failure: None }
    }

    /// Where to append records as they arrive.
    pub(super) fn arrived(&mut self) -> &mut Vec<u8> {
        self.arrived.drain(..std::mem::take(&mut self.used));
        &mut self.arrived
    }

    /// Takes the handshake as far as what has arrived allows.
    pub(super) fn shake_hands(&mut self) -> io::Result<()> {
        self.advance(None, Then::Stop).map(drop)
    }

    /// Decrypts into `out`. A failure is returned only after all that came before it.
    pub(super) fn read(&mut self, out: &mut ReadBuf<'_>) -> io::Result<()> {
        let (start, length) = (out.filled().len(), self.plain.len().min(out.remaining()));
        out.put_slice(&self.plain[..length]);
        self.plain.advance(length);
        let is_due = out.remaining() > 0 && (self.used < self.arrived.len() || self.failure.is_some());
        match is_due.then(|| self.advance(Some(out), Then::Stop)) {
            Some(Err(error)) if out.filled().len() == start => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns how much it took.
    pub(super) fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.advance(None, Then::Write(slices))
    }

    /// Tells the peer that nothing follows, if that can still be done.
    pub(super) fn close(&mut self) {
        let _ = self.advance(None, Then::Close);
    }

    /// Gives up the buffers that are empty.
    pub(super) fn shrink(&mut self) {
        self.arrived().shrink_to_fit();
        if self.plain.is_empty() {
            self.plain = BytesMut::new();
        }
    }

    /// Stops early if `out` is full. What does not go there is kept in `plain`.
    fn advance(&mut self, mut out: Option<&mut ReadBuf<'_>>, then: Then<'_>) -> io::Result<usize> {
        loop {
            // An alert may be left to send.
            if let Some(failure) = self.failure.as_ref().filter(|_| !self.side.state().wants_write()) {
                return Err(io::Error::new(ErrorKind::InvalidData, failure.clone()));
            }
            let UnbufferedStatus { discard, state } = self.side.process(&mut self.arrived[self.used..]);
            self.used += discard;
            match state {
                Err(failure) => self.failure = Some(failure),
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record() {
                        let record = record.map_err(io::Error::other)?;
                        self.used += record.discard;
                        let space = out.as_ref().map_or(0, |out| out.remaining());
                        let (now, later) = record.payload.split_at(space.min(record.payload.len()));
                        out.iter_mut().for_each(|out| out.put_slice(now));
                        self.plain.extend_from_slice(later);
                    }
                    if out.as_ref().is_some_and(|out| out.remaining() == 0) {
                        return Ok(0);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut message)) => {
                    append(&mut self.unsent, 0, |space| match message.encode(space) {
                        Err(EncodeError::InsufficientSize(needed)) => Ok(Err(needed)),
                        encoded => encoded.map(Ok).map_err(io::Error::other),
                    })?
                }
                // All is sent in the order of `unsent`, so that need not be waited for.
                Ok(ConnectionState::TransmitTlsData(queued)) => queued.done(),
                Ok(ConnectionState::PeerClosed) => self.has_ended = true,
                Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                    return match then {
                        Then::Stop => Ok(0),
                        Then::Write(slices) => encrypt(&mut traffic, slices, &mut self.unsent),
                        Then::Close => {
                            append(&mut self.unsent, OVERHEAD, |space| fit(traffic.queue_close_notify(space)))
                                .map(|()| 0)
                        }
                    };
                }
                Ok(ConnectionState::BlockedHandshake | ConnectionState::Closed) => {
                    return if matches!(then, Then::Stop) {
                        Ok(0)
                    } else {
                        Err(ErrorKind::BrokenPipe.into())
                    };
                }
                Ok(other) => return Err(io::Error::other(format!("TLS has come to {other:?}"))),
            }
        }
    }
}

fn encrypt<Data>(
    traffic: &mut WriteTraffic<'_, Data>,
    slices: &[IoSlice<'_>],
    unsent: &mut BytesMut,
) -> io::Result<usize> {
    let mut seal = |bytes: &[u8]| match bytes.len() {
        0 => Ok(()),
        length => append(unsent, length + OVERHEAD, |space| fit(traffic.encrypt(bytes, space))),
    };
    let (mut gathered, mut taken) = (Vec::new(), 0);
    for slice in slices {
        let bytes = &slice[..slice.len().min(MAX_WRITE - taken)];
        taken += bytes.len();
        if bytes.len() < MIN_OWN_RECORD && slices.len() > 1 {
            gathered.extend_from_slice(bytes);
        } else {
            seal(&std::mem::take(&mut gathered))?;
            seal(bytes)?;
        }
    }
    seal(&gathered).map(|()| taken)
}

/// Has `fill` write at the end of `unsent`: into `guess` bytes, or else into as many as it asks for.
fn append(
    unsent: &mut BytesMut,
    mut guess: usize,
    mut fill: impl FnMut(&mut [u8]) -> io::Result<Result<usize, InsufficientSizeError>>,
) -> io::Result<()> {
    let start = unsent.len();
    loop {
        unsent.resize(start + guess, 0);
        let filled = fill(&mut unsent[start..]);
        unsent.truncate(if let Ok(Ok(length)) = filled { start + length } else { start });
        match filled? {
            Ok(_) => return Ok(()),
            Err(needed) => guess = needed.required_size,
        }
    }
}

fn fit(encrypted: Result<usize, EncryptError>) -> io::Result<Result<usize, InsufficientSizeError>> {
    match encrypted {
        Err(EncryptError::InsufficientSize(needed)) => Ok(Err(needed)),
        encrypted => encrypted.map(Ok).map_err(io::Error::other),
    }
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(records)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(records)
    }

    fn state(&self) -> &CommonState {
        self
    }
}
