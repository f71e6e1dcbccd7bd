//! A Rego file in either syntax goes in; an engine that holds it, or its first fault, comes out.

use std::path::Path;

use egress_policy::PolicyError;
use regorus::Engine;
use regorus::unstable::{BUILTINS, Lexer, Source, Token, TokenKind};

/// Words that a parenthesis may follow, and that are in no table of functions.
const NOT_IN_TABLES: &[&str] = &["if", "in", "not", "else", "as", "with", "set", "print"];

pub(super) fn load(path: &Path, text: Result<&str, &str>) -> Result<Engine, PolicyError> {
    let name = path.display().to_string();
    let at = |line, cause: String| PolicyError { file: name.clone(), line, cause };
    let text = text.map_err(|error| at(1, format!("cannot read this Rego file: {error}")))?;
    let parse = |old| {
        let mut engine = Engine::new();
        engine.set_rego_v0(old);
        engine
            .add_policy(name.clone(), text.into())
            .map(|package| (engine, package))
            .map_err(|error| fault(&error, path))
    };
    let tokens = tokens(&name, text).map_err(|error| fault(&error, path))?;
    let has = |word| tokens.iter().any(|Token(kind, span)| *kind == TokenKind::Ident && span.text() == word);
    let (engine, package) = match parse(false) {
        // The old syntax has `if` only by import. Otherwise the one that reads further is the file's.
        Err(new) if !has("if") || has("future") => {
            parse(true).map_err(|old| if old.line > new.line { old } else { new })
        }
        parsed => parsed,
    }?;

    let declares = |rule: &str| engine.has_declared_rule_rooted_at(&name, rule).unwrap_or(false);
    if package != "data.egress" || !declares("allow") {
        return Err(at(1, "this must be `package egress` and have a rule named `allow`".into()));
    }
    let is_known = |function: &str| {
        NOT_IN_TABLES.contains(&function)
            || BUILTINS.contains_key(function) && !function.starts_with("rand.")
            || declares(function.trim_start_matches("data.egress."))
    };
    match calls(&tokens).into_iter().find(|(function, _)| !is_known(function)) {
        Some((function, line)) => {
            Err(at(line, format!("there is no function `{function}` here; docs/tools.md lists them")))
        }
        None => Ok(engine),
    }
}

/// The engine's error, which quotes the source over several lines, as one line.
pub(super) fn fault(error: &anyhow::Error, path: &Path) -> PolicyError {
    let text = format!("{error:#}");
    let cause = text.rsplit_once("error: ").map_or(&*text, |(_, cause)| cause);
    let cause = cause.trim().lines().next().unwrap_or_default().to_owned();
    PolicyError { file: path.display().to_string(), line: line_of(error, path).unwrap_or(1), cause }
}

pub(super) fn line_of(error: &anyhow::Error, path: &Path) -> Option<usize> {
    let text = format!("{error:#}");
    text.split_once(&format!("--> {}:", path.display()))?.1.split(':').next()?.parse().ok()
}

fn tokens(name: &str, text: &str) -> anyhow::Result<Vec<Token>> {
    let source = Source::from_contents(name.into(), text.into())?;
    let mut lexer = Lexer::new(&source);
    std::iter::repeat_with(|| lexer.next_token())
        .take_while(|token| !matches!(token, Ok(Token(TokenKind::Eof, _))))
        .collect()
}

/// Each name that a parenthesis follows, with its line. The engine finds an unknown one only when a call reaches it.
fn calls(tokens: &[Token]) -> Vec<(String, usize)> {
    let (mut name, mut end, mut calls) = (String::new(), 0, Vec::new());
    for Token(kind, span) in tokens {
        if std::mem::replace(&mut end, span.end) != span.start {
            name.clear();
        }
        match (kind, span.text()) {
            (TokenKind::Ident, _) | (TokenKind::Symbol, ".") => name.push_str(span.text()),
            (TokenKind::Symbol, "(") if !name.is_empty() => {
                calls.push((std::mem::take(&mut name), span.line as usize))
            }
            _ => name.clear(),
        }
    }
    calls
}
