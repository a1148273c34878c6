//! The pool's own journal, and people's secrets.

mod people;
mod settings;
mod team;
mod vault;

use std::sync::Arc;

use hexfleet_engine::Appended;
use hexfleet_ops::project::TeamLayer;
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{Cause, Entry};
use parking_lot::Mutex;

pub(crate) use self::people::{Account, Issued, SignOn, Source, Token, TokenKind};
pub(crate) use self::settings::{PoolEvent, Settings};
pub(crate) use self::vault::{Vault, VaultError};
use crate::audit::{Audit, records};
use crate::store::{Store, StoreError, Subject};

pub(crate) struct Pool {
    store: Store,
    audit: Arc<Audit>,
    settings: Mutex<Arc<Settings>>,
    /// The latest version of the team's config that has been read from its blob.
    team_layer: Mutex<Arc<TeamLayer>>,
}

impl Pool {
    pub(crate) fn new(store: Store, audit: Arc<Audit>) -> Self {
        Self { store, audit, settings: Mutex::default(), team_layer: Mutex::default() }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    pub(crate) fn take_entry(&self, position: u64, payload: &[u8]) {
        let mut settings = self.settings.lock();
        let settings = Arc::make_mut(&mut settings);
        settings.seq += 1;
        settings.position = position;
        match Entry::<Parcel<Vec<PoolEvent>>>::decode(payload)
            .map(|entry| (entry.with(()), entry.events))
        {
            Ok((envelope, Parcel::Inline(events))) => {
                let records = events.iter().map(|event| records::of_pool(&envelope, event));
                self.audit.add(position, || records.collect());
                events.into_iter().for_each(|event| settings.apply(event, &envelope))
            }
            _ => {
                tracing::error!("a setting of the pool is ignored, since it needs a newer hexfleet")
            }
        }
    }

    /// Journals the event that `decide` gives for the latest settings, and returns once it holds here.
    pub(crate) async fn decide<E: From<StoreError> + From<BlobError>>(
        &self,
        cause: Cause,
        decide: impl Fn(&Settings) -> Result<Option<PoolEvent>, E>,
    ) -> Result<(), E> {
        loop {
            self.store.catch_up().await?;
            let settings = self.settings();
            let Some(event) = decide(&settings)? else { return Ok(()) };
            let entry = self.store.clock.entry(settings.seq + 1, cause.clone(), [event]);
            if let Appended::Won(_) =
                self.store.append(&Subject::Pool, settings.position, &entry).await?
            {
                return Ok(self.store.catch_up().await?);
            }
        }
    }
}
