//! What becomes of a look-up before anything is asked upstream.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Instant;

use egress_policy::{Decision, HostName, Reason, Refusal};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::RecordType;

use super::Forward;
use super::attempts::Step;
use super::wire::Answer;
use crate::daemon::{Session, now};

/// Any other type is answered as empty. That removes offers of ECH and HTTP/3, and keeps the type's
/// sixteen bits from being a channel.
const FORWARDED: [RecordType; 9] = [
    RecordType::A,
    RecordType::AAAA,
    RecordType::TXT,
    RecordType::SRV,
    RecordType::MX,
    RecordType::NS,
    RecordType::SOA,
    RecordType::CAA,
    RecordType::PTR,
];

/// Returns leave to ask upstream, or else the answer.
pub(super) fn look_up(
    session: &Session,
    host: HostName,
    kind: RecordType,
    attempt: Decision,
) -> Result<Forward, Answer> {
    if host.as_str() == "localhost" || host.as_str().ends_with(".localhost") {
        return Err(Answer::addresses(kind, [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]));
    }
    let attempt = Decision { host: Some(host.to_string()), ..attempt };
    let agent = session.agent();
    let permit = match agent.lookup(&host, now()) {
        Ok(permit) => permit,
        Err(refusal) => {
            deny_once(session, &host, kind, attempt, soften(session, &host, refusal));
            return Err(Answer::bare(ResponseCode::NXDomain));
        }
    };
    // `/etc/hosts` and the proxy stand in for a name's addresses only. Its other records are in DNS.
    let wants_address = matches!(kind, RecordType::A | RecordType::AAAA);
    if wants_address && let Some(pinned) = session.daemon.host.pinned(&host) {
        let is_claimed = |ip: &IpAddr| session.names_of(*ip).contains(&host);
        return Err(Answer::addresses(kind, pinned.into_iter().filter(is_claimed)));
    }
    if !FORWARDED.contains(&kind) {
        return Err(Answer::bare(ResponseCode::NoError));
    }
    let proxied = session.proxy().is_some_and(|proxy| !proxy.bypasses(Some(&host), None));
    if proxied && wants_address {
        // Every name would resolve this way, so a client would take its first guess for the answer.
        if permit.observed().is_some_and(|refusal| soften(session, &host, refusal.clone()).quiet) {
            return Err(Answer::bare(ResponseCode::NXDomain));
        }
        return Err(session
            .claim_stand_in(&host)
            .map_or(Answer::bare(ResponseCode::ServFail), |ip| Answer::addresses(kind, [ip])));
    }

    let Some(place) = session.lookups.take_place() else {
        session.deny(
            Decision { detail: Some("look-ups under way".into()), ..attempt },
            Reason::SandboxLimit.into(),
        );
        return Err(Answer::bare(ResponseCode::ServFail));
    };
    let (rule, bytes) = (permit.rule().map(str::to_owned), Some(host.as_str().len() as u64));
    let attempt = Decision { check: permit.check(), rule, bytes, ..attempt };
    let observed = permit.observed().map(|refusal| soften(session, &host, refusal.clone()));
    session.allow(attempt.clone(), observed.as_ref()).map_err(|_| Answer::bare(ResponseCode::Refused))?;
    Ok(Forward { host, kind, attempt, proxied, _place: place })
}

/// Records a refused query, so that each attempt to reach a host is reported as one denial.
fn deny_once(session: &Session, host: &HostName, kind: RecordType, attempt: Decision, mut refusal: Refusal) {
    if !refusal.quiet {
        let (stem, _) = session.daemon.host.without_search_domain(host);
        let stem = stem.as_ref().unwrap_or(host);
        match session.lookups.refused.lock().add(attempt.pid, stem, host, kind, Instant::now()) {
            Step::First => {}
            Step::OtherName => refusal.quiet = true,
            Step::OtherType => return,
        }
    }
    session.deny(attempt, refusal);
}

/// Makes quiet what clients look up on their own: search domains, reverse names and the machine's name.
fn soften(session: &Session, host: &HostName, refusal: Refusal) -> Refusal {
    let machine = &session.daemon.host;
    let (stem, ndots) = machine.without_search_domain(host);
    let is_allowed =
        |stem: &HostName| session.agent().lookup(stem, now()).is_ok_and(|permit| permit.observed().is_none());
    if session.lookups.is_guess(host, stem.as_ref(), ndots, is_allowed) {
        return Reason::SearchGuess.into();
    }
    let is_reverse = [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| host.as_str().ends_with(zone));
    Refusal {
        quiet: refusal.quiet || is_reverse || machine.is_named(stem.as_ref().unwrap_or(host)),
        ..refusal
    }
}
