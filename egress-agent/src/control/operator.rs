//! The daemon's answers to `egress`.

use anyhow::anyhow;
use egress_policy::{Invalid, PolicyError};
use egress_proto::{Reply, Request, Unaccepted};

use super::Peer;
use crate::daemon::Daemon;
use crate::daemon::changes::actor;

pub(super) fn answer(daemon: &'static Daemon, peer: &Peer, request: Request) -> Reply {
    let by = || actor(peer.person());
    let done = match request {
        Request::Status => return Reply::Status(daemon.status(peer.uid)),
        Request::Rules { agent } => {
            return daemon.rule_sources(agent, peer.uid).map_or_else(Reply::from, Reply::Rules);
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
    done.map_or_else(Reply::from, Reply::Done)
}

impl From<anyhow::Error> for Reply {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast::<Unaccepted>() {
            Ok(unaccepted) => Self::Unaccepted(unaccepted),
            Err(error) if error.is::<Invalid>() || error.is::<PolicyError>() => {
                Self::Refused(format!("{error:#}"))
            }
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }
}
