//! Which server's result a binding may use. Tools are named without their server, so one server must not be able
//! to answer for another's tool of the same name.

use std::collections::BTreeSet;

use egress_content::tools::ExactJson;

use super::memory::{Key, Memory, Witness};

/// What is charged for a tool's name beyond its letters.
const NAME_OVERHEAD: usize = 32;

/// Where a call goes, and a result comes from.
#[derive(Clone, Copy)]
pub(crate) struct Server<'a> {
    pub(crate) witness: Witness,
    /// The URL of an HTTP server, or the hash by which `egress mcp` names a stdio one.
    pub(crate) name: &'a str,
}

/// The tools that a server has listed, or has given a result of.
#[derive(Default)]
pub(super) struct Offer {
    tools: BTreeSet<String>,
    /// Whether the last page of its list was seen, so that a tool which is not here is another server's.
    is_listed: bool,
}

/// Why no result can be used.
pub(super) enum Missing {
    NoResult,
    NotListed,
    Ambiguous,
}

impl Server<'_> {
    /// The caller of `egress gate`.
    pub(crate) const PLAIN_FUNCTIONS: Server<'static> = Server { witness: Witness::Sandbox, name: "" };
}

impl Missing {
    /// Goes on from a sentence that says which result is needed.
    pub(super) fn explanation(&self) -> &'static str {
        match self {
            Missing::NoResult => "",
            Missing::NotListed => {
                "; another server's result counts only once this server's tools were listed"
            }
            Missing::Ambiguous => "; several other servers have that tool, so none of their results counts",
        }
    }
}

impl Memory {
    pub(super) fn note_offer<'a>(
        &self,
        server: Server<'_>,
        tools: impl Iterator<Item = &'a str>,
        ends_list: bool,
    ) {
        let (key, offers) = (Key::of(server.name), &mut self.of(server.witness).lock().offers);
        let mut offer = offers.remove(key).unwrap_or_default();
        offer.tools.extend(tools.map(str::to_owned));
        offer.is_listed |= ends_list;
        let size = offer.tools.iter().map(|tool| tool.len() + NAME_OVERHEAD).sum();
        offers.insert(key, offer, size);
    }

    /// Keeps a field of a result of `tool`, or with `None` forgets that of an earlier result.
    pub(super) fn keep_field(&self, server: Server<'_>, tool: &str, slot: Key, field: Option<ExactJson>) {
        let key = Key::of((Key::of(server.name), slot));
        let Some(field) = field else {
            self.of(server.witness).lock().values.remove(key);
            return;
        };
        let size = field.to_string().len();
        self.of(server.witness).lock().values.insert(key, field, size);
        self.note_offer(server, [tool].into_iter(), false);
    }

    /// A field of an earlier result of `tool`, for a call to `server`. It is that server's own result or, if that
    /// server has no such tool, the result of the only server that has.
    pub(super) fn field(&self, server: Server<'_>, tool: &str, slot: Key) -> Result<ExactJson, Missing> {
        let own = (server.witness, Key::of(server.name));
        let kept = |(witness, server): (Witness, Key)| {
            self.of(witness).lock().values.get(Key::of((server, slot))).cloned().ok_or(Missing::NoResult)
        };
        if let Ok(field) = kept(own) {
            return Ok(field);
        }
        let mut sources = self.servers_with(tool, Witness::Gateway);
        if server.witness == Witness::Sandbox {
            sources.extend(self.servers_with(tool, Witness::Sandbox));
        }
        let is_listed = server.name == Server::PLAIN_FUNCTIONS.name
            || self.of(server.witness).lock().offers.get(own.1).is_some_and(|offer| offer.is_listed);
        match sources[..] {
            [] => Err(Missing::NoResult),
            _ if sources.contains(&own) => Err(Missing::NoResult),
            _ if !is_listed => Err(Missing::NotListed),
            [only] => kept(only),
            _ => Err(Missing::Ambiguous),
        }
    }

    fn servers_with(&self, tool: &str, witness: Witness) -> Vec<(Witness, Key)> {
        let offers = &self.of(witness).lock().offers;
        offers.iter().filter(|(_, offer)| offer.tools.contains(tool)).map(|(key, _)| (witness, key)).collect()
    }
}
