//! The addresses that one connection may be dialled at.

use std::net::IpAddr;

use egress_policy::HostName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Route {
    pub(crate) host: Option<HostName>,
    pub(crate) port: u16,
    /// The address that is tried first.
    pub(crate) first: IpAddr,
    pub(crate) others: Vec<IpAddr>,
}
