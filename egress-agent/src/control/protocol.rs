//! What is said on the control socket: one JSON value a line.
//!
//! ```text
//! egress-run ─ Start ─▶ Plan, ─ Confine + pidfd ─▶ Ready, notices…, ─ Finish ─▶ notices…, Done
//! egress     ─ Status, Rules, Reload, Freeze, Thaw, Grant, Forget, RotateKey ─▶ one reply
//! ```
//!
//! A wrapper outlives upgrades of the daemon, so fields and variants are only ever added.

use std::collections::BTreeMap;
use std::path::PathBuf;

use egress_policy::{Agent, Budget, Decision, Network, Overrides, Usage};
use serde::{Deserialize, Serialize};

use crate::policy_file::{Accept, PolicyFile, Unaccepted};
use crate::proxy_variables::ProxyVariable;
use crate::sandbox::unix_guard::Guard;

/// Where a sandbox finds what the daemon shares with it. This is on the file system that hides the
/// cgroup tree, which is the one place where a mount point can be made without touching the host.
pub(crate) const SHARE_INSIDE: &str = "/sys/fs/cgroup/.egress";
/// The folders that egress keeps on that file system: the shared one, and one for init's own use.
pub(crate) const FOLDERS_INSIDE: [&str; 2] = [".egress", ".sandbox"];
/// The name of a sandbox's own socket in the shared folder.
pub(crate) const SANDBOX_SOCKET: &str = "socket";
/// The name of the root certificate in that folder, if the agent has a payload rule or may gain one.
pub(crate) const GATEWAY_ROOT: &str = "ca.pem";
/// The name under which that root also shows in the folder of the system's bundle.
pub(crate) const ROOT_BESIDE_BUNDLE: &str = "egress.pem";
/// The variables that the command was given for trust and credentials, as `NAME=VALUE` and a NUL each.
pub(crate) const ENVIRONMENT_INSIDE: &str = "/sys/fs/cgroup/.sandbox/environment";

/// The name of the socket, beside the shared folder, on which a wrapper's relay sends [`UnixFlow`]s.
pub(crate) const UNIX_FLOWS_SOCKET: &str = "unix-flows.sock";
pub(crate) const MAX_UNIX_SOCKETS: usize = 15;
/// Connections that one listed socket can have open. Further ones wait to be accepted.
pub(crate) const MAX_UNIX_CONNECTIONS: usize = 256;
/// Senders of datagrams that one listed socket can have. One more closes the idlest one's flow.
pub(crate) const MAX_UNIX_SENDERS: usize = 64;

/// What a relay says about one flow to a listed Unix socket. The daemon answers `Open` and `Spend` with a
/// line if the relay may go on, and otherwise hangs up.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UnixFlow {
    Open {
        /// An index into [`Plan::unix_sockets`].
        rule: usize,
        pid: Option<u32>,
        process: Option<String>,
    },
    Spend(u64),
    Received(u64),
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Start(Start),
    /// Comes with a pidfd of the waiting child.
    Confine,
    /// From a wrapper whose daemon was restarted.
    Resume {
        session: String,
    },
    Finish {
        status: i32,
    },
    Status,
    /// What an agent's sandboxes are judged by now.
    Rules {
        agent: Option<String>,
    },
    Forget {
        agent: String,
        why: Option<String>,
    },
    Reload {
        why: Option<String>,
        #[serde(default)]
        accept: Accept,
    },
    Freeze {
        agent: String,
        why: Option<String>,
    },
    Thaw {
        agent: String,
        why: Option<String>,
    },
    Grant {
        agent: String,
        rule: String,
        seconds: u64,
        why: Option<String>,
    },
    RotateKey,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) agent: Option<String>,
    /// Only root may bring a policy or overrides.
    pub(crate) policy: Option<PolicyFile>,
    #[serde(default)]
    pub(crate) accept: Accept,
    pub(crate) overrides: Option<Overrides>,
    pub(crate) context: BTreeMap<String, String>,
    pub(crate) program: String,
    /// Whom the command will run as.
    pub(crate) uid: u32,
    #[serde(default)]
    pub(crate) proxy_variables: Vec<ProxyVariable>,
}

/// What an agent's rules are made of.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RuleSources {
    pub(crate) agent: String,
    pub(crate) policy: Option<PolicyFile>,
    pub(crate) overrides: Overrides,
    pub(crate) grants: Vec<TimedGrant>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Plan(Plan),
    Ready,
    Denied(Box<Decision>),
    /// Something that the person at the wrapper should know.
    Note(String),
    /// Whether the sandbox's processes are paused.
    Paused(bool),
    Status(Status),
    Rules(RuleSources),
    Unaccepted(Unaccepted),
    /// The request was carried out; the lines say what came of it.
    Done(Vec<String>),
    /// The answer is no: an invalid policy or rule.
    Refused(String),
    Failed(String),
}

/// What the wrapper has to build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) session: String,
    pub(crate) network: Network,
    pub(crate) unix_sockets: Vec<PathBuf>,
    pub(crate) unix_guard: Guard,
    /// The folder to show at [`SHARE_INSIDE`].
    pub(crate) share: PathBuf,
    pub(crate) hidden: Vec<PathBuf>,
    /// The hidden files that hold secrets, and must stay hidden when they are replaced.
    #[serde(default)]
    pub(crate) secrets: Vec<PathBuf>,
    pub(crate) read_only: Vec<PathBuf>,
    /// Files of the shared folder, by name, to show in place of the host's files at these paths.
    pub(crate) replaced: Vec<(String, PathBuf)>,
    /// Folders of the shared one, by name, to lay over these of the host. They hold the `replaced` files there.
    #[serde(default)]
    pub(crate) overlays: Vec<(String, PathBuf)>,
    pub(crate) environment: Vec<(String, String)>,
    /// Whether the daemon was started on demand, and so is the wrapper's to start again.
    pub(crate) on_demand: bool,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    /// Why the audit log cannot be written, while that is so.
    pub(crate) log_fault: Option<String>,
    pub(crate) agents: Vec<AgentStatus>,
    /// What guards Unix sockets in a sandbox without `nesting`.
    #[serde(default)]
    pub(crate) unix_guard: Option<Guard>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AgentStatus {
    pub(crate) agent: String,
    /// `active`, `frozen` or `blocked`.
    pub(crate) state: String,
    pub(crate) why: Option<String>,
    /// `enforce`, or `observe` if the policy or any sandbox has that mode.
    pub(crate) mode: String,
    pub(crate) usage: Usage,
    pub(crate) budget: Budget,
    pub(crate) grants: Vec<TimedGrant>,
    pub(crate) sandboxes: Vec<SandboxStatus>,
    pub(crate) recent_denials: Vec<RecentDenial>,
    /// What is closed to it by a damaged or missing file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) faults: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SandboxStatus {
    pub(crate) session: String,
    pub(crate) uid: u32,
    /// The wrapper's.
    pub(crate) pid: u32,
    pub(crate) program: String,
    pub(crate) network: Network,
    pub(crate) started: jiff::Timestamp,
    pub(crate) open_flows: usize,
    /// Why it can reach nothing, whatever its agent may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cut_off: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimedGrant {
    pub(crate) rule: String,
    pub(crate) until: jiff::Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecentDenial {
    pub(crate) time: jiff::Timestamp,
    #[serde(flatten)]
    pub(crate) decision: Decision,
}

impl TimedGrant {
    /// The agent with all these grants. A deny rule that came later outranks a grant.
    pub(crate) fn add_all(grants: &[Self], agent: Agent) -> Agent {
        grants.iter().fold(agent, |agent, grant| {
            agent.with_grant(&grant.rule, grant.until.as_second().unsigned_abs()).unwrap_or(agent)
        })
    }
}
