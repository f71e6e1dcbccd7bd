//! `egress why`: what this sandbox was just refused, for the agent or its user.

use std::io::{self, Write};

use egress_gateway::inside::Request;
use egress_policy::Reason;
use egress_proto::RecentDenial;
use egress_proto::wording::Explained;

use super::link::Link;
use super::{Answer, Common};

pub(super) fn run(common: &Common) -> anyhow::Result<Answer> {
    let mut link =
        Link::require("why", "out here, use `egress status` or `egress audit query --decision deny`")?;
    let denials: Vec<RecentDenial> = link.ask(&Request::Why)?;
    let mut out = io::stdout().lock();
    for denial in &denials {
        if common.json {
            writeln!(out, "{}", serde_json::to_string(denial)?)?;
        } else {
            let verb = if denial.decision.reason == Some(Reason::RemoteResource) { "sanitised " } else { "" };
            writeln!(out, "{} {verb}{}", denial.time.strftime("%FT%TZ"), Explained(&denial.decision))?;
        }
    }
    if denials.is_empty() && !common.json {
        writeln!(out, "nothing has been refused in this sandbox")?;
    }
    Ok(Answer::Yes)
}
