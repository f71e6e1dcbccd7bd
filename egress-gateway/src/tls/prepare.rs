//! Makes a new sandbox trust the gateway, wherever its runtimes look for roots.

use std::path::Path;

use anyhow::{Context, Result};
use egress_policy::Agent;
use egress_proto::Plan;
use egress_proto::paths::{GATEWAY_ROOT, SHARE_INSIDE};
use egress_system::clock::now;

use super::ca::{BUNDLE, Ca};

/// For runtimes that take further roots beside their own.
const ROOT_VARIABLES: [&str; 2] = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];
/// For runtimes that take a bundle in place of their default roots.
const BUNDLE_VARIABLES: [&str; 3] =
    ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "SSL_CERT_FILE"];
/// These also outrank roots that a client was configured with, such as the `verify` of a `requests` session.
/// They can break a client, so only a sandbox that has a payload rule gets them.
///
/// `AWS_CA_BUNDLE` is in no list: the AWS SDKs for Go refuse it when a program brings its own HTTP client,
/// and boto3 falls back on `REQUESTS_CA_BUNDLE`.
const OVERRIDING_VARIABLES: [&str; 5] = [
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CURL_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
];
const PLACEHOLDER: &str = "placeholder-that-egress-replaces";

/// `may_change` says that the agent can gain a payload rule while the sandbox runs. A running program
/// cannot be given a root, so such a sandbox gets it from the start.
pub fn prepare(ca: &Ca, agent: &Agent, uid: u32, may_change: bool, plan: &mut Plan) -> Result<()> {
    if !agent.inspects_payloads() {
        if may_change && let Err(error) = share_roots(ca, uid, false, plan) {
            plan.warnings.push(format!("a payload rule that is added later will need a restart: {error:#}"));
        }
        return Ok(());
    }
    share_roots(ca, uid, true, plan)?;
    let placeholders = agent.credentials().filter_map(|credential| credential.env.clone());
    plan.environment.extend(placeholders.map(|name| (name, PLACEHOLDER.to_owned())));
    Ok(())
}

fn share_roots(ca: &Ca, uid: u32, needed: bool, plan: &mut Plan) -> Result<()> {
    let stores = ca.stores(now())?;
    stores.share(plan, uid, needed).context("giving the sandbox the gateway's root")?;
    let mut point = |variables: &[&str], file: &str| {
        let path = Path::new(SHARE_INSIDE).join(file).display().to_string();
        plan.environment.extend(variables.iter().map(|name| (name.to_string(), path.clone())));
    };
    point(&ROOT_VARIABLES, GATEWAY_ROOT);
    // On a host with no roots, the bundle would take away those that a runtime brings.
    if needed || stores.has_host_roots() {
        point(&BUNDLE_VARIABLES, BUNDLE);
    }
    if needed {
        point(&OVERRIDING_VARIABLES, BUNDLE);
    }
    Ok(())
}
