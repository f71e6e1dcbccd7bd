//! What is wrong with a value or a file, in one line that is safe to print.

/// A value that cannot be used: a name, a rule, a size. The text quotes it and gives the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

/// A policy file that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct PolicyError {
    pub file: String,
    pub line: usize,
    /// What is wrong and, where one is known, how to fix it.
    pub cause: String,
}

/// Puts a value in backticks, shortened, with control characters escaped.
pub(crate) fn quote(value: &str) -> String {
    let shown: String = value.chars().take(100).collect();
    let more = if shown.len() < value.len() { "..." } else { "" };
    let escaped =
        |c: char| if matches!(c, '"' | '\'' | '\\') { c.into() } else { c.escape_debug().to_string() };
    format!("`{}{more}`", shown.chars().map(escaped).collect::<String>())
}

/// The error for an unknown word, with the nearest known word as a hint, or else a list of them all.
pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> Invalid {
    let advice = match nearest(word, known) {
        Some(candidate) => format!("did you mean `{candidate}`?"),
        None if known.is_empty() => "none is defined".into(),
        None => format!("expected one of: {}", known.join(", ")),
    };
    Invalid(format!("unknown {what} {}; {advice}", quote(word)))
}

/// The known word that `word` is most likely a typo of.
pub(crate) fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain: String = word.chars().take(100).collect::<String>().to_lowercase();
    let distances = known.iter().map(|candidate| (strsim::osa_distance(&plain, candidate), *candidate));
    let (distance, candidate) = distances.min()?;
    (distance <= candidate.len().div_ceil(3)).then_some(candidate)
}

/// Picks the value that `word` names, in any case.
pub(crate) fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        unknown(what, word, &names)
    })
}
