//! `egress scan`: files go through the gateway's scanner, and each finding comes out as one line.

mod report;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use egress_audit::inert;
use egress_content::scan::{Scanner, marks_of, secret_kinds};
use egress_gateway::scanner;
use egress_policy::Scan;
use egress_system::policy_file;

use super::{Answer, Common};

/// A file is scanned whole, as a request is, so it has to fit in memory.
const MAX_FILE_BYTES: usize = 256 << 20;

const EXAMPLES: &str = "\
Examples:
  egress scan .env notes.txt
  git diff | egress scan --json
  egress scan --policy policy.yaml --agent triage reply.json

Exits 0 if nothing is found, 1 on findings, and 2 if a file cannot be read.";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Look for secrets and data classes in files, as the gateway does in requests
    #[command(after_help = EXAMPLES)]
    Scan {
        /// The files to scan; `-` or none means standard input
        #[arg(value_name = "FILE", default_value = "-", hide_default_value = true)]
        files: Vec<PathBuf>,
        /// Also apply this policy's data classes and size limits
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// The agent whose limits apply; alone, it reads /etc/egress/policy.yaml
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// List the kinds of secret that are found, and scan nothing
        #[arg(long, conflicts_with_all = ["files", "policy", "agent"])]
        kinds: bool,
    },
}

impl Command {
    pub(super) fn run(self, common: &Common) -> anyhow::Result<Answer> {
        let Self::Scan { files, policy, agent, kinds } = self;
        if kinds {
            return list_kinds(common.json);
        }
        let (scanner, limits) = match policy.or(agent.as_ref().map(|_| policy_file::DEFAULT_PATH.into())) {
            None => (Scanner::default(), Scan::default()),
            Some(path) => {
                let (policy, _) = crate::policies::read(&path)?;
                let agent = policy.agent(agent.as_deref())?;
                (scanner::for_agent(agent)?, agent.scan())
            }
        };
        let mut out = BufWriter::new(io::stdout().lock());
        let (mut answer, mut unread) = (Answer::Yes, 0);
        for file in &files {
            let name = file.to_string_lossy();
            match read(file).with_context(|| format!("cannot scan \"{}\"", inert(&name))) {
                Ok(bytes) => {
                    for row in report::rows(&name, &bytes, &scanner, limits) {
                        row.write(&mut out, common.json)?;
                        answer = Answer::No;
                    }
                    out.flush()?;
                }
                Err(error) if files.len() == 1 => return Err(error),
                Err(error) => {
                    eprintln!("egress: {error:#}");
                    unread += 1;
                }
            }
        }
        ensure!(unread == 0, "{unread} of {} files went unscanned", files.len());
        Ok(answer)
    }
}

fn list_kinds(json: bool) -> anyhow::Result<Answer> {
    let mut out = io::stdout().lock();
    for kind in secret_kinds() {
        let (marks, checksum) = marks_of(kind);
        if json {
            writeln!(out, "{}", serde_json::json!({"kind": kind, "marks": marks, "checksum": checksum}))?;
        } else {
            let known_by = if marks.is_empty() { "(by context)".into() } else { marks.join(" ") };
            writeln!(out, "{kind:28} {known_by}{}", if checksum { " (checksum)" } else { "" })?;
        }
    }
    Ok(Answer::Yes)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than {} MiB; split it", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}
