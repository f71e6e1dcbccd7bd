//! The daemon's answers to `egress`.

use anyhow::anyhow;
use egress_policy::{Invalid, PolicyError};
use egress_proto::{Reply, Request, Unaccepted};

use crate::connection::Peer;
use crate::daemon::Daemon;
use crate::users::actor;

pub(super) fn answer(daemon: &'static Daemon, peer: &Peer, request: Request) -> Reply {
    let by = || actor(peer.person());
    let done = match request {
        Request::Status => return Reply::Status(daemon.status(peer.uid)),
        Request::Rules { agent } => {
            return daemon.rule_sources(agent, peer.uid).map_or_else(failure, Reply::Rules);
        }
        _ if peer.uid != 0 => Err(anyhow!("only root may change the daemon's state; try sudo")),
        Request::Reload { why, accept } => daemon.reload(by(), why, &accept),
        Request::Forget { agent, why } => daemon.forget(&agent, by(), why),
        Request::Freeze { agent, why } => daemon.freeze(&agent, by(), why),
        Request::Thaw { agent, why } => daemon.thaw(&agent, by(), why),
        Request::Grant { agent, rule, seconds, why } => daemon.grant(&agent, rule, seconds, by(), why),
        Request::RotateKey => daemon.rotate_key(&by()),
        Request::Start(_) | Request::Confine | Request::Resume { .. } | Request::Finish { .. } => {
            Err(anyhow!("that request is out of turn"))
        }
    };
    done.map_or_else(failure, Reply::Done)
}

fn failure(error: anyhow::Error) -> Reply {
    match error.downcast::<Unaccepted>() {
        Ok(unaccepted) => Reply::Unaccepted(unaccepted),
        Err(error) if error.is::<Invalid>() || error.is::<PolicyError>() => {
            Reply::Refused(format!("{error:#}"))
        }
        Err(error) => Reply::Failed(format!("{error:#}")),
    }
}
