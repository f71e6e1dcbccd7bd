//! What a server sends is searched for two things: the rule's credential, which is masked, and the values
//! of `shown_by` classes, which are noted before the agent can read them.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use egress_content::scan::{Decoder, Redactor};
use egress_policy::HostName;
use http::{HeaderMap, HeaderValue};

use super::reply::Filter;
use crate::check::request::RequestContext;
use crate::codec::envelope::{Message, Splitter};
use crate::codec::protobuf;
use crate::inspect::{Inspector, Key, Notes, Source};
use crate::resources::memory::{Charge, out_of_memory};
use crate::resources::quotas::{Buffer, Quotas};

/// The most that one piece of a body, or one message, may be once decompressed.
pub(crate) const MAX_WATCHED: usize = 64 << 20;
/// The most memory that a piece waits for on the guess that it is compressed as tightly as gzip can.
const MAX_GUESS: usize = 32 << 20;
const GZIP_RATIO: usize = 1032;
/// The most memory that noting takes for one compressed file.
const MAX_FILE_WINDOW: usize = 9 << 20;
/// A message up to this size is watched in its connection's task.
const SHORT_MESSAGE: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Watch {
    key: Option<Arc<Key>>,
    /// Only if some class is shown by the host.
    shown: Option<(Arc<Inspector>, HostName)>,
}

/// Watches a body as it streams.
pub(crate) struct Watched {
    watch: Watch,
    quotas: Arc<Quotas>,
    redactor: Option<Redactor>,
    notes: Option<Notes>,
    history: History,
    /// For the compressed files that the notes have open.
    files: Charge,
}

/// Undoes a body's `Content-Encoding`.
pub(crate) struct Decode {
    decoder: Decoder,
    plain: Buffer,
    history: History,
}

/// The memory in which decompressors keep their latest output. It is charged when the first byte comes.
struct History {
    bytes: usize,
    charge: Charge,
}

/// Watches gRPC messages, and passes each on decompressed.
pub(crate) struct Messages {
    watch: Watch,
    quotas: Arc<Quotas>,
    splitter: Splitter,
    passed: Buffer,
}

impl Watch {
    /// `None` if there is nothing to look for.
    pub(crate) fn of(context: &RequestContext) -> Option<Watch> {
        let RequestContext { inspector, link, key, .. } = context;
        let shown =
            inspector.watches(Source::Host(&link.host)).then(|| (inspector.clone(), link.host.clone()));
        (key.is_some() || shown.is_some()).then(|| Watch { key: key.clone(), shown })
    }

    pub(crate) fn is_echo(&self, bytes: &[u8]) -> bool {
        *self.redact(bytes) != *bytes
    }

    /// Watches a WebSocket message.
    pub(crate) async fn message(&self, quotas: &Arc<Quotas>, content: Bytes) -> io::Result<Bytes> {
        if content.len() <= SHORT_MESSAGE {
            self.note_short(quotas, || content.clone()).await?;
            return self.masked(quotas, content);
        }
        let (watch, owned_quotas) = (self.clone(), quotas.clone());
        quotas
            .spawn_scan(move || watch.note(&content).and_then(|()| watch.masked(&owned_quotas, content)))
            .await?
    }

    pub(crate) async fn headers(&self, quotas: &Quotas, headers: &mut HeaderMap) -> io::Result<()> {
        self.mask_fields(headers)?;
        self.note_short(quotas, || values(headers).into()).await
    }

    /// With a credential to mask, the body must come with no coding.
    pub(crate) fn body(self, quotas: &Arc<Quotas>, codings: Option<&str>) -> io::Result<Watched> {
        let redactor = self.key.as_ref().map(|key| key.echoes.redactor());
        Ok(Watched {
            notes: self.notes(codings)?,
            quotas: quotas.clone(),
            redactor,
            history: History::of(quotas, codings),
            files: quotas.payloads.charge(),
            watch: self,
        })
    }

    fn trailers(&self, trailers: &mut HeaderMap) -> io::Result<()> {
        self.mask_fields(trailers)?;
        self.note(&values(trailers))
    }

    fn mask_fields(&self, fields: &mut HeaderMap) -> io::Result<()> {
        for value in fields.values_mut() {
            if let Cow::Owned(masked) = self.redact(value.as_bytes()) {
                *value = masked.try_into().map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    fn masked(&self, quotas: &Quotas, content: Bytes) -> io::Result<Bytes> {
        match self.redact(&content) {
            Cow::Owned(masked) => Ok(quotas.adopt(masked.into())?),
            Cow::Borrowed(_) => Ok(content),
        }
    }

    fn redact<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.key.as_ref().map_or(bytes.into(), |key| key.echoes.redact(bytes))
    }

    fn notes(&self, codings: Option<&str>) -> io::Result<Option<Notes>> {
        self.shown.as_ref().map_or(Ok(None), |(inspector, host)| inspector.notes(Source::Host(host), codings))
    }

    fn note(&self, bytes: &[u8]) -> io::Result<()> {
        self.shown.as_ref().map_or(Ok(()), |(inspector, host)| inspector.note(Source::Host(host), bytes))
    }

    /// Notes a short text in the connection's task, unless the store would make that wait.
    async fn note_short(&self, quotas: &Quotas, text: impl FnOnce() -> Bytes) -> io::Result<()> {
        let Some(mut notes) = self.notes(None)? else { return Ok(()) };
        let (text, would_wait) = (text(), notes.would_wait());
        let mut note = move || notes.feed(&text).and_then(|()| notes.finish());
        if would_wait { quotas.spawn_filter(note).await? } else { note() }
    }
}

fn values(fields: &HeaderMap) -> Vec<u8> {
    fields.values().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b'\n')
}

impl Drop for Watched {
    /// A response that is cut short finishes its notes here, in its connection's task.
    fn drop(&mut self) {
        if let Some(notes) = self.notes.take_if(|notes| notes.would_wait()) {
            let quotas = self.quotas.clone();
            let files = std::mem::replace(&mut self.files, quotas.payloads.charge());
            let history = std::mem::replace(&mut self.history.charge, quotas.payloads.charge());
            tokio::spawn(async move { quotas.spawn_filter(move || drop((notes, files, history))).await });
        }
    }
}

impl Filter for Watched {
    fn feed(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        self.history.charge()?;
        if let Some(notes) = &mut self.notes {
            notes.feed(&chunk)?;
            if !self.files.try_grow_to(notes.memory(), 0) {
                return Err(out_of_memory().into());
            }
        }
        Ok(match self.redactor.as_mut().map(|redactor| redactor.feed(&chunk)) {
            Some(Cow::Owned(masked)) => masked.into(),
            Some(Cow::Borrowed(clear)) => chunk.slice_ref(clear),
            None => chunk,
        })
    }

    fn finish(&mut self, trailers: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        self.notes.iter_mut().try_for_each(Notes::finish)?;
        trailers.into_iter().try_for_each(|trailers| self.watch.trailers(trailers))?;
        Ok(self.redactor.as_mut().map(Redactor::finish).unwrap_or_default().into())
    }

    fn is_slow(&self) -> bool {
        self.notes.is_some()
    }

    fn memory_needed(&self, incoming: usize) -> usize {
        let for_files = self.notes.as_ref().map_or(0, |_| (incoming * GZIP_RATIO).min(MAX_FILE_WINDOW));
        self.history.uncharged() + for_files.saturating_sub(self.files.bytes())
    }
}

impl History {
    fn of(quotas: &Quotas, codings: Option<&str>) -> History {
        let window = |coding: &str| match coding {
            "br" => 16 << 20,
            "zstd" => 8 << 20,
            _ => 64 << 10,
        };
        let bytes = codings.map_or(0, |codings| codings.split(',').map(window).sum());
        History { bytes, charge: quotas.payloads.charge() }
    }

    fn uncharged(&self) -> usize {
        self.bytes - self.charge.bytes()
    }

    fn charge(&mut self) -> io::Result<()> {
        if self.charge.try_grow_to(self.bytes, 0) { Ok(()) } else { Err(out_of_memory().into()) }
    }
}

impl Decode {
    pub(crate) fn new(codings: &str, quotas: &Arc<Quotas>) -> io::Result<Decode> {
        let decoder = Decoder::new(Some(codings)).map_err(io::Error::other)?;
        Ok(Decode { decoder, plain: quotas.buffer(), history: History::of(quotas, Some(codings)) })
    }
}

impl Filter for Decode {
    fn feed(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        self.history.charge()?;
        let mut kept = Ok(());
        let keep = |block: &[u8]| kept = kept.clone().and_then(|()| self.plain.push(block));
        self.decoder.feed(&chunk, MAX_WATCHED, keep).map_err(io::Error::other)?;
        kept?;
        Ok(self.plain.take())
    }

    fn finish(&mut self, _: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        self.decoder.finish().map(|()| Bytes::new()).map_err(io::Error::other)
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn memory_needed(&self, incoming: usize) -> usize {
        self.history.uncharged() + (incoming * GZIP_RATIO).min(MAX_GUESS)
    }
}

impl Messages {
    pub(crate) fn new(watch: Watch, quotas: &Arc<Quotas>, coding: Option<String>) -> Messages {
        Messages {
            watch,
            quotas: quotas.clone(),
            splitter: Splitter::new(quotas, coding),
            passed: quotas.buffer(),
        }
    }
}

impl Filter for Messages {
    fn feed(&mut self, mut chunk: Bytes) -> io::Result<Bytes> {
        while let Some(message) = self.splitter.next(&mut chunk, MAX_WATCHED)? {
            let plain = message.plain(&self.quotas, MAX_WATCHED)?;
            protobuf::apart(&plain).map_or(Ok(()), |fields| self.watch.note(&fields))?;
            self.watch.note(&plain)?;
            self.passed.push(&Message::prefix(plain.len()))?;
            self.passed.push(&self.watch.redact(&plain))?;
        }
        Ok(self.passed.take())
    }

    fn finish(&mut self, trailers: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        if self.splitter.has_begun() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        trailers.into_iter().try_for_each(|trailers| self.watch.trailers(trailers)).map(|()| Bytes::new())
    }

    fn is_slow(&self) -> bool {
        true
    }

    /// The rest of the message that has begun, and the copy of it that is passed on.
    fn memory_needed(&self, incoming: usize) -> usize {
        2 * incoming + self.splitter.unfinished().map_or(0, |(total, missing)| total + missing)
    }
}
