//! Finds the values of data classes in one layer of text, and asks what was shown which of them count.

mod email;
mod numbers;

use std::ops::Range;
use std::sync::Arc;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::prefilter::Prefilter;
use super::shown::Shown;

/// A sort of data that may go only where a rule says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataClass {
    pub name: String,
    pub pattern: Pattern,
    /// Only values that the agent was shown count, not every match.
    pub only_shown: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Email,
    Phone,
    Card,
    Iban,
    Regex(String),
}

#[derive(Debug, thiserror::Error)]
#[error("the regex of data class {name:?} cannot be used: {cause}")]
pub struct ClassError {
    name: String,
    cause: String,
}

#[derive(Clone)]
pub(super) struct Class(Arc<(DataClass, Option<Regex>)>);

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Refuse(Option<&'a Shown>),
    Note(&'a Shown),
}

impl Class {
    pub(super) fn new(class: DataClass) -> Result<Self, ClassError> {
        let Pattern::Regex(pattern) = &class.pattern else { return Ok(Self(Arc::new((class, None)))) };
        // ASCII `\d`, `\w` and `\b` are smaller and faster, so Unicode is for patterns that need it.
        let build = |unicode| {
            Regex::builder()
                .configure(Regex::config().utf8_empty(false).nfa_size_limit(Some(2 << 20)))
                .syntax(syntax::Config::new().unicode(unicode).utf8(false))
                .build(pattern)
                .map_err(|error| match error.size_limit() {
                    Some(_) => {
                        "it compiles to more than 2MiB; lower its repeat counts, or split it".to_owned()
                    }
                    None => error.to_string(),
                })
        };
        match build(false).or_else(|_| build(true)) {
            Ok(regex) => Ok(Self(Arc::new((class, Some(regex))))),
            Err(cause) => Err(ClassError { name: class.name, cause }),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.0.0.name
    }

    pub(super) fn only_shown(&self) -> bool {
        self.0.0.only_shown
    }

    fn pattern(&self) -> &Pattern {
        &self.0.0.pattern
    }
}

/// A match, and the form in which it is compared.
struct Value<'a> {
    range: Range<usize>,
    normal: &'a [u8],
    /// False for digits that are a phone number only if they equal one that was shown.
    evident: bool,
}

/// Reports each value's class index, hash and place, until `report` returns false.
pub(super) fn find(
    text: &[u8],
    prefilter: &Prefilter,
    classes: &[&Class],
    purpose: Purpose<'_>,
    report: &mut dyn FnMut(usize, u64, Range<usize>) -> bool,
) {
    let mut judge = |index: usize, value: Value<'_>| {
        let class = classes[index];
        let (counts, hash) = match purpose {
            Purpose::Note(shown) => (value.evident, shown.hash(class.name(), value.normal)),
            Purpose::Refuse(Some(shown)) if class.only_shown() => {
                (shown.covers(class.name(), value.normal), 0)
            }
            Purpose::Refuse(_) => (value.evident && !is_noise(text, &value.range), 0),
        };
        !counts || report(index, hash, value.range)
    };
    let mut numeric = Vec::new();
    for (index, class) in classes.iter().enumerate() {
        let mut lower_case = |range: Range<usize>| {
            judge(index, Value { normal: &text[range.clone()].to_ascii_lowercase(), range, evident: true })
        };
        let goes_on = match (&class.0.1, class.pattern()) {
            (Some(regex), _) => {
                regex.find_iter(text).filter(|found| !found.is_empty()).all(|found| lower_case(found.range()))
            }
            (None, Pattern::Email) => {
                prefilter.marks().filter_map(|mark| email::around(text, mark)).all(lower_case)
            }
            (None, _) => {
                numeric.push(index);
                true
            }
        };
        if !goes_on {
            return;
        }
    }
    if numeric.is_empty() {
        return;
    }
    let mut goes_on = true;
    for run in prefilter.numbers() {
        for &index in &numeric {
            let found = &mut |value: Value<'_>| goes_on &= judge(index, value);
            match classes[index].pattern() {
                Pattern::Card => numbers::cards(text, run.clone(), found),
                Pattern::Phone => numbers::phones(text, run.clone(), found),
                _ => numbers::iban(text, run.clone(), found),
            }
        }
        if !goes_on {
            return;
        }
    }
}

/// Whether a short match lies among control bytes, as it will now and then in a photograph.
fn is_noise(text: &[u8], range: &Range<usize>) -> bool {
    let around = &text[range.start.saturating_sub(32)..text.len().min(range.end + 32)];
    range.len() < 10
        && around.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count() >= 2
}
