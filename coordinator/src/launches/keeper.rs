//! Has the leader carry each launch through. A new leader starts each over, and every step is safe
//! to repeat.

use std::collections::HashSet;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use hexfleet_engine::{self as engine, Journal};
use hexfleet_forge::Keyring;
use hexfleet_kernel::delivery::Forges;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::{Event, Input, Person, Plan, Run, RunId};
use hexfleet_ops::launch::{self, Ended, Host, Work};
use hexfleet_ops::project::TeamLayer;
use hexfleet_ops::retry::Journals;
use hexfleet_ops::{Error, Notices};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::BatchCommand;
use hexfleet_protocol::api::batches::Workload;
use hexfleet_protocol::api::launches::{Launch, LaunchId, LaunchState, LaunchView};
use hexfleet_protocol::blobs::{BlobError, Blobs};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::view::RunRow;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{JoinSet, block_in_place};

use super::{LaunchEvent, Stage, Tracked};
use crate::Shared;
use crate::access::Sight;
use crate::audit::Refused;
use crate::batches::BatchError;
use crate::pool::VaultError;
use crate::runs::{JournalsInSight, RunError};
use crate::store::{Purge, Subject};

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(crate) async fn keep(shared: Arc<Shared>) {
    let mut carriers = JoinSet::new();
    let mut carried = HashSet::new();
    loop {
        let change = shared.launches.changed.notified();
        if shared.leadership.is_held() {
            for &id in shared.launches.open.lock().keys().filter(|&&id| carried.insert(id)) {
                carriers.spawn(carry(Arc::clone(&shared), id));
            }
        } else {
            carriers = JoinSet::new();
            carried.clear();
        }
        while let Some(Ok(id)) = carriers.try_join_next() {
            carried.remove(&id);
        }
        let _ = tokio::time::timeout(LOOK_EVERY, change).await;
    }
}

/// Returns once there is no more to do for the launch.
async fn carry(shared: Arc<Shared>, id: LaunchId) -> LaunchId {
    while let Some(Tracked { view, stage, actor, seed, began_at, preparations, .. }) =
        shared.launches.get(id)
    {
        let carrier =
            Carrier { shared: &shared, id, began_at, owner: view.owner, cause: actor.into() };
        let stepped = match stage {
            Stage::Resolving(launch) => tokio::select! {
                biased;
                () = shared.launches.until_ended(id) => Ok(()),
                resolved = carrier.resolve(&launch, seed, &view.warnings) => resolved,
            },
            Stage::Starting(work) => carrier.start(&work).await,
            Stage::Ended => carrier.tidy_up(&preparations).await,
            Stage::Tidy => break,
        };
        if let Err(error) = stepped {
            tracing::debug!("the launch {}: {error}", id.0);
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
    id
}

/// Acts for a launch's owner. Each of its steps fails only if it should be tried again.
struct Carrier<'a> {
    shared: &'a Shared,
    id: LaunchId,
    began_at: u64,
    owner: Person,
    cause: Cause,
}

impl Carrier<'_> {
    async fn resolve(
        &self,
        launch: &Launch,
        seed: LaunchId,
        warnings: &[String],
    ) -> Result<(), Error> {
        let notices = Notices::default();
        warnings.iter().for_each(|warning| notices.warn(warning));
        let resolve = async {
            let work = Arc::new(launch::resolve(self, seed, launch, &notices).await?);
            self.check_takeable(plans_of(&work)).await?;
            let is_dry_run =
                self.shared.launches.get(self.id).is_none_or(|tracked| tracked.is_dry_run);
            let work = if is_dry_run { Arc::new(Work::Nothing) } else { work };
            let resolved = LaunchEvent::Resolved { work, warnings: notices.warnings() };
            self.journal(|tracked| {
                matches!(tracked.stage, Stage::Resolving(_)).then(|| resolved.clone())
            })
            .await
        };
        // A repository's files may take long to parse, which must not hold up the leader's lease. A
        // panic on them would meet every leader again.
        let mut resolve = pin!(AssertUnwindSafe(resolve).catch_unwind());
        let resolved = poll_fn(|context| off_the_workers(|| resolve.poll_unpin(context))).await;
        let resolved = resolved.unwrap_or_else(|_| {
            hexfleet_ops::refuse(
                "hexfleet broke down on its settings; the coordinator's log has more",
            )
        });
        let Err(error) = outage_apart(resolved)? else { return Ok(()) };
        self.journal(|tracked| {
            let view = LaunchView { warnings: notices.warnings(), ..tracked.view.clone() };
            matches!(tracked.stage, Stage::Resolving(_)).then(|| failed(view, &error))
        })
        .await
    }

    fn sight(&self) -> Sight {
        Sight::of_owner(&self.owner, &self.shared.pool.settings())
    }

    fn journals(&self) -> JournalsInSight<'_> {
        JournalsInSight { runs: &self.shared.runs, sight: self.sight() }
    }

    async fn check_takeable(&self, plans: Vec<&Plan>) -> Result<(), RunError> {
        let checked = self.shared.check_takeable(plans, &self.owner);
        if let Some(refused) = checked.as_ref().err().and_then(Refused::by_rule) {
            self.shared.audit.note_refusal(Some(&self.owner), refused).await;
        }
        checked
    }

    async fn start(&self, work: &Work) -> Result<(), Error> {
        let started = outage_apart(self.make(work).await)?;
        self.journal(|tracked| {
            let Stage::Starting(_) = tracked.stage else { return None };
            let mut view = LaunchView { state: LaunchState::Started, ..tracked.view.clone() };
            match (&started, work) {
                (Err(error), _) => return Some(failed(view, error)),
                (Ok(id), Work::Run(_)) => view.run_id = Some(id.clone()),
                (Ok(id), Work::Batch(_) | Work::Retry { .. }) => view.batch_id = Some(id.clone()),
                (Ok(_), Work::Nothing) => view.state = LaunchState::NothingToDo,
            }
            Some(LaunchEvent::Ended { view })
        })
        .await
    }

    /// Returns the readable id of the run or the batch.
    async fn make(&self, work: &Work) -> Result<String, Error> {
        let Shared { batches, runs, .. } = self.shared;
        let batch = match work {
            Work::Run(new) => {
                let alias = self.create(NewRun::clone(new)).await?;
                // The leave that an admin has used covers the new run too, which may stop as well.
                if self.requester() != self.owner.as_str() {
                    self.shared.delegate(new.id, true, Actor::Driver.into()).await?;
                }
                return Ok(alias);
            }
            Work::Batch(new) => {
                batches.create(*new.clone(), self.owner.clone(), runs, self.cause.clone()).await?
            }
            Work::Retry { batch, request } => {
                let batch = batches.find(batch, &self.sight()).await?;
                batch.check_may_get_work_from(&self.owner)?;
                let cause = Cause { request: request.request, ..self.cause.clone() };
                batches.command(&batch, request, runs, cause).await?
            }
            Work::Nothing => return Ok(String::new()),
        };
        Ok(batch.alias.to_string())
    }

    /// Returns the run's readable id, whether it was made now or by an earlier leader.
    async fn create(&self, mut new: NewRun) -> Result<String, Error> {
        let runs = &self.shared.runs;

        if runs.index().was_removed(new.id) {
            return hexfleet_ops::refuse(
                "a run that it had made has been removed; launch it again",
            );
        }
        // Someone else's files must not make an entry of the cache for this owner.
        let earlier = new.metadata.owner.replace(self.owner.clone());
        new.plan.cache.is_read_only |= earlier.is_some_and(|earlier| earlier != self.owner);
        Ok(self.shared.start_run(new, self.cause.clone()).await?.run().spec().alias.to_string())
    }

    /// Removes its clones, and the baseline runs that passed. A red one is kept, for its logs.
    async fn tidy_up(&self, preparations: &[RunId]) -> Result<(), Error> {
        let Shared { runs, store, .. } = self.shared;
        for &run in preparations {
            let remove = async {
                if runs.current(run).is_some() {
                    engine::decide(runs, &run, Input::Cancel, Actor::Driver.into()).await?;
                }
                let ended = self.until_ended(run).await?.view;
                let is_red = !matches!(
                    ended.disposition,
                    Some(Disposition::Succeeded | Disposition::Cancelled)
                );
                if !is_red || runs.index().listed_row(run).is_none() {
                    engine::remove(runs, run, &Actor::Driver.into()).await?;
                }
                Ok(())
            };
            // Any other error means that the run was never made, or is gone.
            let _ = outage_apart(remove.await)?;
        }
        store.purge(&Subject::Launch(self.id), Purge::AllButLast).await.map_err(BlobError::from)?;
        self.journal(|tracked| matches!(tracked.stage, Stage::Ended).then_some(LaunchEvent::Tidied))
            .await
    }

    async fn until_ended(&self, run: RunId) -> Result<Ended, Error> {
        let runs = &self.shared.runs;
        let live = runs.watch(run).await.map_err(BlobError::from)?;
        if let Some(mut live) = live {
            drop(live.wait_for(|head| head.record.run().disposition().is_some()).await);
        }
        let view = self.shared.view(&*runs.record(run).await?, 0, &Sight::ALL);
        let events = runs.entries(&run).await?.into_iter().flat_map(|entry| entry.events);
        let mut outcomes = events.filter_map(|event| match event {
            Event::AttemptFinished { outcome, .. } => Some(*outcome),
            _ => None,
        });
        Ok(Ended { view, outcome: outcomes.next_back().unwrap_or_default() })
    }

    async fn journal(&self, decide: impl Fn(&Tracked) -> Option<LaunchEvent>) -> Result<(), Error> {
        self.shared.launches.decide(self.id, Actor::Driver.into(), decide).await?;
        Ok(())
    }
}

#[async_trait]
impl Journals for Carrier<'_> {
    async fn run_called(&self, name: &str) -> Result<Run, Error> {
        self.shared.store.catch_up().await.map_err(BlobError::from)?;
        self.journals().run_called(name).await
    }

    async fn entries_of(&self, name: &str) -> Result<Vec<Entry>, Error> {
        self.journals().entries_of(name).await
    }

    async fn retries_of(&self, name: &str) -> Result<Vec<String>, Error> {
        self.journals().retries_of(name).await
    }
}

#[async_trait]
impl Host for Carrier<'_> {
    fn owner(&self) -> Person {
        self.owner.clone()
    }

    fn requester(&self) -> String {
        self.cause.actor.to_string()
    }

    fn blobs(&self) -> Blobs {
        self.shared.store.blobs()
    }

    async fn team_layer(&self) -> Result<Arc<TeamLayer>, Error> {
        Ok(self.shared.team_layer_of(self.shared.pool.settings().team.at(self.began_at)).await?)
    }

    async fn run_to_end(&self, runs: Vec<NewRun>) -> Result<Vec<Result<Ended, Error>>, Error> {
        let is_cloning = runs.iter().all(|run| run.plan.purpose() == Purpose::Clone);
        let state = if is_cloning { LaunchState::Cloning } else { LaunchState::Checking };
        let ids: Vec<_> = runs.iter().map(|run| run.id).collect();
        self.journal(|tracked| {
            let is_new = ids.first().is_some_and(|first| !tracked.preparations.contains(first));
            (is_new && !tracked.has_ended())
                .then(|| LaunchEvent::Preparing { state, runs: ids.clone() })
        })
        .await?;
        let mut made = Vec::new();
        for run in runs {
            let create = async {
                self.check_takeable(vec![&run.plan]).await?;
                self.create(run).await
            };
            made.push(outage_apart(create.await)?);
        }
        // Each is read as soon as it ends, since someone may prune it while the others go on.
        let ended = ids.into_iter().zip(made).map(|(run, made)| async move {
            match made {
                Ok(_) => self.until_ended(run).await.map(Ok),
                Err(why) => Ok(Err(why)),
            }
        });
        try_join_all(ended).await
    }

    async fn work_of_batch(&self, name: &str) -> Result<(String, Workload), Error> {
        let batch = self.shared.batches.find(name, &self.sight()).await?;
        Ok((batch.alias.to_string(), Workload::clone(&batch.work)))
    }

    fn story_runs(&self, repository: &str) -> Vec<RunRow> {
        let has_driven = |row: &&RunRow| row.repository.as_deref() == Some(repository);
        let index = self.shared.runs.index();
        let mut rows: Vec<_> = index.story_rows(None).filter(has_driven).cloned().collect();
        rows.iter_mut().for_each(|row| index.spend.endings.update_row(row));
        rows
    }

    async fn keyring(&self, forges: &Forges) -> Result<Keyring, Error> {
        self.shared.keyring(&self.owner, forges).await.map_err(|error| match error {
            VaultError::Store(error) => Error::Blob(error.into()),
            locked @ VaultError::Locked(..) => Error::other(locked),
        })
    }
}

/// The simulation has one thread, and so no other to hand its tasks to.
fn off_the_workers<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => block_in_place(work),
    }
}

fn plans_of(work: &Work) -> Vec<&Plan> {
    match work {
        Work::Run(new) => vec![&new.plan],
        Work::Batch(new) => new.work.plans().collect(),
        Work::Retry { request, .. } => match &request.command {
            BatchCommand::Retry { work: Some(work), .. } => work.plans().collect(),
            _ => Vec::new(),
        },
        Work::Nothing => Vec::new(),
    }
}

fn failed(view: LaunchView, why: &Error) -> LaunchEvent {
    let error = Some(why.to_string());
    LaunchEvent::Ended {
        view: LaunchView { state: LaunchState::Failed, error, cause: why.launch_failure(), ..view },
    }
}

/// The outer error is an outage of the store, and the inner one is final.
fn outage_apart<T>(result: Result<T, Error>) -> Result<Result<T, Error>, Error> {
    match result {
        Err(outage @ Error::Blob(BlobError::Unavailable(_) | BlobError::Full(_))) => Err(outage),
        result => Ok(result),
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Blob(error) => Self::Blob(error),
            other => Self::other(other),
        }
    }
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Run(error) => error.into(),
            other => Self::other(other),
        }
    }
}
