//! Keeps running sandboxes able to trust the gateway, and says so when one cannot.

use egress_helper::protocol::Need;
use egress_policy::Agent;
use egress_proto::Reply;
use egress_proto::paths::GATEWAY_ROOT;

use super::Daemon;
use crate::sandbox::Sandbox;

impl Daemon {
    /// Reports a key that was damaged, or lost under running sandboxes, while no daemon ran.
    pub(super) fn check_ca_key(&self) {
        let was_damaged = self.shared.ca.key_is_damaged();
        if was_damaged {
            // This replaces it. If that fails, so does each start that needs the key, with the cause.
            let _ = self.shared.ca.authority();
        }
        let mut stranded = self.sandboxes.all();
        stranded.retain(|sandbox| {
            sandbox.is_running()
                && self.shared.ca.has_replaced_key_of(&sandbox.share)
                && sandbox.agent().inspects_payloads()
        });
        let file = self.shared.ca.key_file();
        let found = if was_damaged { "held no key" } else { "was missing or replaced" };
        let mut message = format!("{} {found}, so the gateway signs with a new key", file.display());
        if !stranded.is_empty() {
            let names: Vec<_> = stranded
                .iter()
                .map(|sandbox| format!("{} of {}", sandbox.id(), sandbox.spec.agent))
                .collect();
            message += &format!(
                "; TLS on payload rules fails in these sandboxes until they are started again, or until the \
                 old file is put back and the daemon restarted: {}",
                names.join(", ")
            );
        }
        for sandbox in &stranded {
            let note = "the gateway has a new key, so TLS on payload rules fails until this sandbox is started again";
            sandbox.session.notices.push(Reply::Note(note.into()));
        }
        if was_damaged || !stranded.is_empty() {
            self.fault(None, Some(&file), message);
        }
    }

    /// `failures` counts how often in a row that has failed. The first may only mean that its folder is not back yet.
    pub(super) fn restore_ca_key(&self, failures: &mut u64) {
        let (file, restored) = (self.shared.ca.key_file(), self.shared.ca.restore_key());
        match &restored {
            Ok(true) => {
                let message = format!(
                    "{} had lost its key, which was written there again; to replace the key, stop the daemon \
                     before you delete the file",
                    file.display()
                );
                self.fault(None, Some(&file), message);
            }
            Err(error) if *failures == 1 => {
                let message = format!("running sandboxes will not trust the next daemon: {error:#}");
                self.fault(None, Some(&file), message);
            }
            _ => {}
        }
        *failures = if restored.is_err() { *failures + 1 } else { 0 };
    }

    /// What the sandbox lacks for the payload rules that its agent now has, and can get only from a restart.
    pub(super) fn lacks_for_payload_rules(&self, sandbox: &Sandbox, agent: &Agent) -> Option<String> {
        let (id, share) = (sandbox.id(), &sandbox.share);
        if !agent.inspects_payloads() {
            return None;
        }
        if !share.join(GATEWAY_ROOT).exists() || self.shared.ca.has_replaced_key_of(share) {
            return Some(format!("sandbox {id} cannot use HTTPS on payload rules until it is restarted"));
        }
        let names: Vec<String> = sandbox.wall.need::<Option<_>>(Need::Variables).ok()??;
        let is_set = |name: &str| names.iter().any(|set| set == name);
        let placeholders = agent.credentials().filter_map(|credential| credential.env.as_deref());
        let mut lacking: Vec<_> = placeholders.filter(|name| !is_set(name)).collect();
        if !is_set("REQUESTS_CA_BUNDLE") {
            lacking.push("REQUESTS_CA_BUNDLE, through which Python's requests and boto3 trust the gateway");
        }
        (!lacking.is_empty())
            .then(|| format!("sandbox {id} needs a restart to get {}", lacking.join(" and ")))
    }
}
