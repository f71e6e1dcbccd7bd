//! Makes a new sandbox trust the gateway, wherever its runtimes look for roots. The host's files never change.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use egress_policy::Agent;

use super::authority::Authority;
use super::java;
use crate::control::protocol::{GATEWAY_ROOT, Plan, SHARE_INSIDE};
use crate::daemon::{Daemon, now};

/// Where distributions keep their PEM bundle.
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// For runtimes that bring roots of their own, and take a whole bundle in their place.
const BUNDLE_VARIABLES: [&str; 9] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CURL_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// For those that take further roots beside their own.
const ROOT_VARIABLES: [&str; 2] = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];
const PLACEHOLDER: &str = "placeholder-that-egress-replaces";

pub(crate) fn prepare(daemon: &Daemon, agent: &Agent, plan: &mut Plan) -> Result<()> {
    if !agent.inspects_payloads() {
        return Ok(());
    }
    let root = Authority::get(&daemon.instance.state_dir)?.root(now())?;
    let bundles = existing(BUNDLES.map(PathBuf::from));
    let mut bundle =
        bundles.first().map(fs::read).transpose().context("reading the host's roots")?.unwrap_or_default();
    bundle.extend(format!("\n{}", root.pem()).bytes());

    let bundle_inside = share(plan, "ca-bundle.pem", &bundle)?;
    let root_inside = share(plan, GATEWAY_ROOT, root.pem().as_bytes())?;
    plan.replaced.extend(bundles.into_iter().map(|path| ("ca-bundle.pem".to_owned(), path)));
    plan.environment.extend(BUNDLE_VARIABLES.map(|name| (name.to_owned(), bundle_inside.clone())));
    plan.environment.extend(ROOT_VARIABLES.map(|name| (name.to_owned(), root_inside.clone())));

    share(plan, "cacerts", &java::from_bundle(&bundle))?;
    for (number, path) in existing(java::stores()).into_iter().enumerate() {
        let name = match fs::read(&path).ok().and_then(|store| java::with_root(&store, root.der())) {
            Some(store) => {
                share(plan, &format!("cacerts-{number}"), &store).map(|_| format!("cacerts-{number}"))?
            }
            None => "cacerts".to_owned(),
        };
        plan.replaced.push((name, path));
    }

    let placeholders = agent.credentials().filter_map(|credential| credential.env.clone());
    plan.environment.extend(placeholders.map(|name| (name, PLACEHOLDER.to_owned())));
    let files: BTreeSet<_> = agent.credentials().map(|credential| &credential.file).collect();
    plan.warnings.extend(files.into_iter().filter(|file| is_exposed(file)).map(|file| {
        format!("{} is hidden only until it is replaced; make it readable by root alone", file.display())
    }));
    Ok(())
}

/// Renaming a new file into place takes away the mount that hid the old one.
fn is_exposed(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.uid() != 0 || file.mode() & 0o044 != 0)
}

/// The files behind these paths, in order and each once.
fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = BTreeSet::new();
    let real = paths.into_iter().filter_map(|path| path.canonicalize().ok());
    real.filter(|path| path.is_file() && seen.insert(path.clone())).collect()
}

/// Puts a file in the sandbox's shared folder, and returns its path inside.
fn share(plan: &Plan, name: &str, content: &[u8]) -> Result<String> {
    let path = plan.share.join(name);
    fs::write(&path, content)
        .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o644)))
        .with_context(|| format!("writing {}", path.display()))?;
    Ok(Path::new(SHARE_INSIDE).join(name).display().to_string())
}
