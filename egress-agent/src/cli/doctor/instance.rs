//! The state of one instance: its policy, its daemon and its log.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use egress_audit::Error;
use egress_policy::ByteSize;
use egress_proto::{Guard, Reply, Request, Status};
use egress_system::instance::Instance;
use egress_system::policy_file::DEFAULT_PATH;
use egress_system::socket::Client;
use nix::sys::statvfs::statvfs;

use super::Finding;

const PATIENCE: Duration = Duration::from_secs(10);
const LOW_SPACE: u64 = 256_000_000;
const MAKE_ROOM: &str = "free some space, and bound the log with `audit.keep_size` in the policy";

pub(super) fn policy(named: Option<&Path>) -> Finding {
    let path = named.unwrap_or(Path::new(DEFAULT_PATH));
    let error = match crate::policies::read(path) {
        Ok(_) => return Finding::ok(format!("{} is valid", path.display())),
        Err(error) => error,
    };
    match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::NotFound) if named.is_none() => {
            Finding::ok(format!("there is no {DEFAULT_PATH}, which only the service needs"))
        }
        Some(ErrorKind::PermissionDenied) => Finding::needs_root(format!("{error:#}")),
        _ => Finding::fail(
            format!("{error:#}"),
            format!("mend it until `egress check {}` passes", path.display()),
        ),
    }
}

/// The guard that the running daemon gives its sandboxes.
pub(super) fn unix_guard(state_dir: &Path) -> Option<Guard> {
    match ask_status(&Instance { state_dir: state_dir.into() }.control_socket()) {
        Ok(Reply::Status(status)) => status.unix_guard,
        _ => None,
    }
}

pub(super) fn daemon(state_dir: &Path) -> Finding {
    let socket = Instance { state_dir: state_dir.into() }.control_socket();
    let restart = "see `journalctl -u egress-agent`, then `systemctl restart egress-agent`";
    match ask_status(&socket) {
        Ok(Reply::Status(status)) => judge(&status),
        Ok(other) => Finding::fail(format!("it answered {other:?}"), restart),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused if Path::new(DEFAULT_PATH).exists() => {
                Finding::warn(
                    format!("none is listening at {}, so only root can start a sandbox", socket.display()),
                    "`systemctl enable --now egress-agent`",
                )
            }
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                Finding::ok("none is running; `sudo egress-run` starts one when it needs it")
            }
            ErrorKind::PermissionDenied => Finding::needs_root(format!("{}: {error}", socket.display())),
            ErrorKind::WouldBlock => Finding::fail(format!("it gave no answer in {PATIENCE:?}"), restart),
            _ => Finding::fail(format!("{}: {error}", socket.display()), restart),
        },
    }
}

/// Reads only the log's two ends, since verifying a long one takes minutes.
pub(super) fn log(state_dir: &Path) -> Finding {
    let held = match egress_audit::retained(state_dir) {
        Ok(Some(held)) => {
            format!("records {} to {} (`egress audit verify` checks them)", held.first_seq, held.last_seq)
        }
        Ok(None) | Err(Error::NoLog(_)) => "no records yet".to_owned(),
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => {
            return Finding::needs_root(format!("the log in {} is closed to this user", state_dir.display()));
        }
        Err(error) => return Finding::fail(error, "`egress audit verify` names the first bad record"),
    };
    let folder = std::path::absolute(state_dir.join("audit")).unwrap_or_default();
    let Some(disk) = folder.ancestors().find_map(|path| statvfs(path).ok()) else { return Finding::ok(held) };
    match disk.blocks_available().saturating_mul(disk.fragment_size()) {
        0 => Finding::fail("its disk is full, and what cannot be recorded is refused", MAKE_ROOM),
        free @ ..LOW_SPACE => Finding::warn(
            format!("only {} is free, and a full disk stops all traffic", ByteSize(free)),
            MAKE_ROOM,
        ),
        free => Finding::ok(format!("{held}; {} free", ByteSize(free))),
    }
}

fn ask_status(socket: &Path) -> io::Result<Reply> {
    let mut client = Client::connect(socket)?;
    client.stream().set_read_timeout(Some(PATIENCE))?;
    client.ask(&Request::Status)
}

fn judge(status: &Status) -> Finding {
    if let Some(fault) = &status.log_fault {
        return Finding::fail(
            format!("it cannot write the log, so it refuses all traffic: {fault}"),
            MAKE_ROOM,
        );
    }
    if let Some(stopped) = status.agents.iter().find(|agent| agent.state != "active") {
        let (name, state) = (&stopped.agent, &stopped.state);
        let fix = format!("`egress status` says why, and `egress thaw {name}` lets it go on");
        return Finding::warn(format!("it is running, and agent {name} is {state}"), fix);
    }
    if let Some(open) = status.agents.iter().find(|agent| agent.mode == "observe") {
        let fix = format!("`egress learn --agent {}` prints a policy to enforce", open.agent);
        return Finding::warn(format!("it is running, and only observes agent {}", open.agent), fix);
    }
    let sandboxes: usize = status.agents.iter().map(|agent| agent.sandboxes.len()).sum();
    Finding::ok(format!("it is running; agents: {}, sandboxes: {sandboxes}", status.agents.len()))
}
