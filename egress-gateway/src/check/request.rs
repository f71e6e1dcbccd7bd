//! One request or message under the policy of this moment, from the first look at it to its record.

use std::sync::Arc;

use bytes::Bytes;
use egress_content::scan::Part;
use egress_policy::{Action, Decision, Permit, Protocol, Reason, Refusal, Scope};
use egress_session::{Flow, NotAdmitted, Rules, Session};
use egress_system::clock::now;

use super::guard;
use super::link::ClientConnection;
use super::stop::Stop;
use crate::codec::body::{Unread, sha256};
use crate::downstream::answer::Denial;
use crate::inspect::{self, Inspector, Key, Objection, QUICK_BYTES};
use crate::resources::memory::is_busy;
use crate::snapshot::Snapshot;

/// Stands in a record for a path with a value of a data class in it.
pub(crate) const MASKED: &str = "[masked]";

#[derive(Clone)]
pub(crate) struct RequestContext {
    pub(crate) link: Arc<ClientConnection>,
    pub(crate) rules: Arc<Rules>,
    pub(crate) inspector: Arc<Inspector>,
    pub(crate) permit: Permit,
    /// The record in the making.
    pub(crate) attempt: Decision,
    /// A body whose hash `attempt` still lacks. It is hashed while another thread scans it.
    pub(crate) unhashed: Option<Bytes>,
    /// The rule's credential, if it has one.
    pub(crate) key: Option<Arc<Key>>,
    /// Whether a guard has scanned the body in its own way, or knows that it needs no scan.
    pub(crate) body_is_judged: bool,
    /// The keys in its head that a guard knows to be the pinned account's. The scan passes over them.
    pub(crate) own_keys: Vec<Vec<u8>>,
    /// Whether its MCP message has been admitted, so that newer rules judge one that is on its way.
    pub(crate) is_admitted: bool,
    /// The first objection that observe mode set aside.
    observed: Option<Objection>,
}

impl RequestContext {
    pub(crate) fn open(
        link: Arc<ClientConnection>,
        method: Option<String>,
        path: Option<String>,
    ) -> Result<RequestContext, Denial> {
        let attempt = Decision { event: Action::Request, method, path, ..link.attempt.clone() };
        let Snapshot { rules, inspector, .. } = link.gateway.in_force.snapshot();
        let deny = |attempt, objection| Denial::record(&link.gateway.session, &rules, attempt, objection);
        let permit = match rules.agent.without_labels(&link.waived).connect_name(
            &link.host,
            attempt.ip,
            link.upstream.port,
            Protocol::Tcp,
            now(),
        ) {
            Ok(permit) => permit,
            Err(refusal) => return Err(deny(attempt, refusal.into())),
        };
        let attempt = Decision { rule: permit.rule().map(str::to_owned), ..attempt };
        let key = match permit.payload().credential.as_ref().map(|credential| inspector.key(credential)) {
            Some(Err(objection)) => return Err(deny(attempt, objection)),
            key => key.and_then(Result::ok),
        };
        let observed = permit.observed().cloned().map(Objection::from);
        Ok(RequestContext {
            link,
            rules,
            inspector,
            permit,
            attempt,
            unhashed: None,
            key,
            body_is_judged: false,
            own_keys: Vec::new(),
            is_admitted: false,
            observed,
        })
    }

    /// A context for the next message of this request's stream.
    pub(crate) fn next(&self) -> Result<RequestContext, Denial> {
        let Decision { method, path, .. } = &self.attempt;
        let context = RequestContext::open(self.link.clone(), method.clone(), path.clone())?;
        if let (Some(method), Some(path)) = (method, path) {
            context
                .rules
                .enforce(context.permit.request(method, path))
                .map_err(|refusal| context.deny(refusal.into()))?;
        }
        Ok(context)
    }

    /// Whether other rules have come into force since this was opened.
    pub(crate) fn is_stale(&self) -> bool {
        self.rules.is_stale()
    }

    /// Takes up the rules in force. Whatever the old ones passed has to be judged again.
    pub(crate) fn refresh(&mut self) -> Result<(), Denial> {
        if self.is_stale() {
            self.hash_body();
            let fresh = self.next()?;
            let attempt = Decision { rule: fresh.attempt.rule.clone(), ..self.attempt.clone() };
            *self = RequestContext { attempt, is_admitted: self.is_admitted, ..fresh };
        }
        Ok(())
    }

    /// Comes before the request is admitted.
    pub(crate) fn hash_body(&mut self) {
        if let Some(body) = self.unhashed.take() {
            self.attempt.payload_sha256 = Some(sha256(&body));
        }
    }

    /// Whether the ordinary scan reads the body.
    pub(crate) fn scans_body(&self) -> bool {
        self.permit.scope() != Scope::Nothing && !self.body_is_judged
    }

    /// The most of one body or message that is worth keeping.
    pub(crate) fn most_bytes(&self) -> usize {
        if self.rules.observes() { inspect::MAX_PAYLOAD } else { inspect::max_payload(self.permit.scan()) }
    }

    /// Refuses on an objection, unless observe mode sets it aside for the record.
    pub(crate) fn enforce(&mut self, verdict: Result<(), Objection>) -> Result<(), Denial> {
        let observed = match verdict {
            Err(objection) if is_busy(&objection) => Err(objection),
            verdict => self.rules.enforce(verdict),
        };
        let observed = observed.map_err(|objection| self.deny(objection))?;
        self.observed = self.observed.take().or(observed);
        Ok(())
    }

    /// Keeps for the record an objection that observe mode has let pass.
    pub(crate) fn set_aside(&mut self, objection: Objection) {
        self.observed.get_or_insert(objection);
    }

    /// Refuses in either mode.
    pub(crate) fn deny(&self, objection: Objection) -> Denial {
        let mut attempt = self.attempt.clone();
        attempt.payload_sha256 = self.unhashed.as_deref().map(sha256).or(attempt.payload_sha256);
        if let Some(path) = attempt.path.as_mut().filter(|path| self.has_data(path)) {
            *path = MASKED.into();
        }
        guard::word(
            self,
            Denial::record(&self.link.gateway.session, &self.rules, attempt, self.under_rule(objection)),
        )
    }

    pub(crate) fn unread(&self, why: Unread) -> Stop {
        match why {
            Unread::Refused(objection) => self.deny(objection).into(),
            Unread::PeerLeft => Stop::Cut(std::io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Refuses a request that was allowed, as newer rules would send it in another form.
    pub(crate) fn withdraw(&self) -> Denial {
        let mut objection = Objection::new(Reason::Revoked, "its rule changed while it was being sent");
        objection.refusal.quiet = true;
        self.deny(objection).worth_retrying()
    }

    /// Spends a call and records it. Nothing may be sent before this. `None` if the rules are stale.
    ///
    /// A stream's later messages are paid for with [`RequestContext::admit_on`].
    pub(crate) fn admit(&self, is_stream: bool) -> Result<Option<Flow>, Denial> {
        let ((attempt, observed), session) = (self.outcome(), &self.link.gateway.session);
        let open = if is_stream { Session::open } else { Session::open_request };
        match open(session, &self.rules, attempt, &self.permit, observed.as_ref()) {
            Ok(flow) => Ok(Some(flow)),
            Err(NotAdmitted::Stale) => Ok(None),
            Err(NotAdmitted::Refused(reason)) => Err(self.stopped(reason)),
        }
    }

    /// Spends a message's bytes, unless the rules are stale, and says whether it has. The message gets a record
    /// of its own only if observe mode let it pass.
    pub(crate) fn admit_on(&self, stream: &Flow) -> Result<bool, Denial> {
        let paid = if self.observed.is_some() {
            let (attempt, observed) = self.outcome();
            self.link.gateway.session.verdicts.admit(&self.rules, attempt, observed.as_ref()).map(drop)
        } else if self.is_stale() {
            Err(NotAdmitted::Stale)
        } else {
            stream.spend(self.attempt.bytes.unwrap_or(0)).map_err(NotAdmitted::Refused)
        };
        match paid {
            Ok(()) => Ok(true),
            Err(NotAdmitted::Stale) => Ok(false),
            Err(NotAdmitted::Refused(reason)) => Err(self.stopped(reason)),
        }
    }

    /// Whether the path holds a value of a class that the rule may not carry.
    pub(crate) fn has_data(&self, path: &str) -> bool {
        let others = [&self.permit.payload().may_carry[..], &["secrets".into(), "base64".into()]].concat();
        let verdict =
            self.inspector.scan_within(Part::Path(path.as_bytes()), &others, self.permit.scan(), QUICK_BYTES);
        verdict.is_err_and(|objection| objection.refusal.reason == Reason::DataClass)
    }

    fn outcome(&self) -> (Decision, Option<Refusal>) {
        let observed = self.observed.clone().map(|objection| self.under_rule(objection));
        let (detail, refusal) = observed.map(|objection| (objection.detail, objection.refusal)).unzip();
        (Decision { detail: detail.flatten(), ..self.attempt.clone() }, refusal)
    }

    pub(crate) fn stopped(&self, reason: Reason) -> Denial {
        guard::word(self, Denial::by_session(&self.link.gateway.session, self.attempt.clone(), reason))
    }

    fn under_rule(&self, mut objection: Objection) -> Objection {
        objection.refusal.rule = objection.refusal.rule.or_else(|| self.attempt.rule.clone());
        objection
    }
}
