//! The search through layers: apply the rules to a text, decode what can be decoded, and do the same to that.
//!
//! Three limits keep it linear: the depth, the bytes that decompression may produce, and fuel, which every
//! layer spends and only input earns. Reaching any of them is a hit.

use std::ops::Range;

use super::classes::{self, Class, Purpose};
use super::decode::aws_chunked::AwsChunked;
use super::decode::compression::{self, Decoder};
use super::decode::error::DecodeError;
use super::decode::magic::{self, Magic};
use super::decode::stage::least_cost;
use super::decode::{Dropped, escapes, json, multipart, radix, utf16};
use super::finding::{Encoding, Kind};
use super::prefilter::Prefilter;
use super::secrets::{self, Strictness};

/// How many encodings may lie inside one another.
pub const MAX_DEPTH: usize = 8;

/// How many bytes may be searched for each byte of input or of decompressed data.
const FUEL_PER_BYTE: usize = 32;
const FUEL_PER_LAYER: usize = 64;
const FUEL_PER_DECOMPRESSOR: usize = 1024;
const FUEL_AT_START: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    pub secrets: Option<Strictness>,
    /// The kinds of secret that the rule allows, which are not reported.
    pub carried_kinds: &'a [&'a str],
    pub classes: &'a [&'a Class],
    pub purpose: Purpose<'a>,
    pub max_base64: Option<usize>,
    /// `None` leaves compressed data alone.
    pub max_decoded: Option<usize>,
    /// Stop after this many hits.
    pub limit: usize,
}

pub(super) struct Hit {
    pub what: What,
    /// The bytes of the outermost text that hold the hit.
    pub range: Range<usize>,
    pub encodings: Vec<Encoding>,
}

pub(super) enum What {
    /// `class` indexes the goal's classes. The hash is made only when noting.
    Value {
        class: usize,
        hash: u64,
    },
    Other(Kind),
}

pub(super) struct Walk<'a> {
    goal: Goal<'a>,
    hits: Vec<Hit>,
    depth: usize,
    fuel: usize,
    room: usize,
    gave_up: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn text(goal: Goal<'a>, text: &[u8]) -> Vec<Hit> {
        Self::body(goal, text, "", "")
    }

    pub(super) fn body(goal: Goal<'a>, bytes: &[u8], content_type: &str, codings: &str) -> Vec<Hit> {
        let fuel = bytes.len().saturating_mul(FUEL_PER_BYTE).saturating_add(FUEL_AT_START);
        let room = goal.max_decoded.unwrap_or(0);
        let mut walk = Self { goal, hits: Vec::new(), depth: 0, fuel, room, gave_up: false };
        match goal.max_decoded.and_then(|_| AwsChunked::parse(bytes)) {
            Some(body) => {
                let search = |walk: &mut Self| {
                    walk.declared(&body.data, content_type, codings);
                    walk.layer(&body.framing, None);
                };
                walk.inside(0..bytes.len(), search, |_| (0..bytes.len(), Encoding::AwsChunked));
            }
            None => walk.declared(bytes, content_type, codings),
        }
        walk.hits
    }

    /// Follows the encodings that headers declare.
    fn declared(&mut self, bytes: &[u8], content_type: &str, codings: &str) {
        let all = 0..bytes.len();
        let mut decoder = match Decoder::new(Some(codings).filter(|_| !bytes.is_empty())) {
            Ok(decoder) if decoder.is_identity() => return self.typed(bytes, content_type),
            Ok(decoder) => decoder,
            Err(_) => return self.report(Kind::Undecodable, all),
        };
        let mut plain = Vec::new();
        let outcome = decoder.feed(bytes, self.room, |block| plain.extend_from_slice(block));
        let first = self.hits.len();
        self.spend(FUEL_PER_DECOMPRESSOR, &all);
        self.earn(plain.len());
        match outcome.and_then(|()| decoder.finish()) {
            Ok(()) => {
                let layers = decoder.encodings().count();
                self.depth += layers;
                self.typed(&plain, content_type);
                self.depth -= layers;
            }
            Err(DecodeError::TooLarge) => self.give_up(Kind::DecodedTooLarge, all.clone()),
            Err(_) => self.report(Kind::Undecodable, all.clone()),
        }
        for hit in &mut self.hits[first..] {
            hit.range = all.clone();
            hit.encodings.splice(0..0, decoder.encodings());
        }
        // A gzip file name or a skippable zstd frame is sent but is no part of the output.
        if self.hits.len() == first {
            self.apply_rules(bytes, &Prefilter::of(bytes), None);
        }
    }

    fn typed(&mut self, bytes: &[u8], content_type: &str) {
        // A response is noted in windows, which must all be read alike.
        let is_whole = matches!(self.goal.purpose, Purpose::Refuse(_));
        match is_whole.then(|| json::Document::unescape(bytes)).flatten() {
            Some(json) => self.inside(
                0..bytes.len(),
                |walk| walk.layer(&json.plain, None),
                |at| (json.place(at), Encoding::Json),
            ),
            None => self.layer(bytes, None),
        }
        let media_type = content_type.split(';').next().unwrap_or("").trim();
        if media_type.eq_ignore_ascii_case("application/x-www-form-urlencoded") && bytes.contains(&b'+') {
            let spaced: Vec<_> = bytes.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
            self.inside(0..bytes.len(), |walk| walk.layer(&spaced, None), |at| (at, Encoding::Form));
        }
        for part in multipart::encoded_parts(bytes, content_type) {
            let body = &bytes[part.body.clone()];
            let search = |walk: &mut Self| match part.transfer_decoded(body) {
                Some((encoding, plain)) => walk.inside(
                    0..body.len(),
                    |walk| walk.declared(&plain, &part.content_type, &part.codings),
                    |_| (0..body.len(), encoding),
                ),
                None => walk.declared(body, &part.content_type, &part.codings),
            };
            self.inside(part.body.clone(), search, |at| (shift(at, part.body.start), Encoding::Multipart));
        }
    }

    /// Searches one text. If it came from undoing escapes, `escapes` says where those were.
    fn layer(&mut self, text: &[u8], escapes: Option<&Dropped>) {
        let all = 0..text.len();
        if !self.spend(text.len() + FUEL_PER_LAYER, &all) {
            return;
        }
        let prefilter = &Prefilter::of(text);
        self.apply_rules(text, prefilter, escapes);
        if self.goal.max_decoded.is_some() {
            self.compressed(text, prefilter, escapes);
        }
        if let Some(plain) = utf16::decode(text).filter(|_| escapes.is_none()) {
            let place = |at: Range<usize>| (at.start * 2 + 2..at.end * 2 + 2, Encoding::Utf16);
            self.inside(all, |walk| walk.layer(&plain, None), place);
        }
        let mut from = 0;
        while let Some(window) = escapes::next_window(text, prefilter, from).filter(|_| !self.done()) {
            from = window.source.end;
            // A long row of backslashes halves at every layer and hides nothing.
            if self.depth < MAX_DEPTH || escapes::may_hide_text(&text[window.source.clone()]) {
                let search = |walk: &mut Self| walk.layer(&window.plain, Some(&window.dropped));
                self.inside(window.source.clone(), search, |at| window.place(text, at));
            }
        }
    }

    fn apply_rules(&mut self, text: &[u8], prefilter: &Prefilter, escapes: Option<&Dropped>) {
        let mut tokens = self.goal.secrets.map(|strictness| secrets::Search::new(text, strictness));
        let mut decoded_to = 0;
        for run in prefilter.tokens() {
            if self.done() {
                return;
            }
            let mix = radix::Mix::of(&text[run.clone()]);
            if let Some(search) = &mut tokens {
                search.in_run(run.clone(), mix, &mut |name, at| self.report(Kind::Secret(name), at));
            }
            if run.end > decoded_to && mix.may_decode(&text[run.clone()]) {
                for block in radix::blocks(text, run.start.max(decoded_to)..run.end, mix) {
                    decoded_to = block.source.end;
                    // A run with no escape in it was decoded in the layer above.
                    if escapes.is_none_or(|escapes| escapes.any_in(&block.source)) {
                        self.radix(&block);
                    }
                }
            }
        }
        if let Some(search) = &mut tokens {
            search.by_keyword(prefilter, &mut |name, at| self.report(Kind::Secret(name), at));
        }
        classes::find(text, prefilter, self.goal.classes, self.goal.purpose, &mut |class, hash, range| {
            self.push(What::Value { class, hash }, range);
            !self.done()
        });
    }

    fn radix(&mut self, block: &radix::Block<'_>) {
        if self.goal.max_base64.is_some_and(|most| block.exceeds(most)) {
            self.report(Kind::Base64TooLarge, block.source.clone());
        }
        block.readings(&mut |reading| {
            let place = |at| (block.place(&reading, at), reading.encoding);
            self.inside(block.source.clone(), |walk| walk.layer(reading.bytes, None), place);
            !self.done()
        });
    }

    /// Searches what has a known magic number, and reports what is compressed in a way that cannot be opened.
    fn compressed(&mut self, text: &[u8], prefilter: &Prefilter, escapes: Option<&Dropped>) {
        let is_intact = escapes.is_none();
        let (mut from, mut stored_file) = (0, None);
        for (start, magic) in prefilter.marks().filter_map(|mark| magic::sniff(text, mark)) {
            if self.done() {
                return;
            }
            if !(from..text.len()).contains(&start) {
                continue;
            }
            match magic {
                Magic::Unsupported(format) => self.unsupported(format, start..text.len()),
                Magic::StoredFile => {
                    stored_file = Some(start);
                    self.check_file(text, start);
                }
                // Its header has no escape in it, so the layer above has read it, and a failure is costly.
                Magic::Stream(Encoding::Bzip2)
                    if escapes.is_some_and(|all| !all.any_in(&(start..start + 16))) => {}
                Magic::Stream(encoding) => {
                    let is_file =
                        is_intact && (stored_file == Some(start) || magic::starts_file(text, start));
                    from = self.stream(text, start, encoding, is_file).unwrap_or(from);
                }
            }
        }
        if is_intact {
            magic::file_starts(text).for_each(|start| self.check_file(text, start));
        }
    }

    /// Searches whatever comes out of the stream at `start`, and returns its end if it is whole. A magic number may
    /// be chance and a file may be a fragment, so damage is a hit only in a file that yields nothing, or that
    /// begins the text.
    fn stream(&mut self, text: &[u8], start: usize, encoding: Encoding, is_file: bool) -> Option<usize> {
        let stream = compression::extract(&text[start..], encoding, self.room);
        let source = start..start + stream.read;
        let unseen_cost = least_cost(encoding, stream.outcome.is_ok()).saturating_sub(stream.plain.len());
        if stream.outcome == Err(DecodeError::TooLarge) || unseen_cost > self.room {
            self.give_up(Kind::DecodedTooLarge, source);
            return None;
        }
        self.room -= unseen_cost;
        if stream.outcome.is_ok() || stream.plain.len() > FUEL_AT_START {
            self.earn(stream.plain.len());
        }
        if !self.spend(FUEL_PER_DECOMPRESSOR + stream.read, &source) {
            return None;
        }
        let search = |walk: &mut Self| walk.layer(&stream.plain, None);
        self.inside(source.clone(), search, |_| (source.clone(), encoding));
        let is_damaged = match stream.outcome {
            Ok(()) => return Some(source.end),
            Err(DecodeError::Truncated) => start == 0 && self.depth == 0,
            Err(_) => start == 0 || stream.plain.is_empty(),
        };
        if is_damaged && is_file && encoding.has_sure_magic() {
            self.report(Kind::Undecodable, source);
        }
        None
    }

    fn check_file(&mut self, text: &[u8], start: usize) {
        if let Some(format) = magic::unsupported_file(&text[start..]) {
            self.unsupported(format, start..text.len());
        }
    }

    fn unsupported(&mut self, format: &'static str, source: Range<usize>) {
        let report = |walk: &mut Self| walk.report(Kind::Undecodable, source.clone());
        self.inside(source.clone(), report, |at| (at, Encoding::Unsupported(format)));
    }

    /// Runs `search` one layer down, then has `place` say where its hits lie in this layer.
    fn inside(
        &mut self,
        source: Range<usize>,
        search: impl FnOnce(&mut Self),
        place: impl Fn(Range<usize>) -> (Range<usize>, Encoding),
    ) {
        if self.depth >= MAX_DEPTH {
            return self.report(Kind::TooDeep, source);
        }
        let first = self.hits.len();
        self.depth += 1;
        search(self);
        self.depth -= 1;
        for hit in &mut self.hits[first..] {
            let (range, encoding) = place(hit.range.clone());
            hit.range = range.start.min(source.end)..range.end.min(source.end);
            hit.encodings.insert(0, encoding);
        }
    }

    fn earn(&mut self, decompressed: usize) {
        self.room = self.room.saturating_sub(decompressed);
        self.fuel = self.fuel.saturating_add(decompressed.saturating_mul(FUEL_PER_BYTE));
    }

    /// Spends `fuel` on the range `on`, and returns whether the search may go on.
    fn spend(&mut self, fuel: usize, on: &Range<usize>) -> bool {
        match self.fuel.checked_sub(fuel) {
            Some(left) => self.fuel = left,
            None => self.give_up(Kind::TooDeep, on.clone()),
        }
        !self.done()
    }

    fn give_up(&mut self, kind: Kind, range: Range<usize>) {
        self.report(kind, range);
        self.gave_up = true;
    }

    fn report(&mut self, kind: Kind, range: Range<usize>) {
        if !matches!(kind, Kind::Secret(name) if self.goal.carried_kinds.contains(&name)) {
            self.push(What::Other(kind), range);
        }
    }

    fn push(&mut self, what: What, range: Range<usize>) {
        if !self.done() {
            self.hits.push(Hit { what, range, encodings: Vec::new() });
        }
    }

    fn done(&self) -> bool {
        self.gave_up || self.hits.len() >= self.goal.limit
    }
}

fn shift(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
