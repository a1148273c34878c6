//! The team's config. The pool's journal has a line for each version, and names the blobs of its files.

use std::sync::Arc;

use hexfleet_engine::Appended;
use hexfleet_kernel::BlobId;
use hexfleet_ops::project::TeamLayer;
use hexfleet_ops::team::{self, TeamFolder};
use hexfleet_ops::{Error, Notices};
use hexfleet_protocol::api::team::{TeamConfig, TeamFiles, TeamPush, TeamVersion};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::retry::retry;
use serde::{Deserialize, Serialize};

use super::PoolEvent;
use crate::store::{Subject, Use, unavailable};
use crate::{Coordinator, ELECTION_PATIENCE, Shared};

/// A stored format. A sweep spares each blob that an entry names, so it names the harness too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TeamConfigSet {
    /// It is that of the latest version if a coordinator's folder has come to hold just the same files.
    pub(crate) version: u32,
    files: BlobId,
    harness: Option<BlobId>,
    pub(crate) changes: String,
    /// It comes from a coordinator's `--team-config`, and not from a push.
    pub(crate) is_loaded: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct TeamVersions {
    /// Oldest first.
    stored: Vec<Stored>,
    /// The files that a coordinator has loaded last, whatever has been pushed since.
    last_loaded: Option<BlobId>,
}

#[derive(Debug, Clone)]
struct Stored {
    view: TeamVersion,
    harness: Option<BlobId>,
    /// Where its entry is in the stream.
    position: u64,
}

impl TeamVersions {
    pub(super) fn apply(&mut self, set: TeamConfigSet, entry: &Entry<()>, position: u64) {
        let TeamConfigSet { version, files, harness, changes, is_loaded } = set;
        if is_loaded {
            self.last_loaded = Some(files.clone());
        }
        if self.latest().is_none_or(|latest| latest.version < version) {
            let pushed_by = (!is_loaded).then(|| entry.cause.actor.to_string());
            let view = TeamVersion { version, at_ms: entry.at, pushed_by, digest: files, changes };
            self.stored.push(Stored { view, harness, position });
        }
    }

    /// Latest first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &TeamVersion> {
        self.stored.iter().rev().map(|stored| &stored.view)
    }

    pub(crate) fn latest(&self) -> Option<&TeamVersion> {
        self.all().next()
    }

    /// The version that was in force at `position` of the stream.
    pub(crate) fn at(&self, position: u64) -> Option<&TeamVersion> {
        self.stored.iter().rfind(|stored| stored.position <= position).map(|stored| &stored.view)
    }

    /// Everyone's runs have such a harness, so everyone has a right to it.
    pub(crate) fn has_harness(&self, id: &BlobId) -> bool {
        self.stored.iter().any(|stored| stored.harness.as_ref() == Some(id))
    }
}

impl Shared {
    /// The team's config as this replica knows it now. It is empty if there has never been one.
    pub(crate) async fn team_layer(&self) -> Result<Arc<TeamLayer>, BlobError> {
        self.team_layer_of(self.pool.settings().team.latest()).await
    }

    pub(crate) async fn team_layer_of(
        &self,
        version: Option<&TeamVersion>,
    ) -> Result<Arc<TeamLayer>, BlobError> {
        let Some(TeamVersion { version, digest, .. }) = version else { return Ok(Arc::default()) };
        let (version, known) = (Some(*version), Arc::clone(&self.pool.team_layer.lock()));
        if known.version == version {
            return Ok(known);
        }
        let files = self.store.blobs().get_json(digest).await?;
        let layer = Arc::new(TeamLayer::from(TeamConfig { version, files }));
        if known.version < version {
            *self.pool.team_layer.lock() = Arc::clone(&layer);
        }
        Ok(layer)
    }

    /// Checks `files`, and makes them the next version unless the latest has them. Files that are
    /// `is_loaded` count only if they differ from those that were loaded last, so that a restart
    /// undoes no push.
    pub(crate) async fn set_team_config(
        &self,
        files: TeamFiles,
        is_loaded: bool,
        cause: Cause,
    ) -> Result<TeamPush, Error> {
        let (blobs, notices) = (self.store.blobs(), Notices::default());
        let files = team::accepted(files, &blobs, &notices).await?;
        let digest = blobs.put_json(&files).await?;
        self.store
            .hold_all([&digest].into_iter().chain(&files.harness).collect(), Use::Team)
            .await?;

        loop {
            self.store.catch_up().await.map_err(BlobError::from)?;
            let settings = self.pool.settings();
            let latest = settings.team.latest();
            let is_latest = latest.is_some_and(|latest| latest.digest == digest);
            let is_done = if is_loaded {
                settings.team.last_loaded.as_ref() == Some(&digest)
            } else {
                is_latest
            };
            if let Some(current) = latest.filter(|_| is_done).cloned() {
                return Ok(TeamPush { current, is_new: false, warnings: notices.warnings() });
            }
            let set = TeamConfigSet {
                version: latest.map_or(0, |latest| latest.version) + u32::from(!is_latest),
                files: digest.clone(),
                harness: files.harness.clone(),
                changes: team::changes(&self.team_layer_of(latest).await?.files, &files),
                is_loaded,
            };
            let entry = self.store.clock.entry(
                settings.seq + 1,
                cause.clone(),
                [PoolEvent::TeamConfigSet(set)],
            );
            let appended = self.store.append(&Subject::Pool, settings.position, &entry).await?;
            // Once it is stored, another admin's push may follow at once, and must not be undone.
            if let Appended::Won(position) = appended {
                self.store.catch_up().await.map_err(BlobError::from)?;
                let current = self.pool.settings().team.at(position).cloned();
                let current =
                    current.ok_or_else(|| BlobError::from(unavailable("the journal is behind")))?;
                return Ok(TeamPush { current, is_new: !is_latest, warnings: notices.warnings() });
            }
        }
    }
}

impl Coordinator {
    /// For `--team-config`. Every replica may do this at every start.
    pub async fn load_team_config(&self, folder: &TeamFolder) -> Result<(), Error> {
        let load = || async {
            let files = folder.store_harness(&self.shared.store.blobs()).await?.clone();
            self.shared.set_team_config(files, true, Actor::Driver.into()).await
        };
        let is_outage = |error: &Error| matches!(error, Error::Blob(BlobError::Unavailable(_)));
        let TeamPush { current, is_new, .. } = retry(ELECTION_PATIENCE, is_outage, load).await?;
        let version = current.version;
        match current.pushed_by.filter(|_| current.digest != folder.files.digest()) {
            _ if is_new => tracing::info!("loaded --team-config as version {version}"),
            Some(admin) => tracing::warn!(
                "--team-config has not changed since it was loaded, so version {version} stays, which {admin} has pushed since"
            ),
            None => tracing::info!("--team-config has the files of version {version}"),
        }
        Ok(())
    }
}
