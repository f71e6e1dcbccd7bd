//! Users, as records and policies name them.

use egress_audit::Actor;
use egress_policy::Agent;
use egress_system::user::name_of;

pub(crate) fn actor(uid: u32) -> Actor {
    Actor { uid, user: name_of(uid) }
}

/// The user's name, if that user may not start the agent.
pub(crate) fn unlisted_user(agent: &Agent, uid: u32) -> Option<String> {
    let user = (uid != 0).then(|| actor(uid).user)?;
    let listed = agent.users().iter().any(|listed| *listed == user || *listed == uid.to_string());
    (!listed).then_some(user)
}
