//! What the resolver remembers for one sandbox. An answer from here sends nothing, so it needs no record.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use egress_policy::HostName;
use hashlink::LruCache;
use hickory_resolver::proto::rr::RecordType;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::attempts::Attempts;
use super::wire::Answer;

/// How long an answer is kept at most, whatever its TTL.
pub(super) const LONGEST: Duration = Duration::from_secs(300);
const MAX_NAMES: usize = 512;
/// Longer answers are not kept, which bounds the memory that a name's owner can take.
const MAX_RECORDS: usize = 32;
const MAX_UNDER_WAY: usize = 512;
const MAX_REPLIES: usize = 32;
/// A reply holds a TTL in seconds, so it cannot be repeated for longer.
const REPEAT_FOR: Duration = Duration::from_secs(1);
const NAMES_MEANT: usize = 32;

pub(crate) struct Lookups {
    cache: Mutex<Cache>,
    turns: Arc<Semaphore>,
    /// The names that clients lately meant, as opposed to those that they made from search domains.
    meant: Mutex<VecDeque<HostName>>,
    pub(super) refused: Mutex<Attempts>,
}

struct Cache {
    answers: LruCache<HostName, Vec<(RecordType, Answer, Instant)>>,
    /// Whole datagrams, by the query's bytes after its id, for a client that asks the same again and again.
    replies: LruCache<Vec<u8>, (Vec<u8>, Instant)>,
    /// Raised when anything is forgotten, so that an answer obtained before that is not kept.
    epoch: u64,
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            cache: Mutex::new(Cache {
                answers: LruCache::new(MAX_NAMES),
                replies: LruCache::new(MAX_REPLIES),
                epoch: 0,
            }),
            turns: Arc::new(Semaphore::new(MAX_UNDER_WAY)),
            meant: Mutex::default(),
            refused: Mutex::default(),
        }
    }
}

impl Lookups {
    pub(crate) fn forget(&self, host: &HostName) {
        let mut cache = self.cache.lock();
        cache.answers.remove(host);
        cache.replies.clear();
        cache.epoch += 1;
    }

    pub(crate) fn forget_all(&self) {
        let mut cache = self.cache.lock();
        cache.answers.clear();
        cache.replies.clear();
        cache.epoch += 1;
    }

    pub(super) fn cached(&self, host: &HostName, kind: RecordType) -> Option<Answer> {
        let mut cache = self.cache.lock();
        let (_, answer, until) = cache.answers.get(host)?.iter().find(|(kept, ..)| *kept == kind)?;
        let left = until.checked_duration_since(Instant::now())?;
        Some(Answer { ttl: left.as_secs() as u32, ..answer.clone() })
    }

    /// The reply that the same datagram has just had, or else the epoch.
    pub(super) fn repeat(&self, query: &[u8], over_tcp: bool) -> Result<Vec<u8>, u64> {
        let cache = self.cache.lock();
        let (id, question) = query.split_at_checked(2).filter(|_| !over_tcp).ok_or(cache.epoch)?;
        let (reply, _) = cache
            .replies
            .peek(question)
            .filter(|(_, made)| made.elapsed() < REPEAT_FOR)
            .ok_or(cache.epoch)?;
        Ok([id, reply].concat())
    }

    pub(super) fn keep_reply(&self, query: &[u8], reply: &[u8], epoch: u64) {
        let mut cache = self.cache.lock();
        if let ([_, _, question @ ..], [_, _, reply @ ..], ..512, true) =
            (query, reply, query.len(), cache.epoch == epoch)
        {
            cache.replies.insert(question.into(), (reply.into(), Instant::now()));
        }
    }

    pub(super) fn epoch(&self) -> u64 {
        self.cache.lock().epoch
    }

    pub(super) fn keep(&self, host: HostName, kind: RecordType, answer: &Answer, epoch: u64) {
        let mut cache = self.cache.lock();
        let is_small = answer.records.len() <= MAX_RECORDS
            && answer.records.iter().all(|record| record.ip_addr().is_some());
        if answer.ttl == 0 || !is_small || cache.epoch != epoch {
            return;
        }
        let mut kept = cache.answers.remove(&host).unwrap_or_default();
        kept.retain(|(other, ..)| *other != kind);
        kept.push((
            kind,
            answer.clone(),
            Instant::now() + Duration::from_secs(answer.ttl.into()).min(LONGEST),
        ));
        cache.answers.insert(host, kept);
    }

    pub(super) fn take_turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().try_acquire_owned().ok()
    }

    /// Whether a refused name was made by appending a search domain to `stem`. A client tries a name with
    /// fewer than `ndots` dots with each search domain first, and any other as it is first.
    pub(super) fn is_guess(
        &self,
        host: &HostName,
        stem: Option<&HostName>,
        ndots: usize,
        is_allowed: impl Fn(&HostName) -> bool,
    ) -> bool {
        let mut meant = self.meant.lock();
        let looks_whole = |stem: &HostName| (1..ndots).contains(&stem.as_str().matches('.').count());
        let stem = stem.filter(|stem| {
            !meant.contains(host) && (meant.contains(stem) || is_allowed(stem) || looks_whole(stem))
        });
        let name = stem.unwrap_or(host);
        if !meant.contains(name) {
            meant.truncate(NAMES_MEANT);
            meant.push_front(name.clone());
        }
        stem.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesses(ndots: usize, asked: &[&str]) -> Vec<bool> {
        let lookups = Lookups::default();
        let is_guess = |text: &&str| {
            let stem = text.strip_suffix(".corp.example").map(|stem| HostName::parse(stem).unwrap());
            lookups.is_guess(&HostName::parse(text).unwrap(), stem.as_ref(), ndots, |_| false)
        };
        asked.iter().map(is_guess).collect()
    }

    #[test]
    fn of_the_names_that_one_look_up_tries_only_the_one_meant_is_reported() {
        assert_eq!(guesses(1, &["paste.example", "paste.example.corp.example"]), [false, true]);
        assert_eq!(guesses(5, &["paste.example.corp.example", "paste.example"]), [true, false]);
        assert_eq!(guesses(1, &["api.eu.corp.example", "api.eu.corp.example.corp.example"]), [false, true]);
        assert_eq!(guesses(5, &["api.eu.corp.example.corp.example", "api.eu.corp.example"]), [true, false]);
    }
}
