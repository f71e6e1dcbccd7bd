//! What the gateways of all sandboxes share.

use std::path::Path;
use std::sync::Arc;

use crate::relay::pipes::Pipes;
use crate::resolver::Host;
use crate::resources::quotas::Pools;
use crate::tls::ca::Ca;
use crate::tls::trust::ClientConfigs;

pub struct Shared {
    pub ca: Ca,
    /// How this machine resolves names.
    pub host: Arc<Host>,
    pub(crate) client_configs: ClientConfigs,
    pub(crate) pipes: Pipes,
    pub(crate) pools: Pools,
}

impl Shared {
    pub fn new(state_dir: &Path) -> Self {
        let (host, client_configs, pipes, pools) = Default::default();
        Self { ca: Ca::new(state_dir), host, client_configs, pipes, pools }
    }
}
