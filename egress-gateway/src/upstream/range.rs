//! Byte ranges on a rule with a `credential`.
//!
//! A range could cut an echo of the credential into pieces too short to recognise. So the server is asked for
//! a margin on both sides, the echo is masked in all of that, and the client gets the part that it asked for.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Response, StatusCode};

use super::reply::{Filter, Reply};
use crate::codec::head;
use crate::resources::quotas::Quotas;

/// Azure's clients send this in place of `Range`, and it wins if both are there.
const AZURE_RANGE: HeaderName = HeaderName::from_static("x-ms-range");
/// These describe the wider range, unmasked.
const CHECKSUMS: [&str; 3] = ["content-digest", "content-md5", "x-ms-content-crc64"];

/// What a client asked for, kept until the response comes.
pub(crate) struct Window {
    /// `None` if the server is asked for everything.
    wanted: Option<Wanted>,
    margin: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wanted {
    From { first: u64, last: Option<u64> },
    Suffix(u64),
}

/// Passes one stretch of a body.
struct Trim {
    skip: u64,
    keep: u64,
}

/// Widens the request's range by `margin` bytes. Anything but one well-formed range is dropped, as HTTP allows.
pub(crate) fn widen(head: &mut Parts, margin: usize) -> Window {
    let mut window = Window { wanted: None, margin: margin as u64 };
    if !matches!(head.method, Method::GET | Method::HEAD) {
        return window;
    }
    for name in [AZURE_RANGE, RANGE] {
        // Some APIs count rows with this header.
        if !head.headers.get_all(&name).iter().any(|value| has_byte_unit(value.as_bytes())) {
            continue;
        }
        let wanted = head.headers.remove(&name).and_then(|value| Wanted::parse(head::text(&value)));
        if let Some(wanted) = wanted.filter(|_| window.wanted.is_none())
            && let Ok(wider) = wanted.wider(window.margin).try_into()
        {
            head.headers.insert(name, wider);
            window.wanted = Some(wanted);
        }
    }
    window
}

impl Window {
    /// Cuts a partial response, which has its masking filter already, down to what the client asked for.
    pub(crate) fn narrow(self, quotas: &Arc<Quotas>, response: &mut Response<Reply>) -> io::Result<()> {
        if !is_byte_range(response.status(), response.headers()) {
            return Ok(());
        }
        let unsafe_range = || io::Error::other("it sent a byte range in which the credential could be cut");
        let sent = response.headers().get(CONTENT_RANGE).and_then(|value| content_range(head::text(value)));
        let (Some(wanted), Some((sent, total))) = (self.wanted, sent) else { return Err(unsafe_range()) };
        let wanted = wanted.within(total).ok_or_else(unsafe_range)?;
        let total_text = total.map_or("*".into(), |total| total.to_string());
        if total.is_some_and(|total| *wanted.start() >= total) {
            // Only the margin made the range satisfiable.
            *response = Response::new(Reply::whole(Bytes::new()));
            *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
            return set(response.headers_mut(), CONTENT_RANGE, format!("bytes */{total_text}"));
        }
        let (first, last) = self.part(wanted, &sent, total).ok_or_else(unsafe_range)?.into_inner();
        let keep = (last - first).saturating_add(1);
        response.body_mut().filter(quotas, Trim { skip: first - sent.start(), keep });
        let headers = response.headers_mut();
        for name in CHECKSUMS {
            headers.remove(name);
        }
        headers.insert(CONTENT_LENGTH, keep.into());
        set(headers, CONTENT_RANGE, format!("bytes {first}-{last}/{total_text}"))
    }

    /// As much of `wanted` as has a margin, or an end of the whole, on both sides within `sent`.
    fn part(
        &self,
        wanted: RangeInclusive<u64>,
        sent: &RangeInclusive<u64>,
        total: Option<u64>,
    ) -> Option<RangeInclusive<u64>> {
        let safe_first = if *sent.start() == 0 { 0 } else { sent.start().checked_add(self.margin)? };
        let reaches_end = total.is_some_and(|total| sent.end().saturating_add(1) >= total);
        let safe_last = if reaches_end { *sent.end() } else { sent.end().checked_sub(self.margin)? };
        let part = *wanted.start()..=safe_last.min(*wanted.end());
        (safe_first <= *part.start() && !part.is_empty()).then_some(part)
    }
}

/// Whether a response holds only some bytes of what it stands for.
pub(crate) fn is_byte_range(status: StatusCode, headers: &HeaderMap) -> bool {
    let says_bytes = |name| headers.get_all(name).iter().any(|value| has_byte_unit(value.as_bytes()));
    // The type is `multipart/byteranges` when there are several.
    status == StatusCode::PARTIAL_CONTENT && (says_bytes(CONTENT_RANGE) || says_bytes(CONTENT_TYPE))
}

impl Wanted {
    fn parse(value: &str) -> Option<Wanted> {
        let (unit, range) = value.split_once('=')?;
        let (first, last) = range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
        if first.is_empty() {
            return last.parse().ok().map(Wanted::Suffix);
        }
        let first = first.parse().ok()?;
        let last =
            if last.is_empty() { None } else { Some(last.parse().ok().filter(|last| *last >= first)?) };
        Some(Wanted::From { first, last })
    }

    fn wider(self, margin: u64) -> String {
        match self {
            Wanted::From { first, last } => {
                let last = last.map(|last| last.saturating_add(margin).to_string()).unwrap_or_default();
                format!("bytes={}-{last}", first.saturating_sub(margin))
            }
            Wanted::Suffix(length) => format!("bytes=-{}", length.saturating_add(margin)),
        }
    }

    fn within(self, total: Option<u64>) -> Option<RangeInclusive<u64>> {
        Some(match self {
            Wanted::From { first, last } => first..=last.unwrap_or(u64::MAX),
            Wanted::Suffix(length) => total?.saturating_sub(length)..=u64::MAX,
        })
    }
}

impl Filter for Trim {
    fn feed(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let skipped = self.skip.min(chunk.len() as u64);
        let kept = self.keep.min(chunk.len() as u64 - skipped);
        self.skip -= skipped;
        self.keep -= kept;
        Ok(chunk.slice(skipped as usize..(skipped + kept) as usize))
    }

    fn finish(&mut self, _: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn is_slow(&self) -> bool {
        false
    }

    fn memory_needed(&self, _: usize) -> usize {
        0
    }
}

fn has_byte_unit(value: &[u8]) -> bool {
    value.windows(4).any(|word| word.eq_ignore_ascii_case(b"byte"))
}

/// Reads `bytes FIRST-LAST/TOTAL`, where the total may be `*`.
fn content_range(value: &str) -> Option<(RangeInclusive<u64>, Option<u64>)> {
    let (range, total) = value.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let total = if total == "*" { None } else { Some(total.parse().ok()?) };
    Some((first.parse().ok()?..=last.parse().ok()?, total))
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: String) -> io::Result<()> {
    headers.insert(name, value.try_into().map_err(io::Error::other)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_is_passed_that_lacks_its_margin() {
        let window = Window { wanted: None, margin: 10 };
        assert_eq!(window.part(50..=59, &(40..=69), Some(100)), Some(50..=59));
        assert_eq!(window.part(3..=u64::MAX, &(0..=99), Some(100)), Some(3..=99));
        // The server sent less than it was asked for.
        assert_eq!(window.part(50..=89, &(40..=69), Some(100)), Some(50..=59));
        assert_eq!(window.part(50..=59, &(41..=69), Some(100)), None);
        assert_eq!(window.part(50..=59, &(40..=55), None), None);
    }
}
