//! Reads an agent's bytes as one JSON value, and refuses JSON that parsers would read differently.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::names::same_but_for_case;

/// How much [`read_json`] accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonLimits {
    pub max_bytes: usize,
    /// Arrays and objects inside each other. More than 127 is never read.
    pub max_depth: usize,
    /// Values of any kind. Each takes some 100 bytes of memory, however short its text.
    pub max_values: usize,
}

impl Default for JsonLimits {
    fn default() -> Self {
        Self { max_bytes: 16 << 20, max_depth: 64, max_values: 500_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("the JSON is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the JSON is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("the JSON has more than the limit of {0} values")]
    TooManyValues(usize),
    /// Holds the first 64 characters of the key.
    #[error("duplicate key {0:?}: readers disagree on which value counts")]
    DuplicateKey(String),
    #[error("malformed JSON: {0}")]
    Malformed(String),
}

/// Reads exactly one JSON value, after an optional byte order mark.
///
/// Keys keep their order and 64-bit integers their value. Any other number becomes a double, and half of a
/// surrogate pair becomes U+FFFD. [`ExactJson`](super::ExactJson) keeps the text of both.
pub fn read_json(bytes: &[u8], limits: JsonLimits) -> Result<Value, JsonError> {
    if bytes.len() > limits.max_bytes {
        return Err(JsonError::TooLarge(limits.max_bytes));
    }
    parse(bytes, limits).or_else(|error| match error {
        JsonError::Malformed(_) => representable(bytes).map_or(Err(error), |bytes| parse(&bytes, limits)),
        _ => Err(error),
    })
}

/// A key of `object` that is one of `names` in other capitals, such as `Method` for `method`.
///
/// Go's JSON reader takes it for that name, so it would act on a value that was never checked.
pub fn lookalike_key<'a>(object: &'a Map<String, Value>, names: &[&str]) -> Option<&'a str> {
    let mut keys = object.keys().map(String::as_str);
    keys.find(|key| !names.contains(key) && names.iter().any(|name| same_but_for_case(key, name)))
}

/// Where each string, with its quotes, and each number stands in a JSON text.
pub(super) fn scalar_spans(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        end = start + 1;
        if text[start] != b'"' {
            end += text[end..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
            return Some(start..end);
        }
        loop {
            end += memchr::memchr2(b'"', b'\\', text.get(end..)?)? + 1;
            if text[end - 1] == b'"' {
                return Some(start..end);
            }
            end += 1;
        }
    })
}

/// A copy with stand-ins for what JSON allows and Rust's strings and doubles do not, if there is any such thing.
fn representable(text: &[u8]) -> Option<Vec<u8>> {
    const HUGE: &[u8] = b"1e308";
    let mut copy = text.to_vec();
    for span in scalar_spans(text) {
        let scalar = &mut copy[span];
        if scalar.starts_with(b"\"") {
            replace_lone_surrogates(scalar);
        } else if str::from_utf8(scalar).is_ok_and(|number| number.parse().is_ok_and(f64::is_infinite))
            && serde_json::from_slice::<de::IgnoredAny>(scalar).is_ok()
        {
            let sign = usize::from(scalar.starts_with(b"-"));
            scalar[sign..].fill(b' ');
            scalar[sign..].iter_mut().zip(HUGE).for_each(|(byte, huge)| *byte = *huge);
        }
    }
    (copy != text).then_some(copy)
}

/// Lone surrogates are replaced, not refused: JavaScript makes one whenever it cuts a string inside an emoji.
fn replace_lone_surrogates(string: &mut [u8]) {
    let code_unit = |text: &[u8], at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(skipped) = string.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        match (code_unit(string, at), code_unit(string, at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += 6,
            (Some(0xd800..=0xdfff), _) => string[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
}

fn parse(bytes: &[u8], limits: JsonLimits) -> Result<Value, JsonError> {
    let (refusal, values) = (Cell::new(None), Cell::new(0));
    let limits = JsonLimits { max_depth: limits.max_depth.min(127), ..limits };
    let strict = Strict { depth: 0, limits, values: &values, refusal: &refusal };
    let mut reader =
        serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
    strict
        .deserialize(&mut reader)
        .and_then(|value| reader.end().map(|()| value))
        .map_err(|error| refusal.take().unwrap_or_else(|| JsonError::Malformed(error.to_string())))
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    limits: JsonLimits,
    values: &'a Cell<usize>,
    /// serde's errors carry only text, so the typed cause travels beside them.
    refusal: &'a Cell<Option<JsonError>>,
}

impl Strict<'_> {
    fn refuse<E: de::Error>(self, error: JsonError) -> E {
        self.refusal.set(Some(error));
        E::custom("refused")
    }

    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == self.limits.max_depth {
            return Err(self.refuse(JsonError::TooDeep(self.depth)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == self.limits.max_values {
            return Err(self.refuse(JsonError::TooManyValues(self.limits.max_values)));
        }
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        std::iter::from_fn(|| items.next_element_seed(inner).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let mut object = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            match object.entry(key) {
                Entry::Vacant(slot) => slot.insert(members.next_value_seed(inner)?),
                Entry::Occupied(slot) => {
                    return Err(self.refuse(JsonError::DuplicateKey(slot.key().chars().take(64).collect())));
                }
            };
        }
        Ok(Value::Object(object))
    }
}
