//! A request's body: read whole from the client, before any of it is judged.

use std::time::Duration;

use egress_policy::Reason;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use sha2::{Digest, Sha256};

use super::pace::Pace;
use crate::check::request::RequestContext;
use crate::codec::body::{Unread, Whole};
use crate::codec::head;
use crate::inspect::Objection;

/// How long the rest of a refused body is read and dropped.
const DRAIN_FOR: Duration = Duration::from_secs(3);

/// Reads the body, and puts its size and hash in the record.
pub(crate) async fn read(
    context: &mut RequestContext,
    body: &mut Incoming,
    waits_to_send: bool,
) -> Result<Whole, Unread> {
    let mut tally = Tally::default();
    let outcome = collect(context, body, &mut tally).await;
    // Most clients read no answer until they have sent everything.
    let is_known = match &outcome {
        Ok(_) => true,
        Err(Unread::Refused(objection)) if objection.refusal.reason != Reason::Uninspectable => {
            (tally.bytes > 0 || !waits_to_send) && tally.drain(body).await
        }
        Err(_) => false,
    };
    context.attempt.bytes = Some(context.attempt.bytes.unwrap_or(0) + tally.bytes as u64);
    context.attempt.payload_sha256 = is_known.then(|| hex::encode(tally.hash.finalize()));
    outcome
}

/// Drops the body of a request that was refused on its head alone.
pub(crate) async fn discard(body: &mut Incoming) {
    Tally::default().drain(body).await;
}

async fn collect(context: &RequestContext, body: &mut Incoming, tally: &mut Tally) -> Result<Whole, Unread> {
    if body.is_end_stream() {
        return Ok(Whole::default());
    }
    let (most, mut buffer, mut trailers, mut pace) =
        (context.most_bytes(), context.link.gateway.quotas.buffer(), None, Pace::start());
    let declared = body.size_hint().exact().map(|length| length.try_into().unwrap_or(usize::MAX));
    if declared.is_some_and(|declared| declared > most) {
        return Err(Objection::too_large(most).into());
    }
    while let Some(frame) = pace.wait(body.frame()).await? {
        match frame?.into_data() {
            Ok(bytes) => {
                tally.add(&bytes);
                if tally.bytes > most {
                    return Err(Objection::too_large(most).into());
                }
                pace.excuse(buffer.wait_for_space(bytes.len(), declared, most)).await?;
                buffer.push(&bytes)?;
                pace.earn(bytes.len());
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    tally.bytes += trailers.as_ref().map_or(0, head::fields_size);
    Ok(Whole { bytes: buffer.take(), trailers })
}

#[derive(Default)]
struct Tally {
    bytes: usize,
    hash: Sha256,
}

impl Tally {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.hash.update(bytes);
    }

    /// Whether it reached the end.
    async fn drain(&mut self, body: &mut Incoming) -> bool {
        let rest = async {
            while let Some(frame) = body.frame().await {
                self.add(frame.ok()?.data_ref().map_or(&[], |bytes| bytes));
            }
            Some(())
        };
        tokio::time::timeout(DRAIN_FOR, rest).await.is_ok_and(|end| end.is_some())
    }
}
