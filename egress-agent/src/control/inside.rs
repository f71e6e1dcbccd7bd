//! The sandbox's own socket: what is said on it, one JSON value a line, and the daemon's side.
//!
//! ```text
//! egress gate     ─ Gate ─▶ the line's answer
//! egress mcp      ─ Mcp ──▶ Relay
//! egress sanitize ─ Output ─▶ the agent's `output`, ─ Removed ─▶ null
//! egress why      ─ Why ──▶ recent denials
//! ```
//!
//! A request stands alone, so a client whose daemon restarted just connects again. Whoever can reach the
//! socket is in the sandbox, and nothing here changes what the sandbox may do.

use anyhow::Result;
use egress_content::sanitize::Removal;
use egress_policy::Decision;
use serde::{Deserialize, Serialize};

use super::Connection;
use crate::daemon::Session;
use crate::inspect::Objection;
use crate::tools::lines::{self, Answer};
use crate::tools::mcp::rpc::{self, Sender};
use crate::tools::mcp::{Channel, Conversation};
use crate::tools::{Gate, MAX_MESSAGE, Server, Witness, malformed, output};

/// The longest request that needs no [`Request::Long`] before it.
pub(crate) const MAX_SHORT: usize = 64 << 10;
/// Quoting at most doubles a line, as one with other control characters is [`Line::NotText`].
const MAX_LONG: usize = 2 * MAX_MESSAGE + MAX_SHORT;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Announces a long request, and gets no answer.
    Long,
    Gate(Line),
    Mcp {
        /// The same for each start of one server.
        server: String,
        /// Names this start of it.
        #[serde(default)]
        run: String,
        sender: Sender,
        line: Line,
    },
    Output,
    Removed(Vec<Removal>),
    Why,
}

/// A line as the sandbox wrote it, or the start of one that cannot be carried.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    Whole(String),
    TooLong(String),
    NotText(String),
}

/// What `egress mcp` is to do with a message.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Relay {
    Pass,
    Replace(String),
    /// Hold it back, and give the client this, if anything.
    Refuse(Option<String>),
}

pub(super) async fn serve(session: &Session, connection: &mut Connection) {
    if let Err(error) = converse(session, connection).await {
        tracing::debug!(
            "a client in sandbox {}: {:.200}",
            session.id,
            egress_audit::inert(&error.to_string())
        );
    }
}

impl Line {
    pub(crate) fn text(&self) -> &str {
        let (Line::Whole(text) | Line::TooLong(text) | Line::NotText(text)) = self;
        text
    }

    fn whole(&self) -> Result<&[u8], Objection> {
        match self {
            Line::Whole(text) => Ok(text.as_bytes()),
            Line::TooLong(_) => {
                Err(malformed(format_args!("it is longer than the limit of {MAX_MESSAGE} bytes")))
            }
            Line::NotText(_) => Err(malformed("it is not UTF-8 text, or has a control character")),
        }
    }
}

async fn converse(session: &Session, connection: &mut Connection) -> Result<()> {
    let (caller, mut long) = (caller(connection), None);
    while let Some(request) = connection.receive(if long.is_some() { MAX_LONG } else { MAX_SHORT }).await? {
        if let Request::Long = request {
            drop(long.take());
            long = Some(session.tools.long_messages.acquire().await?);
            continue;
        }
        let turn = session.tools.judging.acquire().await?;
        let answer = || answer(session, &caller, request);
        let reply = if long.is_some() || session.agent().rego().is_some() {
            tokio::task::block_in_place(answer)
        } else {
            answer()
        };
        drop(turn);
        connection.send(&reply?).await?;
        long = None;
    }
    Ok(())
}

fn answer(
    session: &Session,
    caller: &Decision,
    request: Request,
) -> serde_json::Result<Box<serde_json::value::RawValue>> {
    use serde_json::value::to_raw_value as reply;
    let gate = || Gate::new(session, Server::PLAIN_FUNCTIONS, caller.clone());
    match request {
        Request::Gate(line) => reply(&match line.whole() {
            Ok(line) => lines::answer(&gate(), line),
            Err(objection) => Answer::deny(&gate().refuse(objection)),
        }),
        Request::Mcp { server, run, sender, line } => {
            let gate =
                Gate::new(session, Server { witness: Witness::Sandbox, name: &server }, caller.clone());
            let conversation = Conversation { gate, origin: &server, channel: Channel::Stream(&run) };
            reply(&relay(&conversation, sender, &line).unwrap_or_else(|objection| {
                Relay::Refuse(rpc::error(
                    sender,
                    line.text().as_bytes(),
                    &conversation.gate.refuse(objection),
                ))
            }))
        }
        Request::Output => reply(session.agent().output()),
        Request::Removed(removals) => {
            output::record(session, caller, &removals);
            reply(&())
        }
        Request::Why => reply(&session.recent_denials()),
        Request::Long => reply(&()),
    }
}

fn relay(conversation: &Conversation<'_>, sender: Sender, line: &Line) -> Result<Relay, Objection> {
    let changed = match sender {
        Sender::Server => conversation.receive(line.whole()?)?,
        Sender::Client => {
            let mut outgoing = conversation.judge(line.whole()?)?;
            if let Some(Err(objection)) =
                outgoing.ruling.take().map(|ruling| conversation.gate.settle(ruling))
            {
                let refusal = outgoing.envelope.refusal(&objection);
                return Ok(match refusal {
                    // It is the server that waits for a client's response.
                    Some(error) if !outgoing.envelope.is_request() => Relay::Replace(error),
                    _ => Relay::Refuse(refusal),
                });
            }
            conversation.sending(outgoing)
        }
    };
    Ok(changed.map_or(Relay::Pass, Relay::Replace))
}

fn caller(connection: &Connection) -> Decision {
    Decision { pid: Some(connection.peer.pid), process: Some("egress".into()), ..Decision::default() }
}
