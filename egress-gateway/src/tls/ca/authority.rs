//! The certificate authority that only sandboxes trust. A host name goes in, and TLS settings come out.
//!
//! Only its key is stored. Each daemon makes a root certificate of its own; as all of them have the
//! same key and name, a renewal strands no sandbox that is already running.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use egress_policy::HostName;
use hashlink::LruCache;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use sha2::{Digest, Sha256};

use crate::tls::trust;

const DAY: u64 = 24 * 60 * 60;
const ROOT_DAYS: u64 = 3650;
const LEAF_DAYS: u64 = 30;
const MAX_LEAVES: usize = 1024;
/// The longest common name that X.509 allows.
const MAX_COMMON_NAME: usize = 64;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    root: CertificateParams,
    /// One key, which is never stored, serves every name.
    leaf_key: (KeyPair, Arc<dyn SigningKey>),
    common: ServerConfig,
    /// Each with the day on which it was made.
    leaves: Mutex<LruCache<HostName, (u64, Arc<ServerConfig>)>>,
}

impl Authority {
    pub(in crate::tls) fn root(&self, now: u64) -> Result<Certificate> {
        Ok(dated(self.root.clone(), now, ROOT_DAYS)?.self_signed(self.issuer.key())?)
    }

    /// Settings with a certificate for `host` that was made today.
    pub(crate) fn server(&self, host: &HostName, now: u64) -> Result<Arc<ServerConfig>> {
        if let Some((_, config)) = self.leaves.lock().get(host).filter(|(day, _)| *day == now / DAY) {
            return Ok(config.clone());
        }
        let certified = CertifiedKey::new(vec![self.leaf(host, now)?.into()], self.leaf_key.1.clone());
        let mut config = self.common.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        let config = Arc::new(config);
        self.leaves.lock().insert(host.clone(), (now / DAY, config.clone()));
        Ok(config)
    }

    pub(super) fn key(&self) -> &KeyPair {
        self.issuer.key()
    }

    pub(super) fn has_key_of(&self, certificate: &[u8]) -> bool {
        let key = self.key().public_key_raw();
        certificate.windows(key.len()).any(|bytes| bytes == key)
    }

    pub(super) fn new(key: KeyPair) -> Result<Authority> {
        let mut root = CertificateParams::default();
        let id = hex::encode(&Sha256::digest(key.public_key_raw())[..4]);
        root.distinguished_name = named(&format!("egress sandbox CA {id}"));
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];

        let (provider, leaf_key) = (trust::provider(), KeyPair::generate()?);
        let signer =
            provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into()))?;
        let mut common = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        common.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        common.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
        common.send_tls13_tickets = 1;
        let issuer = Issuer::new(root.clone(), key);
        let leaves = Mutex::new(LruCache::new(MAX_LEAVES));
        Ok(Authority { issuer, root, leaf_key: (leaf_key, signer), common, leaves })
    }

    fn leaf(&self, host: &HostName, now: u64) -> Result<Certificate> {
        let name = host.as_str();
        let mut leaf = CertificateParams::new([name.to_owned()])?;
        leaf.distinguished_name = named(if name.len() <= MAX_COMMON_NAME { name } else { "egress" });
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(dated(leaf, now, LEAF_DAYS)?.signed_by(&self.leaf_key.0, &self.issuer)?)
    }
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

/// Gives it a serial number of its own, and a life that began yesterday.
fn dated(mut certificate: CertificateParams, now: u64, days: u64) -> Result<CertificateParams> {
    let at = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    (certificate.not_before, certificate.not_after) = (at(now.saturating_sub(DAY)), at(now + days * DAY));
    let mut serial = [0; 16];
    getrandom::fill(&mut serial)?;
    certificate.serial_number = Some(SerialNumber::from_slice(&serial));
    Ok(certificate)
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;
    use crate::tls::ca::Ca;

    const START: u64 = 1_800_000_000;

    #[test]
    fn a_root_from_before_a_restart_verifies_a_leaf_made_a_year_later() {
        let folder = tempfile::tempdir().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(Ca::new(folder.path()).authority().unwrap().root(START).unwrap().into()).unwrap();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), trust::provider()).build().unwrap();

        let (restarted, later) = (Ca::new(folder.path()).authority().unwrap(), START + 365 * DAY);
        let verifies = |made, name: &'static str| {
            let leaf = restarted.leaf(&HostName::parse("docs.example").unwrap(), made).unwrap();
            let now = UnixTime::since_unix_epoch(Duration::from_secs(later));
            verifier.verify_server_cert(leaf.der(), &[], &name.try_into().unwrap(), &[], now).is_ok()
        };
        assert!(verifies(later, "docs.example"));
        assert!(!verifies(later, "other.example"));
        assert!(!verifies(START, "docs.example"));
    }

    #[test]
    fn a_certificate_is_reused_for_a_day_and_then_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let authority = Ca::new(folder.path()).authority().unwrap();
        let at = |now| authority.server(&HostName::parse("docs.example").unwrap(), now).unwrap();
        let first = at(START);
        assert!(Arc::ptr_eq(&first, &at(START + 60)));
        assert!(!Arc::ptr_eq(&first, &at(START + DAY)));
    }
}
