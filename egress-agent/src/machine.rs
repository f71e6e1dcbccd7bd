//! The machine and its clock, as sessions see them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use egress_gateway::Host;
use egress_helper::protocol::Call;
use egress_policy::{Agent, HostName};
use egress_session::{Clock, Machine};

use crate::helper::Helper;

pub(crate) struct ThisMachine {
    pub(crate) host: Arc<Host>,
    /// Knows the users, whose database is outside the daemon's jail.
    pub(crate) helper: Arc<Helper>,
}

impl Machine for ThisMachine {
    fn pinned_for(&self, agent: &Agent) -> Vec<(HostName, IpAddr)> {
        self.host.pinned_for(agent)
    }

    fn is_own(&self, ip: IpAddr) -> bool {
        self.host.is_own(ip)
    }

    fn listening_ports(&self) -> Arc<BTreeSet<u16>> {
        self.host.listening_ports()
    }

    fn uid_of(&self, user: &str) -> Option<u32> {
        self.helper.ask(&Call::Uid { user: user.into() }).ok()?
    }

    fn user_name(&self, uid: u32) -> String {
        self.helper.ask(&Call::UserName { uid }).unwrap_or_else(|_| uid.to_string())
    }
}

impl Clock for ThisMachine {
    fn time(&self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }

    fn boot_time(&self) -> u64 {
        egress_system::clock::boot_time()
    }
}
