//! Decides whether a server might go to the network for the URI of an MCP resource.

/// Schemes whose authority is a host to connect to. A server's own scheme, as in `notes://today`, is not one.
const NETWORK_SCHEMES: &[&str] = &[
    "http", "https", "ws", "wss", "ftp", "ftps", "sftp", "ssh", "smb", "nfs", "dav", "davs", "gopher",
    "ldap", "ldaps", "s3", "gs",
];

/// Whether the URI is a network address or holds one, as `git+https://…` and `view:http%3A//…` do.
pub fn is_remote_uri(uri: &str) -> bool {
    // URL parsers drop these characters, and take a backslash for a slash.
    let kept = uri.chars().filter(|c| !c.is_whitespace() && !c.is_control());
    let uri = kept.collect::<String>().to_ascii_lowercase();
    let uri = uri.replace("%3a", ":").replace("%2f", "/").replace('\\', "/");
    let names_scheme = |(colon, _): (usize, &str)| {
        let before = &uri[..colon];
        let scheme = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        NETWORK_SCHEMES.contains(&scheme) && (scheme == before || uri[colon..].starts_with(":/"))
    };
    let file_host = uri.strip_prefix("file://").and_then(|rest| rest.split('/').next());
    uri.starts_with("//")
        || file_host.is_some_and(|host| host.contains('.') || host.starts_with('['))
        || uri.match_indices(':').any(names_scheme)
}
