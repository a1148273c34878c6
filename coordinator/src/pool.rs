//! What operators have said of the fleet as a whole. Like a run, it is a fold of one subject.

use std::collections::BTreeMap;
use std::sync::Arc;

use hexfleet_kernel::RunnerName;
use hexfleet_protocol::api::Drain;
use hexfleet_protocol::blobs::Parcel;
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::now;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::store::{Appended, Store, StoreError, Subject};

/// A stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum PoolEvent {
    Drained { runner: RunnerName, drain: Drain },
    Undrained { runner: RunnerName },
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) drained: BTreeMap<RunnerName, Drain>,
    /// Of the last entry: its number, and where it is in the stream.
    seq: u64,
    position: u64,
}

impl Settings {
    fn apply(&mut self, event: PoolEvent) {
        match event {
            PoolEvent::Drained { runner, drain } => drop(self.drained.insert(runner, drain)),
            PoolEvent::Undrained { runner } => drop(self.drained.remove(&runner)),
        }
    }
}

pub(crate) struct Pool {
    store: Store,
    settings: Mutex<Arc<Settings>>,
}

impl Pool {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, settings: Mutex::default() }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    pub(crate) fn take_entry(&self, position: u64, payload: &[u8]) {
        let mut settings = self.settings.lock();
        let settings = Arc::make_mut(&mut settings);
        (settings.seq, settings.position) = (settings.seq + 1, position);
        match Entry::<Parcel<Vec<PoolEvent>>>::decode(payload).map(|entry| entry.events) {
            Ok(Parcel::Inline(events)) => {
                events.into_iter().for_each(|event| settings.apply(event))
            }
            _ => {
                tracing::error!("a setting of the pool is ignored, since it needs a newer hexfleet")
            }
        }
    }

    /// Journals the event that `decide` gives for the latest settings, and returns once it holds here.
    pub(crate) async fn decide<E: From<StoreError>>(
        &self,
        cause: Cause,
        decide: impl Fn(&Settings) -> Result<Option<PoolEvent>, E>,
    ) -> Result<(), E> {
        loop {
            self.store.catch_up().await?;
            let settings = self.settings();
            let Some(event) = decide(&settings)? else { return Ok(()) };
            let entry = Entry::new(settings.seq + 1, now(), cause.clone(), Parcel::Inline([event]));
            if let Appended::Won(_) =
                self.store.append(&Subject::Pool, settings.position, &entry).await?
            {
                return Ok(self.store.catch_up().await?);
            }
        }
    }
}
