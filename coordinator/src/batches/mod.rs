//! Batches: reading them from the journal, and adding decisions to it.
//!
//! One entry holds all of a batch, so it starts whole or not at all. The leader then makes its runs.

mod keeper;
mod retries;
mod rollout;
mod state;
mod view;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use hexfleet_kernel::plan::MAX_PROMPT_BYTES;
use hexfleet_kernel::run::{BatchPosition, Disposition};
use hexfleet_kernel::{BatchId, Person, text};
use hexfleet_protocol::api::batches::{BatchCommand, BatchRequest, MAX_TASKS, NewBatch, Workload};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::Cause;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::keeper::{keep, remove_emptied};
pub(crate) use self::state::{Batch, BatchEvent};
use crate::access::Sight;
use crate::audit::{Audit, records};
use crate::runs::index::Index;
use crate::runs::{RunError, Runs};
use crate::scheduler::BatchGate;
use crate::store::{Store, StoreError, Subject, Use, unavailable};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BatchError {
    #[error("no batch is called {0:?}; `hexfleet batch list` lists them")]
    Unknown(String),
    /// The batch is there, and the caller must not learn even that.
    #[error("{}", Self::Unknown(.0.clone()))]
    Hidden(String),
    #[error("{0:?} could be {1}; give more of the id")]
    Ambiguous(String, String),
    #[error("only its owner may give a batch other work, since that runs with their secrets")]
    NotOwner,
    /// The command does not apply to the batch as it is now.
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Run(#[from] RunError),
}

impl From<BlobError> for BatchError {
    fn from(error: BlobError) -> Self {
        Self::Run(error.into())
    }
}

impl From<StoreError> for BatchError {
    fn from(error: StoreError) -> Self {
        Self::Run(error.into())
    }
}

impl Batch {
    /// Its counts and its tasks tell of all its runs, so only those who may see all of them see it.
    pub(crate) fn is_visible(&self, sight: &Sight) -> bool {
        sight.sees_work(Some(&self.owner), &*self.repositories)
    }

    pub(crate) fn check_may_get_work_from(&self, person: &Person) -> Result<(), BatchError> {
        if self.owner == *person { Ok(()) } else { Err(BatchError::NotOwner) }
    }
}

pub(crate) struct Batches {
    store: Store,
    audit: Arc<Audit>,
    known: Mutex<HashMap<BatchId, Arc<Batch>>>,
    removed: Mutex<HashSet<BatchId>>,
    changed: Notify,
}

impl Batches {
    pub(crate) fn new(store: Store, audit: Arc<Audit>) -> Self {
        Self {
            store,
            audit,
            known: Mutex::default(),
            removed: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub(crate) async fn take_entry(
        &self,
        id: BatchId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        let entry = match self.store.unpack::<Vec<BatchEvent>>(payload).await {
            Ok(entry) => entry,
            Err(error) if error.is_transient() => return Err(unavailable(error)),
            Err(error) => {
                tracing::error!("the batch {id} is set aside, and its runs wait: {error}");
                self.known.lock().remove(&id);
                return Ok(());
            }
        };
        let (envelope, mut known) = (entry.with(()), self.known.lock());
        for event in entry.events.iter().cloned() {
            match (event, known.get_mut(&id)) {
                (BatchEvent::Created { batch, owner }, _) => {
                    drop(known.insert(id, Arc::new(Batch::new(*batch, owner, &envelope))))
                }
                (BatchEvent::Removed, _) => {
                    known.remove(&id);
                    self.removed.lock().insert(id);
                }
                (event, Some(batch)) => Arc::make_mut(batch).apply(event, &envelope),
                (_, None) => {}
            }
        }
        if let Some(batch) = known.get_mut(&id).map(Arc::make_mut) {
            batch.seq = envelope.seq;
            batch.position = position;
            batch.requests.extend(envelope.cause.request);
            self.audit.learn_batch(batch.id, &batch.alias);
            self.audit.add(position, || records::of_batch(&entry, batch));
        }
        self.changed.notify_one();
        Ok(())
    }

    pub(crate) fn get(&self, id: BatchId) -> Option<Arc<Batch>> {
        self.known.lock().get(&id).cloned()
    }

    pub(crate) fn was_removed(&self, id: BatchId) -> bool {
        self.removed.lock().contains(&id)
    }

    /// Those of `owner`, or everyone's, latest first.
    pub(crate) fn list(&self, owner: Option<&Person>) -> Vec<Arc<Batch>> {
        let mut batches: Vec<_> = self.known.lock().values().cloned().collect();
        batches.retain(|batch| owner.is_none_or(|owner| batch.owner == *owner));
        batches.sort_by_key(|batch| std::cmp::Reverse((batch.created_at, batch.id)));
        batches
    }

    /// The same, of those that are in `sight`.
    pub(crate) fn list_for(&self, owner: Option<&Person>, sight: &Sight) -> Vec<Arc<Batch>> {
        let mut batches = self.list(owner);
        batches.retain(|batch| batch.is_visible(sight));
        batches
    }

    /// `name` is `last`, a UUID, or a part of one id. The caller's own batches are looked at first.
    pub(crate) async fn find(&self, name: &str, sight: &Sight) -> Result<Arc<Batch>, BatchError> {
        self.store.catch_up().await?;
        match self.find_within(name, sight) {
            Err(BatchError::Unknown(name))
                if self.find_within(&name, &sight.unlimited()).is_ok() =>
            {
                Err(BatchError::Hidden(name))
            }
            found => found,
        }
    }

    fn find_within(&self, name: &str, sight: &Sight) -> Result<Arc<Batch>, BatchError> {
        let unknown = || BatchError::Unknown(name.to_owned());
        if name == "last" {
            return self.list_for(sight.own(), sight).into_iter().next().ok_or_else(unknown);
        }
        for mut batches in [self.list_for(sight.own(), sight), self.list_for(None, sight)] {
            batches.retain(|batch| {
                batch.alias.as_str().contains(name) || batch.id.to_string() == name
            });
            match &batches[..] {
                [] => {}
                [only] => return Ok(Arc::clone(only)),
                several => {
                    let ids = text::some_of(several.iter().map(|batch| &batch.alias));
                    return Err(BatchError::Ambiguous(name.to_owned(), ids));
                }
            }
        }
        Err(unknown())
    }

    pub(crate) fn gate(&self, id: BatchId, runs: &Runs) -> Option<BatchGate> {
        Some(self.get(id)?.gate(&runs.index()))
    }

    /// Safe to repeat.
    pub(crate) async fn create(
        &self,
        new: NewBatch,
        owner: Person,
        runs: &Runs,
        cause: Cause,
    ) -> Result<Arc<Batch>, BatchError> {
        let id = new.id;
        self.admit(&new.work, id, &owner, runs).await?;
        let created = BatchEvent::Created { batch: Box::new(new), owner };
        self.store.append_next(&Subject::Batch(id), None, cause, [created]).await?;
        self.get(id).ok_or_else(|| {
            BatchError::Rejected("that id is a removed batch's; choose another".to_owned())
        })
    }

    /// Checks every task as its run will be checked, and keeps its files.
    async fn admit(
        &self,
        work: &Workload,
        id: BatchId,
        owner: &Person,
        runs: &Runs,
    ) -> Result<(), RunError> {
        if !(1..=MAX_TASKS).contains(&work.tasks.len()) {
            return Err(RunError::Refused(format!("a batch has 1 to {MAX_TASKS} tasks")));
        }
        let mut checked = BTreeSet::new();
        for (position, task) in work.tasks.iter().enumerate() {
            let wrong =
                |why: &dyn std::fmt::Display| RunError::Refused(format!("row {}: {why}", task.row));
            work.templates.get(task.template).ok_or_else(|| wrong(&"there is no such template"))?;
            // Tasks of one template differ in nothing else that could be wrong.
            if checked.insert(task.template) || task.prompt.len() > MAX_PROMPT_BYTES {
                runs.check(state::new_run(work, owner, BatchPosition { id, task: position }))
                    .map_err(|error| wrong(&error))?;
            }
        }
        let blobs =
            work.templates.iter().flat_map(|template| template.plan.blobs(template.files.as_ref()));
        Ok(self.store.hold_all(blobs.collect(), Use::Batch(id)).await?)
    }

    pub(crate) async fn command(
        &self,
        batch: &Batch,
        request: &BatchRequest,
        runs: &Runs,
        cause: Cause,
    ) -> Result<Arc<Batch>, BatchError> {
        if let BatchCommand::Retry { work: Some(work), .. } = &request.command {
            self.admit(work, batch.id, &batch.owner, runs).await?;
        }
        self.decide(batch.id, cause, |batch| events_for(request, batch, &runs.index())).await?;
        self.get(batch.id).ok_or_else(|| BatchError::Unknown(batch.alias.to_string()))
    }

    /// Journals the events that `decide` gives for the latest state, and returns once they hold here.
    async fn decide(
        &self,
        id: BatchId,
        cause: Cause,
        decide: impl Fn(&Batch) -> Result<Vec<BatchEvent>, BatchError>,
    ) -> Result<(), BatchError> {
        loop {
            let batch = self.get(id).ok_or_else(|| BatchError::Unknown(id.to_string()))?;
            let is_repeat = cause.request.is_some_and(|request| batch.requests.contains(&request));
            let events = if is_repeat { Vec::new() } else { decide(&batch)? };
            let (subject, last) = (Subject::Batch(id), Some((batch.seq, batch.position)));
            if events.is_empty()
                || self.store.append_next(&subject, last, cause.clone(), events).await?
            {
                return Ok(());
            }
        }
    }
}

fn events_for(
    request: &BatchRequest,
    batch: &Batch,
    index: &Index,
) -> Result<Vec<BatchEvent>, BatchError> {
    let reject = |why: &str| Err(BatchError::Rejected(why.to_owned()));
    let (counts, is_cancelled) = (batch.counts(index), batch.cancelled_by.is_some());
    let has_ended = counts.ended() == counts.total;
    let mut events = Vec::new();
    let BatchRequest { max, max_open, budget, .. } = request;
    if max.is_some() || max_open.is_some() || !budget.is_empty() {
        events.push(BatchEvent::Limited { max: *max, budget: budget.clone(), max_open: *max_open });
    }
    // A resume that lifts some other pause, or changes a limit, says nothing about the canary.
    let rollout = batch.rollout_gate(index);
    let only_waits = events.is_empty() && batch.gate(index).closed.is_none();
    if request.command == BatchCommand::Resume
        && rollout.is_canary_on
        && (only_waits || rollout.canary_failure.is_some())
    {
        events.push(BatchEvent::CanaryLifted);
    }
    let event = match &request.command {
        BatchCommand::Cancel if (is_cancelled && batch.spared.is_empty()) || has_ended => {
            return Ok(Vec::new());
        }
        BatchCommand::Cancel => return Ok(vec![BatchEvent::Cancelled]),
        BatchCommand::Pause | BatchCommand::Resume if is_cancelled || has_ended => {
            return reject(
                "it has ended; `batch --retry-failed` starts what did not succeed again",
            );
        }
        BatchCommand::Pause if batch.paused.is_some() => return Ok(Vec::new()),
        BatchCommand::Pause => return Ok(vec![BatchEvent::Paused { why: None }]),
        BatchCommand::Resume if batch.gate(index).closed.is_none() => None,
        BatchCommand::Resume => {
            Some(BatchEvent::Resumed { overrules: batch.common_failure(index).is_some() })
        }
        BatchCommand::Retry { .. } if is_cancelled && !has_ended => {
            return reject("it is still being cancelled; `batch wait` for it first");
        }
        BatchCommand::Retry { work: Some(work), .. }
            if work.tasks.len() != batch.work.tasks.len() =>
        {
            return reject("it has other tasks than these");
        }
        BatchCommand::Retry { work: Some(_), continues: false }
            if counts.waiting > counts.following =>
        {
            return reject(
                "its waiting runs have the earlier files and config; `batch cancel` it first, and this then starts those again too",
            );
        }
        BatchCommand::Retry { work, continues } => {
            let is_due = |run| match batch.standing(run, index).1 {
                None | Some(Disposition::Succeeded) => false,
                Some(Disposition::Cancelled) => is_cancelled,
                Some(_) => true,
            };
            // A run that goes on finishes the same push, and makes no second one.
            let has_pushed = |run| {
                index.spend.summary(run).is_some_and(|run| run.may_have_pushed)
                    && !(*continues && index.row(run).is_some())
            };
            let due = batch.runs().enumerate().filter(|&(_, run)| is_due(run) && !has_pushed(run));
            let tasks: Vec<_> = due.map(|(task, _)| task).collect();
            if tasks.is_empty() {
                return reject(if batch.work.left_out.is_empty() {
                    "none of its runs has failed without pushing its work"
                } else {
                    "none of its runs has failed without pushing its work; for the repositories that were left out, start another batch"
                });
            }
            let work = work.clone();
            Some(if *continues {
                BatchEvent::Continued { tasks, work }
            } else {
                BatchEvent::Retried { tasks, work }
            })
        }
    };
    match batch.reaches(batch.budget.with(&request.budget), index) {
        Some(why) => reject(&format!("{why}; raise that with --batch-budget")),
        None => Ok(events.into_iter().chain(event).collect()),
    }
}
