//! Keeps running sandboxes able to trust the gateway and the host's roots, and says so when one cannot.

use std::fs;

use egress_gateway::tls::ca::HostBundle;
use egress_policy::Agent;
use egress_proto::Reply;
use egress_proto::paths::{ENVIRONMENT_INSIDE, GATEWAY_ROOT};

use super::Daemon;
use crate::sandbox::Sandbox;

/// What the last look at the files found, so that each change is acted on once.
#[derive(Default)]
pub(super) struct TrustFiles {
    host_bundle: Option<HostBundle>,
    key_is_unwritable: bool,
}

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
                && self.shared.ca.has_replaced_key_of(&sandbox.share())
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

    /// Restores a lost key, and passes the host's new roots on to running sandboxes.
    pub(super) fn follow_trust_files(&self, last: &mut TrustFiles) {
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
            Err(error) if !last.key_is_unwritable => {
                let message = format!("running sandboxes will not trust the next daemon: {error:#}");
                self.fault(None, Some(&file), message);
            }
            _ => {}
        }
        last.key_is_unwritable = restored.is_err();

        let bundle = HostBundle::find();
        if let Some(bundle) = bundle.as_ref().filter(|_| bundle != last.host_bundle) {
            for sandbox in self.sandboxes.all() {
                if let Err(error) = bundle.add_to(&sandbox.share()) {
                    tracing::warn!("sandbox {} did not get the host's new roots: {error}", sandbox.id());
                }
            }
        }
        last.host_bundle = bundle;
    }

    /// What the sandbox lacks for the payload rules that its agent now has, and can get only from a restart.
    pub(super) fn lacks_for_payload_rules(&self, sandbox: &Sandbox, agent: &Agent) -> Option<String> {
        let (id, share) = (sandbox.id(), sandbox.share());
        if !agent.inspects_payloads() {
            return None;
        }
        if !share.join(GATEWAY_ROOT).exists() || self.shared.ca.has_replaced_key_of(&share) {
            return Some(format!("sandbox {id} cannot use HTTPS on payload rules until it is restarted"));
        }
        let listing = fs::read(sandbox.init_process().join("root").join(&ENVIRONMENT_INSIDE[1..])).ok()?;
        let is_set = |name: &str| {
            listing.split(|byte| *byte == 0).any(|entry| entry.starts_with(format!("{name}=").as_bytes()))
        };
        let placeholders = agent.credentials().filter_map(|credential| credential.env.as_deref());
        let mut lacking: Vec<_> = placeholders.filter(|name| !is_set(name)).collect();
        if !is_set("REQUESTS_CA_BUNDLE") {
            lacking.push("REQUESTS_CA_BUNDLE, through which Python's requests and boto3 trust the gateway");
        }
        (!lacking.is_empty())
            .then(|| format!("sandbox {id} needs a restart to get {}", lacking.join(" and ")))
    }
}
