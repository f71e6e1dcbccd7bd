//! The policy's receivers, with their secrets read and their trust settled.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use egress_gateway::proxy::Proxy;
use egress_gateway::tls::trust;
use egress_policy::{AlertEvent, AlertFormat, AlertTarget, HostName, Secret};
use egress_session::Fault;
use egress_system::policy_file::{FileAccess, LoadedPolicy};
use egress_system::secret_file;
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use tokio_rustls::TlsConnector;
use url::Url;

#[derive(Default)]
pub(crate) struct Targets(pub(super) Vec<Target>);

pub(super) struct Target {
    /// Names its outbox. It stays the same when a secret is replaced within its file.
    pub(super) id: String,
    pub(super) format: AlertFormat,
    events: Vec<AlertEvent>,
    /// `None` while one of its files cannot be used. Its alerts then wait in its outbox.
    pub(super) endpoint: Option<Endpoint>,
}

pub(super) struct Endpoint {
    /// Only its host may be shown: the rest is often the secret.
    pub(super) url: Url,
    /// A name, or an address with no brackets.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) routing_key: Option<String>,
    pub(super) authorization: Option<HeaderValue>,
    pub(super) tls: Option<TlsConnector>,
    pub(super) proxy: Option<Proxy>,
}

impl Targets {
    /// Each receiver that cannot be used gives a fault.
    pub(crate) fn load(policy: &LoadedPolicy) -> (Self, Vec<Fault>) {
        let (mut targets, mut faults) = (Vec::<Target>::new(), Vec::new());
        for (number, setting) in (1..).zip(policy.alerts()) {
            let endpoint = Endpoint::load(setting, Proxy::of(policy), &policy.files).map_err(|error| {
                let message =
                    format!("entry {number} of `alerts` gets none: {error:#}; mend that and reload");
                faults.push(Fault { agent: None, file: None, message });
            });
            let identity = serde_json::json!((&setting.webhook, setting.format, &setting.routing_key));
            let mut id = hex::encode(&Sha256::digest(identity.to_string())[..8]);
            while targets.iter().any(|earlier| earlier.id == id) {
                id.push('+');
            }
            targets.push(Target {
                id,
                format: setting.format,
                events: setting.events.clone(),
                endpoint: endpoint.ok(),
            });
        }
        (Self(targets), faults)
    }
}

impl Target {
    /// A receiver that keeps incidents open always hears of the thaw that ends a freeze.
    pub(super) fn wants(&self, event: AlertEvent) -> bool {
        let resolves = matches!(self.format, AlertFormat::Pagerduty | AlertFormat::Alertmanager);
        self.events.contains(&event)
            || (resolves && event == AlertEvent::Thaw && self.wants(AlertEvent::Freeze))
    }
}

impl Endpoint {
    fn load(setting: &AlertTarget, proxy: Option<Proxy>, files: &FileAccess) -> Result<Self> {
        let url = Url::parse(&reveal(files, &setting.webhook)?).ok();
        let mut url = url
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .context("the webhook should be a URL that starts with https:// or http://")?;
        if setting.format == AlertFormat::Alertmanager && url.path() == "/" {
            url.set_path("/api/v2/alerts");
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let direct = |proxy: &Proxy| {
            host == "localhost" || proxy.bypasses(HostName::parse(&host).ok().as_ref(), host.parse().ok())
        };
        Ok(Self {
            port: url.port_or_known_default().unwrap_or_default(),
            routing_key: setting.routing_key.as_ref().map(|key| reveal(files, key)).transpose()?,
            authorization: authorization(files, &url, setting.token.as_ref())?,
            tls: (url.scheme() == "https").then(|| connector(files, setting.ca.as_deref())).transpose()?,
            proxy: proxy.filter(|proxy| !direct(proxy)),
            host,
            url,
        })
    }
}

fn reveal(files: &FileAccess, secret: &Secret) -> Result<String> {
    match secret {
        Secret::Inline(text) => Ok(text.clone()),
        Secret::File(path) => secret_file::read(files, path),
    }
}

fn connector(files: &FileAccess, ca: Option<&Path>) -> Result<TlsConnector> {
    Ok(Arc::new(trust::client_config(files, ca)?).into())
}

fn authorization(files: &FileAccess, url: &Url, token: Option<&Secret>) -> Result<Option<HeaderValue>> {
    let value = match (token, url.username(), url.password()) {
        (Some(token), ..) => format!("Bearer {}", reveal(files, token)?),
        (None, "", None) => return Ok(None),
        (None, user, password) => {
            let pair = format!("{user}:{}", password.unwrap_or_default());
            format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair))))
        }
    };
    Ok(Some(value.try_into().context("the token cannot be sent in a header")?))
}
