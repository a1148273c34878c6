//! The letters that channels have yet to get. Each has a subject of its own in the journal.
//!
//! A letter's id follows from its news and its channel, and its first entry is appended by compare-and-set. So news
//! that is found twice makes one letter. Once a letter is closed, only its last entry is kept, which has none of its text.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use hexfleet_kernel::Timestamp;
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{Actor, Entry};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use uuid::Uuid;

use super::channels::ChannelKey;
use super::message::Message;
use crate::store::{Purge, Store, Subject};

/// The one event of an entry. It is a stored format: add to it, but change nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mark {
    to: ChannelKey,
    #[serde(flatten)]
    step: Step,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Step {
    Queued {
        message: Arc<Message>,
    },
    /// It will be tried again. Only its first failure is journaled.
    Failed {
        why: String,
    },
    Sent,
    Dropped {
        why: String,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Letter {
    pub(super) id: Uuid,
    pub(super) message: Arc<Message>,
    pub(super) has_failed: bool,
    /// Of its last entry: the number, and where that is in the stream.
    last: (u64, u64),
}

/// How one channel's letters have fared.
#[derive(Debug, Clone, Default)]
pub(super) struct Progress {
    pub(super) waiting: usize,
    pub(super) last_sent_at: Option<Timestamp>,
    /// The latest, unless a letter has been sent since.
    pub(super) failure: Option<(Timestamp, String)>,
}

#[derive(Default)]
struct Tray {
    letters: VecDeque<Letter>,
    progress: Progress,
}

pub(crate) struct Outbox {
    store: Store,
    trays: Mutex<HashMap<ChannelKey, Tray>>,
    /// Wakes the courier.
    pub(super) queued: Notify,
}

impl Tray {
    fn apply(&mut self, id: Uuid, step: Step, at: Timestamp, last: (u64, u64)) {
        match step {
            Step::Queued { message } => {
                self.letters.push_back(Letter { id, message, has_failed: false, last })
            }
            Step::Failed { why } => {
                if let Some(letter) = self.letters.iter_mut().find(|letter| letter.id == id) {
                    (letter.has_failed, letter.last) = (true, last);
                }
                self.progress.failure = Some((at, why));
            }
            Step::Sent => {
                self.letters.retain(|letter| letter.id != id);
                (self.progress.last_sent_at, self.progress.failure) = (Some(at), None);
            }
            Step::Dropped { why } => {
                self.letters.retain(|letter| letter.id != id);
                self.progress.failure = Some((at, why));
            }
        }
        self.progress.waiting = self.letters.len();
    }
}

impl Outbox {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, trays: Mutex::default(), queued: Notify::new() }
    }

    pub(crate) fn take_entry(&self, id: Uuid, position: u64, payload: &[u8]) {
        let Ok(Entry { seq, at, events: Parcel::Inline([Mark { to, step }]), .. }) =
            Entry::<Parcel<[Mark; 1]>>::decode(payload)
        else {
            return tracing::error!("a notification is ignored, since it needs a newer hexfleet");
        };
        self.trays.lock().entry(to).or_default().apply(id, step, at, (seq, position));
        self.queued.notify_one();
    }

    pub(super) fn progress_of(&self, key: &ChannelKey) -> Progress {
        self.trays.lock().get(key).map(|tray| tray.progress.clone()).unwrap_or_default()
    }

    pub(super) fn channels_with_letters(&self) -> Vec<ChannelKey> {
        let trays = self.trays.lock();
        let waiting = trays.iter().filter(|(_, tray)| !tray.letters.is_empty());
        waiting.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn oldest_for(&self, key: &ChannelKey) -> Option<Letter> {
        self.trays.lock().get(key)?.letters.front().cloned()
    }

    /// Does nothing if `to` has had a letter about `news`.
    pub(super) async fn queue(
        &self,
        news: Uuid,
        to: &ChannelKey,
        message: Message,
    ) -> Result<(), BlobError> {
        let person = to.person.as_ref().map_or("", |person| person.as_str());
        let subject =
            Subject::Outbox(Uuid::new_v5(&news, format!("{person}/{}", to.name).as_bytes()));
        if self.store.last_position(&subject).await? == 0 {
            let mark = Mark { to: to.clone(), step: Step::Queued { message: Arc::new(message) } };
            self.store.append_next(&subject, None, Actor::Driver.into(), [mark]).await?;
        }
        Ok(())
    }

    /// Does nothing if another leader has marked the letter meanwhile.
    pub(super) async fn mark(
        &self,
        letter: &Letter,
        to: &ChannelKey,
        step: Step,
    ) -> Result<(), BlobError> {
        let closes = matches!(step, Step::Sent | Step::Dropped { .. });
        let (subject, mark) = (Subject::Outbox(letter.id), Mark { to: to.clone(), step });
        let cause = Actor::Driver.into();
        if self.store.append_next(&subject, Some(letter.last), cause, [mark]).await? && closes {
            // The letter is closed whether or not its text is gone.
            let _ = self.store.purge(&subject, Purge::AllButLast).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn stored_marks_fold_to_what_still_waits_even_if_a_letters_first_entry_is_gone() {
        let mut tray = Tray::default();
        let mut apply = |id: u128, mut mark: Value| {
            mark["to"] = json!({ "person": null, "name": "dev" });
            let Mark { step, .. } = serde_json::from_value(mark).unwrap();
            tray.apply(Uuid::from_u128(id), step, Timestamp(1), (1, 1));
            let ids = Vec::from_iter(tray.letters.iter().map(|letter| letter.id.as_u128()));
            (ids, tray.progress.failure.clone().map(|(_, why)| why).unwrap_or_default())
        };
        let message = json!({ "kind": "test", "at_ms": 0, "headline": "", "detail": "", "links": [], "data": {} });
        let queued = json!({ "type": "queued", "message": message });
        assert_eq!(apply(9, json!({ "type": "sent" })), (vec![], String::new()));
        apply(1, queued.clone());
        apply(2, queued);
        assert_eq!(apply(1, json!({ "type": "failed", "why": "503" })), (vec![1, 2], "503".into()));
        assert_eq!(apply(1, json!({ "type": "dropped", "why": "old" })), (vec![2], "old".into()));
        assert_eq!(apply(2, json!({ "type": "sent" })), (vec![], String::new()));
    }
}
