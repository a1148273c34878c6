//! Tells people's and the team's channels of endings, questions and budget holds.
//!
//! The leader reads the journal through a feed, which exists only while some channel does. `sources.rs` finds the
//! news in an entry, and `news.rs` words that. `gatherer.rs` puts a letter for each channel that may hear it into the
//! outbox, and `courier.rs` sends each channel's letters in order, so that no receiver waits for another.

mod batch_questions;
mod channels;
mod courier;
mod gatherer;
mod message;
mod news;
mod outbox;
mod reach;
mod setup;
mod sources;

use std::time::Duration;

pub(crate) use self::channels::{ChannelKey, Channels};
pub(crate) use self::courier::deliver;
pub(crate) use self::gatherer::gather;
pub(crate) use self::outbox::Outbox;
pub use self::reach::NotifyOptions;
pub(crate) use self::reach::Reach;
pub(crate) use self::setup::{ChannelError, list, remove, set, test};

/// Older news is no longer sent.
const NEWS_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
