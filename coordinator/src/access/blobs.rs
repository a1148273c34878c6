//! Who has a right to a blob: those who may see a run that names it, and those who have uploaded it.
//!
//! A blob that someone has no right to is, for them, not stored. So their client uploads it if it
//! has the content, and that gives them the right.

use std::collections::BTreeSet;

use hexfleet_kernel::{BlobId, Person, Run};
use hexfleet_protocol::blobs::{BlobError, BlobStore};
use hexfleet_protocol::to_raw_json;
use hexfleet_protocol::view::ScopeId;
use serde::Serialize;

use super::Sight;
use crate::Shared;
use crate::store::{StoreError, Uploader};

/// The scopes of the runs that name each blob.
#[derive(Default)]
pub(crate) struct BlobScopes(BTreeSet<(ShortId, ScopeId)>);

/// Half of a SHA-256 takes half the memory, and nobody can make content that has a chosen one.
type ShortId = [u8; 16];

fn short(id: &BlobId) -> ShortId {
    let mut bytes = ShortId::default();
    hex::decode_to_slice(&id.as_str()[..32], &mut bytes).expect("a blob's id is in hex");
    bytes
}

impl BlobScopes {
    pub(crate) fn add<'a>(&mut self, ids: impl IntoIterator<Item = &'a BlobId>, scope: ScopeId) {
        self.0.extend(ids.into_iter().map(|id| (short(id), scope)));
    }

    pub(crate) fn of(&self, id: &BlobId) -> impl Iterator<Item = ScopeId> {
        let id = short(id);
        self.0.range((id, ScopeId::FIRST)..=(id, ScopeId::LAST)).map(|(_, scope)| *scope)
    }
}

/// Each string in `json` that looks like a blob's id. So no field is missed, even one that is new.
pub(crate) fn blob_ids_in(json: &str) -> impl Iterator<Item = BlobId> {
    json.split('"').filter(|text| text.len() == 64).filter_map(|text| text.parse().ok())
}

impl Shared {
    pub(crate) async fn has_right_to(
        &self,
        id: &BlobId,
        person: &Person,
        sight: &Sight,
    ) -> Result<bool, StoreError> {
        let is_named = || {
            self.pool.settings().team.has_harness(id)
                || self.runs.index().scopes_naming(id).any(|scope| sight.sees(scope))
        };
        if !sight.is_limited()
            || is_named()
            || self.store.was_uploaded_by(id, Uploader::Person(person)).await?
        {
            return Ok(true);
        }
        // Another replica may have shown the caller a run that this one has yet to take in.
        self.store.catch_up().await?;
        Ok(is_named())
    }

    /// A run's attempts read what it names, so a request may name only what its caller has a right to.
    pub(crate) async fn check_may_name(
        &self,
        request: &impl Serialize,
        person: &Person,
        sight: &Sight,
    ) -> Result<(), BlobError> {
        if !sight.is_limited() {
            return Ok(());
        }
        let named: BTreeSet<_> = blob_ids_in(to_raw_json(request).get()).collect();
        for id in named {
            if !self.has_right_to(&id, person, sight).await? && self.store.contains(&id).await? {
                return Err(BlobError::Missing(id));
            }
        }
        Ok(())
    }

    /// The same for a report on the open attempt of `run`, whose runner may be trusted with no other work.
    pub(crate) async fn check_may_report(
        &self,
        run: &Run,
        ids: &[&BlobId],
    ) -> Result<(), BlobError> {
        if ids.is_empty() || !self.pool.settings().guards_blobs() {
            return Ok(());
        }
        let (intent, run) = (run.intent(), run.spec().id);
        for &id in ids {
            let is_known = intent.iter().any(|intent| intent.blobs().any(|own| own == id))
                || self.runs.index().scope_names(run, id);
            if !is_known && !self.store.was_uploaded_by(id, Uploader::Run(run)).await? {
                return Err(BlobError::Missing(id.clone()));
            }
        }
        Ok(())
    }
}
