//! A body as the client sends it: counted, hashed, held to its limit and its pace, and cut into batches.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use sha2::{Digest, Sha256};

use super::pace::Pace;
use crate::codec::body::Unread;
use crate::codec::head;
use crate::inspect::Objection;
use crate::resources::quotas::Quotas;
use crate::spool::BATCH;

/// How long the rest of a refused body is read and dropped.
const DRAIN_FOR: Duration = Duration::from_secs(3);

pub(super) struct Batches<'a> {
    body: &'a mut Incoming,
    tally: &'a mut Tally,
    quotas: &'a Quotas,
    declared: Option<u64>,
    most: u64,
    /// What has arrived and is in no batch yet.
    rest: Bytes,
    trailers: Option<HeaderMap>,
}

/// The default does not hash.
#[derive(Default)]
pub(super) struct Tally {
    bytes: u64,
    hash: Option<Sha256>,
    has_ended: bool,
}

impl<'a> Batches<'a> {
    pub(super) fn new(
        body: &'a mut Incoming,
        tally: &'a mut Tally,
        quotas: &'a Quotas,
        most: u64,
    ) -> Result<Self, Objection> {
        let declared = body.size_hint().exact();
        if declared.is_some_and(|declared| declared > most) {
            return Err(Objection::too_large(most));
        }
        Ok(Batches { body, tally, quotas, declared, most, rest: Bytes::new(), trailers: None })
    }

    pub(super) fn declared(&self) -> Option<u64> {
        self.declared
    }

    /// Whether the last batch has been taken.
    pub(super) fn has_ended(&self) -> bool {
        self.tally.has_ended
    }

    /// A full [`BATCH`], or the last bytes, and after those none.
    pub(super) async fn next(&mut self) -> Result<Bytes, Unread> {
        let (mut buffer, mut pace) = (self.quotas.buffer(), Pace::start());
        let taken = self.tally.bytes - self.rest.len() as u64;
        let length = self.declared.map(|all| all.saturating_sub(taken).min(BATCH as u64) as usize);
        while self.arrive(&pace).await? && buffer.len() < BATCH {
            let bytes = self.rest.split_to(self.rest.len().min(BATCH - buffer.len()));
            pace.excuse(buffer.wait_for_space(bytes.len(), length, BATCH)).await?;
            buffer.push(&bytes)?;
            pace.earn(bytes.len());
        }
        Ok(buffer.take())
    }

    /// Drops what is left for as long as it keeps to the limit and the pace, so that the client reads its answer.
    pub(super) async fn skip_rest(&mut self) {
        let mut pace = Pace::start();
        while let Ok(true) = self.arrive(&pace).await {
            pace.earn(std::mem::take(&mut self.rest).len());
        }
    }

    pub(super) fn into_trailers(self) -> Option<HeaderMap> {
        self.tally.bytes += self.trailers.as_ref().map_or(0, head::fields_size) as u64;
        self.trailers
    }

    /// Waits until `rest` has bytes, and says whether it does.
    async fn arrive(&mut self, pace: &Pace) -> Result<bool, Unread> {
        while self.rest.is_empty() && !self.tally.has_ended {
            match pace.wait(self.body.frame()).await?.transpose()?.map(|frame| frame.into_data()) {
                Some(Ok(bytes)) => {
                    self.tally.add(&bytes);
                    self.rest = bytes;
                }
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => self.tally.has_ended = true,
            }
            if self.tally.bytes > self.most {
                return Err(Objection::too_large(self.most).into());
            }
        }
        Ok(!self.rest.is_empty())
    }
}

impl Tally {
    pub(super) fn hashing() -> Self {
        Self { hash: Some(Sha256::new()), ..Self::default() }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn sha256(self) -> Option<String> {
        self.hash.map(|hash| hex::encode(hash.finalize()))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether it reached the end.
    pub(super) async fn drain(&mut self, body: &mut Incoming) -> bool {
        let rest = async {
            while let Some(frame) = body.frame().await {
                self.add(frame.ok()?.data_ref().map_or(&[], |bytes| bytes));
            }
            Some(())
        };
        tokio::time::timeout(DRAIN_FOR, rest).await.is_ok_and(|end| end.is_some())
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.hash.iter_mut().for_each(|hash| hash.update(bytes));
    }
}
