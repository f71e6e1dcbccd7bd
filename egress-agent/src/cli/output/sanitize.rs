//! Text from a file or a pipe in; clean text on standard output and removals on standard error out.

use std::collections::HashSet;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::PathBuf;

use anyhow::Context;
use egress_content::sanitize::{Error, Options, Removal, Sanitized, Sanitizer};
use egress_gateway::inside::Request;
use egress_gateway::tools::output::options;
use serde::de::DeserializeOwned;

use super::link::Link;
use super::{Answer, Common, PolicyChoice, open};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The Markdown, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    policy: PolicyChoice,
    /// Print only the removals, on standard output, and exit 1 if there are any
    #[arg(long)]
    check: bool,
    /// Do not list the removals
    #[arg(long, short)]
    quiet: bool,
    /// Sanitise code too, for text that will be shown as HTML or plain text
    #[arg(long)]
    include_code: bool,
    /// Refuse a paragraph, list or table longer than this
    #[arg(long, value_name = "BYTES", default_value_t = Options::MAX_BLOCK)]
    max_block: usize,
}

impl Args {
    pub(super) fn run(self, common: &Common) -> anyhow::Result<Answer> {
        let mut link = Link::find();
        let named = self.policy.agent()?.map(|agent| agent.output().clone());
        let options = options(&named.or_else(|| ask(&mut link, &Request::Output)).unwrap_or_default())?;
        let sanitizer = Sanitizer::new(options.include_code(self.include_code).max_block(self.max_block));
        let (mut text, list): (Box<dyn Write>, Box<dyn Write>) = match self.check {
            true => (Box::new(io::sink()), Box::new(io::stdout())),
            false => (Box::new(io::stdout()), Box::new(io::stderr())),
        };
        let (mut list, mut found) = (BufWriter::new(list), false);
        let streamed = stream(open(&self.file)?, sanitizer, |output| {
            found |= !output.removals.is_empty();
            if !self.check && !output.removals.is_empty() {
                let different: HashSet<_> = output.removals.iter().cloned().collect();
                ask::<()>(&mut link, &Request::Removed(different.into_iter().collect()));
            }
            for removal in output.removals.iter().filter(|_| !self.quiet) {
                writeln!(
                    list,
                    "{}",
                    if common.json { serde_json::to_string(removal)? } else { describe(removal) }
                )?;
            }
            list.flush()?;
            text.write_all(output.text.as_bytes())?;
            text.flush()
        });
        streamed.with_context(|| format!("cannot sanitise {:?}", self.file))?;
        Ok(if self.check && found { Answer::No } else { Answer::Yes })
    }
}

/// Asks the daemon, inside a sandbox. Sanitising is safe without one, so its absence only draws a warning.
fn ask<T: DeserializeOwned>(link: &mut Option<Link>, request: &Request) -> Option<T> {
    let answer = link.as_mut()?.ask(request);
    if let Err(error) = &answer {
        eprintln!("egress: removals go unrecorded: {error}");
        *link = None;
    }
    answer.ok()
}

/// Hands over each finished part with its removals, including those finished before an error.
fn stream(
    mut input: impl Read,
    mut sanitizer: Sanitizer,
    mut deliver: impl FnMut(Sanitized) -> io::Result<()>,
) -> anyhow::Result<()> {
    let (mut buffer, mut output) = (vec![0; 64 << 10], Sanitized::default());
    let outcome = loop {
        let pushed = match input.read(&mut buffer) {
            Ok(0) => break sanitizer.finish(&mut output),
            Ok(length) => sanitizer.push(&buffer[..length], &mut output),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error.into()),
        };
        if pushed.is_err() {
            break pushed;
        }
        deliver(std::mem::take(&mut output))?;
    };
    deliver(output)?;
    outcome.map_err(|error| match error {
        Error::BlockTooLarge(_) => anyhow::anyhow!("{error}; raise it with --max-block"),
        _ => error.into(),
    })
}

/// The host may itself be the stolen data, so it is written in a form that nothing links.
fn describe(removal: &Removal) -> String {
    let host = removal.host.as_ref().map(|host| format!(" ({})", host.replace('.', "[.]")));
    format!("egress: removed {}{}", removal.kind.code(), host.unwrap_or_default())
}
