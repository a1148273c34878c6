//! The channels that people have set: a fold of the subject `notify.settings`. Their URLs are in the vault.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use hexfleet_kernel::{Group, Person, Timestamp, text};
use hexfleet_protocol::api::audit::{AuditAction, AuditRecord};
use hexfleet_protocol::api::channels::{ChannelName, Format, Topic};
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{Cause, Entry};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::audit::Audit;
use crate::audit::records::Draft;
use crate::store::{Store, StoreError, Subject};

/// A stored format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ChannelKey {
    /// Absent for one of the team's.
    pub(crate) person: Option<Person>,
    pub(crate) name: ChannelName,
}

/// What a person has chosen. It is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub(super) format: Format,
    pub(super) on: BTreeSet<Topic>,
    pub(super) groups: BTreeSet<Group>,
    pub(super) set_by: Person,
    /// An admin has chosen the URL, so it may lead to a private address.
    pub(super) is_trusted: bool,
    /// Names its URL in the vault. Each `set` has its own, so two at once cannot mix their settings.
    pub(super) secret: Uuid,
}

/// A stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ChannelEvent {
    /// It replaces any channel that has the same key.
    Set {
        key: ChannelKey,
        subscription: Subscription,
    },
    Removed {
        key: ChannelKey,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Channel {
    pub(super) subscription: Subscription,
    pub(super) set_at: Timestamp,
    /// It hears only of the entries after this position.
    pub(super) since: u64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Directory {
    pub(super) channels: BTreeMap<ChannelKey, Channel>,
    /// The position from which on there has always been some channel. Absent while there is none.
    pub(super) heard_since: Option<u64>,
    /// Of the last entry: its number, and where it is in the stream.
    last: (u64, u64),
}

pub(crate) struct Channels {
    store: Store,
    audit: Arc<Audit>,
    directory: Mutex<Arc<Directory>>,
}

impl fmt::Display for ChannelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.person {
            Some(person) => write!(f, "the channel {} of {person}", self.name),
            None => write!(f, "the team's channel {}", self.name),
        }
    }
}

impl Subscription {
    pub(super) fn name_in_vault(&self) -> String {
        // A secret's name has no dot, so no attempt can ask for this one.
        format!("channel.{}", self.secret)
    }
}

impl Directory {
    fn apply(&mut self, event: ChannelEvent, at: Timestamp, position: u64) {
        match event {
            ChannelEvent::Set { key, subscription } => {
                let since = self.channels.get(&key).map_or(position, |earlier| earlier.since);
                self.channels.insert(key, Channel { subscription, set_at: at, since });
                self.heard_since.get_or_insert(position);
            }
            ChannelEvent::Removed { key } => {
                self.channels.remove(&key);
                if self.channels.is_empty() {
                    self.heard_since = None;
                }
            }
        }
    }
}

impl Channels {
    pub(crate) fn new(store: Store, audit: Arc<Audit>) -> Self {
        Self { store, audit, directory: Mutex::default() }
    }

    pub(super) fn directory(&self) -> Arc<Directory> {
        Arc::clone(&self.directory.lock())
    }

    pub(super) fn get(&self, key: &ChannelKey) -> Option<Channel> {
        self.directory.lock().channels.get(key).cloned()
    }

    pub(crate) fn take_entry(&self, position: u64, payload: &[u8]) {
        let mut directory = self.directory.lock();
        let directory = Arc::make_mut(&mut directory);
        directory.last = (directory.last.0 + 1, position);
        let read = Entry::<Parcel<Vec<ChannelEvent>>>::decode(payload);
        let Ok((entry, Parcel::Inline(events))) = read.map(|entry| (entry.with(()), entry.events))
        else {
            return tracing::error!("a channel is ignored, since it needs a newer hexfleet");
        };
        self.audit.add(position, || events.iter().map(|event| audited(&entry, event)).collect());
        for event in events {
            directory.apply(event, entry.at, position);
        }
    }

    /// Journals the event that `decide` gives for the latest channels, and returns those as they were before it.
    pub(super) async fn decide<E: From<StoreError> + From<BlobError>>(
        &self,
        cause: Cause,
        decide: impl Fn(&Directory) -> Result<Option<ChannelEvent>, E>,
    ) -> Result<Arc<Directory>, E> {
        self.store.catch_up().await?;
        loop {
            let before = self.directory();
            let Some(event) = decide(&before)? else { return Ok(before) };
            let last = Some(before.last);
            if self.store.append_next(&Subject::Channels, last, cause.clone(), [event]).await? {
                return Ok(before);
            }
        }
    }
}

fn audited(entry: &Entry<()>, event: &ChannelEvent) -> AuditRecord {
    let (key, detail) = match event {
        ChannelEvent::Set { key, subscription: Subscription { on, groups, .. } } => {
            let reading = text::listed(groups).map(|groups| format!(", reading as {groups}"));
            (key, format!("set {key}, for {}{}", text::some_of(on), reading.unwrap_or_default()))
        }
        ChannelEvent::Removed { key } => (key, format!("removed {key}")),
    };
    Draft::of(entry).about(key.person.clone()).record(AuditAction::Secret, detail)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// In the stored format, which must stay readable.
    fn event(kind: &str, name: &str) -> ChannelEvent {
        let subscription = json!({
            "format": "slack", "on": ["ending"], "groups": [], "set_by": "ann", "is_trusted": false,
            "secret": Uuid::nil(),
        });
        let key = json!({ "person": "ann", "name": name });
        serde_json::from_value(json!({ "type": kind, "key": key, "subscription": subscription }))
            .unwrap()
    }

    #[test]
    fn a_replaced_channel_misses_nothing_and_the_feed_lasts_as_long_as_any_channel() {
        let mut directory = Directory::default();
        let mut apply = |kind, name, position| {
            directory.apply(event(kind, name), Timestamp(0), position);
            (directory.heard_since, Vec::from_iter(directory.channels.values().map(|c| c.since)))
        };
        assert_eq!(apply("set", "a", 10), (Some(10), vec![10]));
        assert_eq!(apply("set", "b", 20), (Some(10), vec![10, 20]));
        assert_eq!(apply("set", "b", 30), (Some(10), vec![10, 20]));
        assert_eq!(apply("removed", "a", 40), (Some(10), vec![20]));
        assert_eq!(apply("removed", "b", 50), (None, vec![]));
        assert_eq!(apply("set", "b", 60), (Some(60), vec![60]));
    }
}
