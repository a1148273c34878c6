//! Where browsers reach the board. Every link is made here, so that the board works under a path prefix.

use std::sync::OnceLock;

use hexfleet_coordinator::PublicUrl;

/// A process serves one board.
static PUBLIC_URL: OnceLock<PublicUrl> = OnceLock::new();

pub(crate) fn set_public_url(url: &PublicUrl) {
    PUBLIC_URL.get_or_init(|| url.clone());
}

pub(super) fn public_url() -> Option<&'static PublicUrl> {
    PUBLIC_URL.get()
}

/// `path` is that of a route, and begins with a slash.
pub(super) fn link(path: &str) -> String {
    format!("{}{path}", public_url().map_or("", PublicUrl::prefix))
}
