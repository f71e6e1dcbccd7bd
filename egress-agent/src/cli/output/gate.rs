//! `egress gate`: calls and results on standard input, and one answer for each on standard output.

use std::io::{self, Write};

use egress_gateway::inside::Request;
use egress_gateway::tools::lines;
use serde_json::value::{RawValue, to_raw_value};

use super::Answer;
use super::link::{Link, read_line, unavailable};

pub(super) fn run() -> anyhow::Result<Answer> {
    let mut link =
        Link::require("gate", "start the program that uses it with `egress-run --agent NAME -- PROGRAM`")?;
    let (mut input, mut out) = (io::stdin().lock(), io::stdout().lock());
    while let Some(line) = read_line(&mut input)? {
        let answer = link.ask::<Box<RawValue>>(&Request::Gate(line));
        let answer = answer.or_else(|error| to_raw_value(&lines::Answer::deny(&unavailable(&error))))?;
        out.write_all(format!("{answer}\n").as_bytes())?;
    }
    Ok(Answer::Yes)
}
