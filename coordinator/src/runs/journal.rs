//! The engine's [`Journal`] in a stream. Each write is a compare-and-set on one subject.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hexfleet_engine::{self as engine, Appended, Claim, Clock, Head, Journal, Outline, Refusal};
use hexfleet_kernel::family::{Found, Relative, RunLookup};
use hexfleet_kernel::run::RunSpec;
use hexfleet_kernel::{Alias, RunId, Timestamp};
use hexfleet_protocol::api::{NewRun, StoryTaken};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::RunRow;

use super::{Mark, RunError, Runs};
use crate::store::{Subject, unavailable};

/// How long a claim on a story holds while its run does not exist.
const STORY_GRACE: Duration = Duration::from_secs(30);

impl RunLookup for Runs {
    type Held = Head;

    fn find(&self, run: &Relative) -> Found<Head> {
        self.index().find(run)
    }
}

#[async_trait]
impl Journal for Runs {
    type Key = RunId;
    type Error = RunError;
    type StoryLock = ();

    fn refuse(refusal: Refusal) -> RunError {
        refusal.into()
    }

    fn is_transient(error: &RunError) -> bool {
        error.is_transient()
    }

    fn clock(&self) -> &dyn Clock {
        &*self.store.clock
    }

    fn key_of(&self, run: &Relative) -> RunId {
        run.id
    }

    async fn head(&self, &run: &RunId) -> Result<Head, RunError> {
        if let Some(live) = self.watch(run).await? {
            return Ok(live.borrow().clone());
        }
        if let Some(why) = self.index().set_aside_for(run) {
            return Err(RunError::Unreadable(why));
        }
        // A finished run adds no entry, so its position does not matter.
        if let Some(record) = self.index().retries.record(run) {
            return Ok(Head { record, position: 0 });
        }
        Ok(Head { record: Arc::new(Record::replay(&self.entries(&run).await?)?), position: 0 })
    }

    async fn catch_up(&self) -> Result<(), RunError> {
        Ok(self.store.catch_up().await?)
    }

    async fn entries(&self, &run: &RunId) -> Result<Vec<Entry>, RunError> {
        let known = self.index().seq(run);
        let import = self.store.history::<Vec<Entry>>(&Subject::Import(run)).await?.pop();
        let mut entries = import.map(|import| import.events).unwrap_or_default();
        entries.extend(self.store.history(&Subject::Run(run)).await?);
        if known > Some(entries.last().map_or(0, |last| last.seq)) {
            return Err(unavailable("a node is behind the journal").into());
        }
        Ok(entries)
    }

    fn story_rows(&self, new: &NewRun) -> Result<Vec<RunRow>, RunError> {
        let index = self.index();
        let rows = index.listing(None).rows().filter(|row| !row.stories.is_empty());
        Ok(rows.filter(|row| index.id_of(&row.run_id) != Some(new.id)).cloned().collect())
    }

    fn copy_of(&self, run: &Relative) -> Result<Option<RunId>, RunError> {
        Ok(self.index().row(run.id).map(|_| run.id))
    }

    async fn outline(&self, &run: &RunId) -> Result<Outline<RunId>, RunError> {
        if self.index().set_aside_for(run).is_some() {
            match self.entries(&run).await {
                Err(RunError::Undecodable(error)) if error.is_newer() => return Err(error.into()),
                Err(error) if error.is_transient() => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        Ok(self.index().outline(run))
    }

    async fn append(
        &self,
        &run: &RunId,
        after: u64,
        entry: &Entry,
    ) -> Result<Option<Arc<Record>>, RunError> {
        let _in_memory = self.watch(run).await?;
        let Appended::Won(position) = self.store.append(&Subject::Run(run), after, entry).await?
        else {
            self.store.catch_up().await?;
            return Ok(None);
        };
        let absorbed = self.absorb(run, position, entry);
        let _ = self.changed.send(run);
        let record = match absorbed {
            Some(record) => record,
            // The follower has taken the entry in already.
            None => self.record(run).await?,
        };
        self.counters.note(entry, &record);
        Ok(Some(record))
    }

    async fn claim_alias(&self, alias: &Alias, claim: &Claim<'_>) -> Result<bool, RunError> {
        if self.index().id_of(alias.as_str()).is_some_and(|holder| holder != claim.run) {
            return Ok(false);
        }
        let has_let_go = |holder, _| claim.is_import && self.index().was_removed(holder);
        self.claim(alias.clone(), claim.run, claim.cause, has_let_go).await
    }

    /// A story is claimed as an alias is. All runs claim in the order of the stories' ids, so that
    /// of two which want the same ones, one gets them all.
    async fn lock_stories(&self, new: &NewRun, by: &Cause) -> Result<(), RunError> {
        for story in new.stories() {
            let project = story.project(&new.prefix).unwrap_or_default();
            let identity = format!("{:?} {project}{}", new.metadata.repository, story.id);
            let name = format!("story-{}", Hasher::of(identity.as_bytes()));
            let has_let_go = |holder, since| {
                let index = self.index();
                match index.row(holder) {
                    Some(row) => !row.holds_story(new, story),
                    None => {
                        index.was_removed(holder) || self.clock().now().since(since) > STORY_GRACE
                    }
                }
            };
            if !self.claim(name.parse().expect("a digest fits"), new.id, by, has_let_go).await? {
                let run = "a run that has just been started".to_owned();
                return Err(Refusal::StoryTaken(StoryTaken { story: story.id.clone(), run }).into());
            }
        }
        Ok(())
    }

    /// A child's blobs are its parent's, so they are held already.
    async fn prepare_child(&self, _: &RunId, child: &mut RunSpec) -> Result<(), RunError> {
        self.name(child, &Actor::Driver.into()).await
    }

    async fn erase(&self, &run: &RunId, by: &Cause) -> Result<u64, RunError> {
        let before = self.store.broker.stored_bytes().await?;
        self.remove_one(run, by).await?;
        Ok(before.saturating_sub(self.store.broker.stored_bytes().await?))
    }
}

impl Runs {
    /// Claims the alias that `spec` has, or gives it the next that is free.
    pub(super) async fn name(&self, spec: &mut RunSpec, cause: &Cause) -> Result<(), RunError> {
        let claim = Claim { run: spec.id, cause, is_import: false, needs_branch: false };
        spec.alias = engine::claim_alias(self, &spec.alias, &claim).await?;
        Ok(())
    }

    /// Returns whether `run` now holds `name`. `has_let_go` is asked about each earlier holder, with
    /// the time of its claim.
    async fn claim(
        &self,
        name: Alias,
        run: RunId,
        cause: &Cause,
        has_let_go: impl Fn(RunId, Timestamp) -> bool,
    ) -> Result<bool, RunError> {
        let (subject, mut seq, mut after) = (Subject::Alias(name), 1, 0);
        loop {
            let entry = self.clock().entry(seq, cause.clone(), [Mark::Claimed { run }]);
            let Appended::Lost(position, other) =
                self.store.append(&subject, after, &entry).await?
            else {
                return Ok(true);
            };
            let Ok(Entry { events: [Mark::Claimed { run: holder }], at, .. }) =
                self.store.unpack::<[Mark; 1]>(&other).await
            else {
                return Ok(false);
            };
            if holder == run || !has_let_go(holder, at) {
                return Ok(holder == run);
            }
            seq += 1;
            after = position;
        }
    }
}
