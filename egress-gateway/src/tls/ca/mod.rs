//! The certificate authority of inspected TLS.
//!
//! ```text
//! ca/key.pem ─▶ Authority ─┬─▶ a certificate for each inspected host
//!                          └─▶ the root, which the helper puts in each sandbox's trust stores
//! ```

mod authority;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use egress_proto::paths::GATEWAY_ROOT;
use egress_system::files::{make_folder, replace_file_durably};
use parking_lot::Mutex;
use rcgen::KeyPair;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub(crate) use authority::Authority;

/// One instance's authority. It is opened at its first use, as many daemons never need it.
pub struct Ca {
    folder: PathBuf,
    authority: Mutex<Option<Arc<Authority>>>,
    root: Mutex<Option<Vec<u8>>>,
}

impl Ca {
    pub(crate) fn new(state_dir: &Path) -> Self {
        Self { folder: state_dir.join("ca"), authority: Mutex::default(), root: Mutex::default() }
    }

    pub fn key_file(&self) -> PathBuf {
        self.folder.join("key.pem")
    }

    /// Makes a new key if the file is missing or damaged. [`Ca::key_is_damaged`] tells the latter beforehand.
    pub fn authority(&self) -> Result<Arc<Authority>> {
        let mut opened = self.authority.lock();
        if let Some(authority) = &*opened {
            return Ok(authority.clone());
        }
        let key = match self.read_key()? {
            Some(key) => key,
            None => {
                let key = KeyPair::generate()?;
                self.write_key(&key)?;
                key
            }
        };
        Ok(opened.insert(Arc::new(Authority::new(key)?)).clone())
    }

    /// Whether the file is there and holds no key.
    pub fn key_is_damaged(&self) -> bool {
        self.key_file().exists() && matches!(self.read_key(), Ok(None))
    }

    /// Writes the key in use to its file again if that has lost it, and says whether it had.
    pub fn restore_key(&self) -> Result<bool> {
        let Some(authority) = self.authority.lock().clone() else { return Ok(false) };
        if self.read_key()?.is_some() {
            return Ok(false);
        }
        self.write_key(authority.key()).map(|()| true)
    }

    /// The certificate for sandboxes to trust, in DER. It is the same throughout this daemon's life.
    pub fn root(&self, now: u64) -> Result<Vec<u8>> {
        let mut made = self.root.lock();
        if let Some(root) = &*made {
            return Ok(root.clone());
        }
        Ok(made.insert(self.authority()?.root(now)?.der().to_vec()).clone())
    }

    /// Whether the sandbox with this shared folder was given the root of a key that is no longer in use.
    pub fn has_replaced_key_of(&self, share: &Path) -> bool {
        CertificateDer::from_pem_file(share.join(GATEWAY_ROOT))
            .is_ok_and(|root| self.authority().is_ok_and(|authority| !authority.has_key_of(&root)))
    }

    /// `None` if the file is missing or holds no key.
    fn read_key(&self) -> Result<Option<KeyPair>> {
        match fs::read(self.key_file()) {
            Ok(pem) => Ok(KeyPair::from_pem(&String::from_utf8_lossy(&pem)).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("reading {}", self.key_file().display())),
        }
    }

    fn write_key(&self, key: &KeyPair) -> Result<()> {
        make_folder(&self.folder, 0o700).with_context(|| format!("making {}", self.folder.display()))?;
        replace_file_durably(&self.key_file(), key.serialize_pem().as_bytes())
    }
}
