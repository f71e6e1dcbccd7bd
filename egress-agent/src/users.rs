//! Users, as records and policies name them.

use egress_audit::Actor;
use egress_policy::Agent;
use nix::unistd::{Uid, User};

pub(crate) fn actor(uid: u32) -> Actor {
    let account = User::from_uid(Uid::from_raw(uid)).ok().flatten();
    Actor { uid, user: account.map_or_else(|| uid.to_string(), |account| account.name) }
}

/// The user's name, if that user may not start the agent.
pub(crate) fn unlisted_user(agent: &Agent, uid: u32) -> Option<String> {
    let user = (uid != 0).then(|| actor(uid).user)?;
    let listed = agent.users().iter().any(|listed| *listed == user || *listed == uid.to_string());
    (!listed).then_some(user)
}
