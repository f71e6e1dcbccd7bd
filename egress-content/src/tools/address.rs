//! Parses a URL, and refuses it unless every parser would read the same host from it.

use url::Url;

/// Where an `http` or `https` URL leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// In lower case and without a final dot. An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("it is not a whole http or https URL")]
    NotHttp,
    #[error(
        "it has a user name, a backslash, white space or a disguised host, on which URL parsers disagree"
    )]
    Ambiguous,
}

impl Address {
    /// Parses as a browser does, and then insists that the host was written the way it came out.
    /// That refuses everything a browser repairs and another parser might read differently.
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        let url = Url::parse(text).map_err(|_| AddressError::NotHttp)?;
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host_str(), url.port_or_known_default())
        else {
            return Err(AddressError::NotHttp);
        };
        let written = text.get(url.scheme().len()..).and_then(|rest| rest.strip_prefix("://"));
        let written = written.and_then(|rest| rest.split(['/', '?', '#']).next()).unwrap_or_default();
        let plain = written.strip_suffix(&format!(":{port}")).unwrap_or(written).eq_ignore_ascii_case(host)
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._[]:".contains(&byte))
            && !text.contains(|c: char| c == '\\' || c.is_whitespace() || c.is_control());
        if !plain {
            return Err(AddressError::Ambiguous);
        }
        Ok(Self { host: host.strip_suffix('.').unwrap_or(host).to_owned(), port })
    }
}
