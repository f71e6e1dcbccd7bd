//! Which users of the host may connect to a sandbox's `listen` ports. The kernel's map holds the answer,
//! for the kernel programs and for the gateway alike.

use egress_common::{GrantKey, UNKNOWN_USER};
use egress_policy::{Agent, Decision, Listen, Reason};
use nix::unistd::User;

use super::Session;
use crate::daemon::changes::actor;

const ANY: &str = "any";

impl Session {
    /// `None` is a user who cannot be told, whom only `listen_users: any` admits.
    pub(crate) fn admits(&self, uid: Option<u32>) -> bool {
        let key = GrantKey::listen_user(self.spec.kernel_id, Some(uid.unwrap_or(UNKNOWN_USER)));
        self.daemon.kernel.grants.get(&key).is_some()
    }

    /// Records the denial of a connection whose user is not admitted. It may block, to look the user's name up.
    pub(crate) fn deny_user(&self, attempt: Decision, uid: Option<u32>) {
        let detail = uid.map_or_else(|| "the user cannot be told".into(), |uid| actor(uid).user);
        self.deny(
            Decision { detail: Some(detail), rule: None, ..attempt },
            Reason::ListenUserNotAllowed.into(),
        );
    }

    pub(super) fn listen_user_keys(&self, agent: &Agent) -> Vec<GrantKey> {
        if *agent.listen() == Listen::default() {
            return Vec::new();
        }
        let uid_of =
            |name: &String| name.parse().ok().or_else(|| Some(User::from_name(name).ok()??.uid.as_raw()));
        let users: Vec<_> = if agent.listen_users().iter().any(|name| name.eq_ignore_ascii_case(ANY)) {
            vec![None]
        } else {
            agent.listen_users().iter().filter_map(uid_of).chain([0, self.uid]).map(Some).collect()
        };
        users.into_iter().map(|uid| GrantKey::listen_user(self.spec.kernel_id, uid)).collect()
    }
}
