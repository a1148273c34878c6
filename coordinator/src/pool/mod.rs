//! The pool's own journal, and people's secrets.

mod settings;
mod vault;

use std::sync::Arc;

use hexfleet_protocol::blobs::Parcel;
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::now;
use parking_lot::Mutex;

pub(crate) use self::settings::{PoolEvent, Settings};
pub(crate) use self::vault::{Vault, VaultError};
use crate::store::{Appended, Store, StoreError, Subject};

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
        match Entry::<Parcel<Vec<PoolEvent>>>::decode(payload)
            .map(|entry| (entry.with(()), entry.events))
        {
            Ok((envelope, Parcel::Inline(events))) => {
                events.into_iter().for_each(|event| settings.apply(event, &envelope))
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
