//! Groups refused queries into attempts. To reach one host, a client asks for several types of record, under each
//! search domain in turn, and a person should read that as one denial.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use egress_policy::HostName;
use hickory_resolver::proto::rr::RecordType;

const MAX_ATTEMPTS: usize = 32;
const MAX_QUERIES: usize = 32;
/// A refusal is answered at once, so the queries of one attempt follow each other closely.
const WINDOW: Duration = Duration::from_secs(2);
const ADDRESS_TYPES: [RecordType; 3] = [RecordType::A, RecordType::AAAA, RecordType::HTTPS];

#[derive(Default)]
pub(super) struct Attempts(VecDeque<Attempt>);

/// What a refused query adds to its attempt.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    First,
    /// The same name under another search domain, or under none.
    OtherName,
    /// Another type of address for a name that was already refused.
    OtherType,
}

struct Attempt {
    pid: Option<u32>,
    stem: HostName,
    began: Instant,
    queries: Vec<(HostName, RecordType)>,
}

impl Attempts {
    /// `stem` is `host` without its search domain. A query that is asked again begins a new attempt.
    pub(super) fn add(
        &mut self,
        pid: Option<u32>,
        stem: &HostName,
        host: &HostName,
        kind: RecordType,
        now: Instant,
    ) -> Step {
        if !ADDRESS_TYPES.contains(&kind) {
            return Step::First;
        }
        let query = (host.clone(), kind);
        let latest = self.0.iter_mut().find(|attempt| attempt.pid == pid && attempt.stem == *stem);
        let open =
            latest.filter(|attempt| now - attempt.began < WINDOW && attempt.queries.len() < MAX_QUERIES);
        if let Some(attempt) = open.filter(|attempt| !attempt.queries.contains(&query)) {
            let is_known = attempt.queries.iter().any(|(other, _)| other == host);
            attempt.queries.push(query);
            return if is_known { Step::OtherType } else { Step::OtherName };
        }
        self.0.truncate(MAX_ATTEMPTS);
        self.0.push_front(Attempt { pid, stem: stem.clone(), began: now, queries: vec![query] });
        Step::First
    }
}

#[cfg(test)]
mod tests {
    use RecordType::{A, AAAA, TXT};

    use super::*;

    #[test]
    fn another_process_a_repeat_or_a_later_query_is_a_new_attempt() {
        let (mut attempts, start) = (Attempts::default(), Instant::now());
        let stem = HostName::parse("paste").unwrap();
        for (pid, host, kind, second, step) in [
            (1, "paste.corp.example", A, 0, Step::First),
            (1, "paste.corp.example", AAAA, 0, Step::OtherType),
            (1, "paste", A, 0, Step::OtherName),
            (1, "paste", TXT, 0, Step::First),
            (2, "paste", AAAA, 0, Step::First),
            (1, "paste.corp.example", A, 1, Step::First),
            (1, "paste.corp.example", AAAA, 4, Step::First),
        ] {
            let (host, now) = (HostName::parse(host).unwrap(), start + Duration::from_secs(second));
            assert_eq!(attempts.add(Some(pid), &stem, &host, kind, now), step, "{pid} {host} {kind}");
        }
    }
}
