//! Why a client would not trust the gateway's certificate.

use egress_audit::inert;
use egress_proto::paths::{GATEWAY_ROOT, NODES_VARIABLE};

use crate::check::link::ClientConnection;

const BARE_ENVIRONMENT: &str =
    "an MCP client starts a server without the sandbox's variables, unless it starts it through `egress mcp`";

/// For a client that has said so with a TLS alert.
pub(crate) fn cause(link: &ClientConnection) -> String {
    let cause = outdated_sandbox(link).map_or_else(
        || {
            format!(
                "it has roots of its own, or lacks SSL_CERT_FILE or REQUESTS_CA_BUNDLE; {BARE_ENVIRONMENT}, and \
                 a sandbox from before its agent's first payload rule has only the first"
            )
        },
        str::to_owned,
    );
    format!("the client does not trust the gateway: {cause}")
}

/// Node sends no alert, and only closes the connection. So do clients that turn out not to need theirs,
/// which is why this is no denial, and why only a client that has a reason to distrust draws the note.
pub(crate) async fn explain_silent_close(link: &ClientConnection) {
    let cause = match (outdated_sandbox(link), link.attempt.pid) {
        (Some(cause), _) => cause.to_owned(),
        (None, Some(pid)) => {
            let is_node = link.attempt.process.as_deref() == Some("node");
            // Reading another process's memory can wait on that process.
            let steering = link.gateway.steering.clone();
            match tokio::task::spawn_blocking(move || steering.has_nodes_variable(pid)).await {
                Ok(Some(false)) => format!("it lacks {NODES_VARIABLE}; {BARE_ENVIRONMENT}"),
                Ok(None) if is_node => format!("it may lack {NODES_VARIABLE}; {BARE_ENVIRONMENT}"),
                _ => return,
            }
        }
        (None, None) => return,
    };
    let client = inert(link.attempt.process.as_deref().unwrap_or("a client"));
    link.gateway.session.notices.say_once(format!(
        "{client} left {} without a request, as a client does that does not trust the gateway: {cause}",
        link.host
    ));
}

fn outdated_sandbox(link: &ClientConnection) -> Option<&'static str> {
    let share = &link.gateway.share;
    if !share.join(GATEWAY_ROOT).exists() {
        Some("its sandbox is older than the agent's first payload rule, and has to be started again")
    } else if link.gateway.shared.ca.has_replaced_key_of(share) {
        Some("the gateway has a new key, so its sandbox has to be started again")
    } else {
        None
    }
}
