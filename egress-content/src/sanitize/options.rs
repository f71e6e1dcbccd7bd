//! What the operator lets through: link hosts, and images from a store of their own.

use std::sync::Arc;

use super::destination::is_remote;
use crate::tools::Address;

/// The default lets nothing remote through.
#[derive(Clone)]
pub struct Options {
    links: Option<Arc<HostPredicate>>,
    /// Pairs of a source prefix and its place in the store, both ending in `/`, longest source first.
    images: Arc<Vec<(String, String)>>,
    pub(super) max_block: usize,
    pub(super) include_code: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} cannot be an image prefix: use a form like https://host/folder/, with no query")]
pub struct ImageMapError(String);

type HostPredicate = dyn Fn(&Address) -> bool + Send + Sync;

impl Default for Options {
    fn default() -> Self {
        Self { links: None, images: Arc::default(), max_block: Self::MAX_BLOCK, include_code: false }
    }
}

impl Options {
    /// The default for [`Self::max_block`].
    pub const MAX_BLOCK: usize = 4 << 20;

    /// Keeps `http` and `https` links, never images, to the addresses that `allows` accepts.
    pub fn allow_links(self, allows: impl Fn(&Address) -> bool + Send + Sync + 'static) -> Self {
        Self { links: Some(Arc::new(allows)), ..self }
    }

    /// Points images below the URL `from` at `store`, a URL or an absolute path, and keeps those
    /// that are already there. Only a plain file path is carried over, and never a query.
    pub fn map_images(mut self, from: &str, store: &str) -> Result<Self, ImageMapError> {
        let folder = |prefix: &str, valid: bool| {
            let plain = prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/:%".contains(&byte));
            let folder = format!("{}/", prefix.trim_end_matches('/'));
            (valid && plain).then_some(folder).ok_or_else(|| ImageMapError(prefix.to_owned()))
        };
        let local = store.starts_with('/') && !is_remote(store);
        let pair = (
            folder(from, Address::parse(from).is_ok())?,
            folder(store, local || Address::parse(store).is_ok())?,
        );
        let images = Arc::make_mut(&mut self.images);
        images.push(pair);
        images.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
        Ok(self)
    }

    /// The most bytes held back while waiting for the end of a block.
    pub fn max_block(self, max_block: usize) -> Self {
        Self { max_block, ..self }
    }

    /// Treats code like any other text, for output that is not rendered as Markdown.
    pub fn include_code(self, include_code: bool) -> Self {
        Self { include_code, ..self }
    }

    pub(super) fn allows_any(&self) -> bool {
        self.links.is_some() || !self.images.is_empty()
    }

    pub(super) fn allows_link(&self, url: &str) -> bool {
        // A renderer may end a bare URL at an odd label, and so link a shorter name.
        let plain = |host: &str| !host.contains('_') && !host.contains("-.") && !host.contains("..");
        self.links
            .as_ref()
            .is_some_and(|allows| Address::parse(url).is_ok_and(|to| plain(&to.host) && allows(&to)))
    }

    pub(super) fn is_stored(&self, url: &str) -> bool {
        self.images.iter().any(|(_, store)| url.strip_prefix(store).is_some_and(is_file_path))
    }

    /// The image's URL in the operator's store, if a mapping covers it.
    pub(super) fn stored(&self, url: &str) -> Option<String> {
        let url = url.split(['?', '#']).next()?;
        let mut places = self.images.iter().flat_map(|(from, store)| [(store, store), (from, store)]);
        places.find_map(|(prefix, store)| {
            url.strip_prefix(prefix).filter(|path| is_file_path(path)).map(|path| format!("{store}{path}"))
        })
    }
}

/// Whether the path stays below its folder, and cannot spell a URL for the store to follow.
fn is_file_path(path: &str) -> bool {
    path.len() <= 256
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte))
        && path.split('/').all(|segment| !segment.is_empty() && !segment.starts_with('.'))
}
