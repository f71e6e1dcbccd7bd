//! The requests with which an MCP client signs in and out. No server can take one of them for JSON-RPC, so they
//! pass the tool gate, though not the rule's scan or Rego.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use crate::codec::head;
use crate::inspect::Objection;
use crate::tools::malformed;

/// One of these is in each request for a token (RFC 6749), to revoke one (RFC 7009), and to begin a device flow
/// or a pushed authorisation (RFC 8628 and 9126).
const FORM_FIELDS: [&str; 3] = ["grant_type=", "token=", "client_id="];

/// The client metadata of RFC 7591 and 7592, and of OpenID Connect's registration, by how their names begin.
const CLIENT_METADATA: &[&str] = &[
    "application_type",
    "authorization_",
    "backchannel_",
    "client_",
    "contacts",
    "default_",
    "dpop_",
    "frontchannel_",
    "grant_types",
    "id_token_",
    "initiate_login_uri",
    "jwks",
    "logo_uri",
    "policy_uri",
    "post_logout_redirect_uris",
    "redirect_uris",
    "request_object_",
    "request_uris",
    "require_",
    "resource",
    "response_types",
    "scope",
    "sector_identifier_uri",
    "software_",
    "subject_type",
    "tls_client_",
    "token_endpoint_",
    "tos_uri",
    "userinfo_",
];

pub(super) fn is_form(headers: &HeaderMap, body: &[u8]) -> bool {
    let is_form =
        |value| head::text(value).to_ascii_lowercase().starts_with("application/x-www-form-urlencoded");
    let is_oauth = |field: &[u8]| FORM_FIELDS.iter().any(|name| field.starts_with(name.as_bytes()));
    headers.get(CONTENT_TYPE).is_some_and(is_form)
        && body.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'{')
        && body.split(|byte| *byte == b'&').any(is_oauth)
}

/// Whether the body registers a client. Other members would make it a way to call any JSON API of the host.
pub(super) fn is_registration(body: &Value) -> Result<bool, Objection> {
    let registers = body["redirect_uris"].is_array() || body["grant_types"].is_array();
    let Some(members) = body.as_object().filter(|_| registers) else { return Ok(false) };
    match members.keys().find(|key| !CLIENT_METADATA.iter().any(|start| key.starts_with(start))) {
        Some(key) => {
            Err(malformed(format_args!("{key:?} is not a member of an OAuth client's registration")))
        }
        None => Ok(true),
    }
}
