//! Which certificate authorities the daemon believes when it connects out.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use egress_system::policy_file::FileAccess;
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

const MAX_PEM_BYTES: u64 = 16 << 20;

/// A TLS client that trusts the certificates in the PEM file `ca`, or else the host's roots.
pub fn client_config(files: &FileAccess, ca: Option<&Path>) -> Result<ClientConfig> {
    let certificates = match ca {
        Some(path) => {
            read_pem(files, path).with_context(|| format!("reading the `ca` file {}", path.display()))?
        }
        None => files.host_roots()?.into_iter().map(CertificateDer::from).collect(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(
        !roots.is_empty(),
        "there are no roots to verify servers with; install ca-certificates or set `ca`"
    );
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// With post-quantum key exchange, which the client whose TLS the gateway ends may have counted on.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn read_pem(files: &FileAccess, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = io::read_to_string(files.open(path)?.take(MAX_PEM_BYTES))?;
    let pem = text.trim_start_matches('\u{feff}').as_bytes();
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

/// How long roots are used before their files are read again.
const ROOTS_FRESH_FOR: Duration = Duration::from_secs(60);

/// The TLS settings that have lately been made for servers.
#[derive(Default)]
pub(crate) struct ClientConfigs(Mutex<Vec<Made>>);

struct Made {
    /// With whose rights the `ca` was read.
    files: FileAccess,
    ca: Option<PathBuf>,
    at: Instant,
    configs: [Arc<ClientConfig>; 2],
}

impl ClientConfigs {
    /// Settings without and with an offer of HTTP/2. They share their roots and their sessions to resume.
    pub(crate) fn get(&self, files: &FileAccess, ca: Option<&Path>) -> Result<[Arc<ClientConfig>; 2]> {
        let mut made = self.0.lock();
        made.retain(|made| made.at.elapsed() < ROOTS_FRESH_FOR);
        if let Some(made) = made.iter().find(|made| made.files == *files && made.ca.as_deref() == ca) {
            return Ok(made.configs.clone());
        }
        let common = client_config(files, ca)?;
        let configs = [&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
            let mut config = common.clone();
            config.alpn_protocols = protocols.iter().map(|name| Vec::from(*name)).collect();
            Arc::new(config)
        });
        made.push(Made {
            files: files.clone(),
            ca: ca.map(Into::into),
            at: Instant::now(),
            configs: configs.clone(),
        });
        Ok(configs)
    }
}
