//! A request's body: read whole from the client before any of it leaves, into memory or else into a spool.

use std::sync::Arc;

use bytes::Bytes;
use egress_policy::{Reason, Scan};
use http::request::Parts;
use hyper::body::{Body, Incoming};

use super::batches::{Batches, Tally};
use crate::check::content;
use crate::check::large::{self, LargeScan};
use crate::check::request::RequestContext;
use crate::codec::body::{Unread, Whole};
use crate::inspect::{self, Objection, QUICK_BYTES};
use crate::resources::memory::is_busy;
use crate::spool::{BATCH, Spool};

/// How far the scan of an arriving body has come.
enum Progress {
    Scanning(Box<LargeScan>),
    Judged(Result<(), Objection>),
    /// The body is scanned once it has arrived, if it has to be.
    Deferred,
}

/// Reads the body, and puts its size and hash in the record.
pub(crate) async fn read(
    context: &mut RequestContext,
    head: &Parts,
    body: &mut Incoming,
    waits_to_send: bool,
) -> Result<Whole, Unread> {
    let most = inspect::max_body(context.permit.scan()).min(BATCH as u64);
    let is_scanned_aside = |length: u64| (QUICK_BYTES as u64..=most).contains(&length);
    let is_hashed_later = body.size_hint().exact().is_some_and(is_scanned_aside) && is_only_scanned(context);
    let mut tally = if is_hashed_later { Tally::default() } else { Tally::hashing() };
    let outcome = collect(context, head, body, &mut tally).await;
    // Most clients read no answer until they have sent everything.
    let is_known = match &outcome {
        Ok(_) => true,
        Err(_) if tally.has_ended() => true,
        Err(Unread::Refused(objection)) if objection.refusal.reason != Reason::Uninspectable => {
            (tally.bytes() > 0 || !waits_to_send) && tally.drain(body).await
        }
        Err(_) => false,
    };
    context.attempt.bytes = Some(context.attempt.bytes.unwrap_or(0) + tally.bytes());
    context.attempt.payload_sha256 = tally.sha256().filter(|_| is_known);
    if is_hashed_later && let Ok(whole) = &outcome {
        context.unhashed = whole.in_memory().cloned();
    }
    outcome
}

/// Drops the body of a request that was refused on its head alone.
pub(crate) async fn discard(body: &mut Incoming) {
    Tally::default().drain(body).await;
}

async fn collect(
    context: &RequestContext,
    head: &Parts,
    body: &mut Incoming,
    tally: &mut Tally,
) -> Result<Whole, Unread> {
    if body.is_end_stream() {
        return Ok(Whole::default());
    }
    let most =
        if context.rules.observes() { Scan::MAX_PAYLOAD } else { inspect::max_body(context.permit.scan()) };
    let mut batches = Batches::new(body, tally, &context.link.gateway.quotas, most)?;
    let first = batches.next().await?;
    let mut whole = match batches.has_ended() {
        true => Whole::from(first),
        // Boxed, as every request would otherwise keep room for work that few of them have.
        false => Box::pin(spool(context, head, &mut batches, first, most)).await?,
    };
    whole.trailers = batches.into_trailers();
    Ok(whole)
}

/// Each batch is written and scanned while the next arrives.
async fn spool(
    context: &RequestContext,
    head: &Parts,
    batches: &mut Batches<'_>,
    mut batch: Bytes,
    most: u64,
) -> Result<Whole, Unread> {
    let (quotas, length) = (&context.link.gateway.quotas, batches.declared());
    let mut spool = Spool::create(quotas).await?;
    let mut progress = Progress::start(context, head);
    while !batch.is_empty() {
        let is_last = batches.has_ended();
        let written = async { Ok(spool.append(quotas, batch.clone(), length, most).await?) };
        let scanned = async { Ok(progress.advance(batch.clone(), is_last).await) };
        (spool, progress, batch) = tokio::try_join!(written, scanned, batches.next())?;
        if let Progress::Judged(Err(objection)) = &progress
            && !context.rules.observes()
            && !context.is_stale()
        {
            drop((spool, batch));
            batches.skip_rest().await;
            return Err(objection.clone().within("the body").into());
        }
    }
    let verdict = match progress {
        Progress::Judged(verdict) => Some((large::terms(context), verdict)),
        _ => None,
    };
    Ok(Whole::spooled(Arc::new(spool), verdict))
}

/// A guard, the tool gate and Rego each have to see the body before its scan.
fn is_only_scanned(context: &RequestContext) -> bool {
    context.scans_body() && context.permit.guard().is_none() && !content::needs_whole(context)
}

impl Progress {
    fn start(context: &RequestContext, head: &Parts) -> Progress {
        match is_only_scanned(context) {
            true => Progress::Scanning(LargeScan::of_arriving(context, head).into()),
            false => Progress::Deferred,
        }
    }

    async fn advance(self, batch: Bytes, is_last: bool) -> Progress {
        let Progress::Scanning(scan) = self else { return self };
        let verdict = match scan.feed_arriving(batch).await {
            Ok(scan) if is_last => scan.finish().await,
            Ok(scan) => return Progress::Scanning(scan.into()),
            Err(objection) => Err(objection),
        };
        if verdict.as_ref().is_err_and(is_busy) { Progress::Deferred } else { Progress::Judged(verdict) }
    }
}
