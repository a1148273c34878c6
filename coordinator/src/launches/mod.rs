//! Launches: reading them from the journal, and adding decisions to it.
//!
//! A launch journals its work before it starts that. Whoever then starts it makes the same run or
//! batch, and a cancel either comes before that entry or is too late.

mod keeper;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::{Person, RunId};
use hexfleet_ops::launch::Work;
use hexfleet_protocol::api::launches::{Launch, LaunchId, LaunchState, LaunchView};
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub(crate) use self::keeper::keep;
use crate::runs::RunError;
use crate::store::{Store, StoreError, Subject, unavailable};

/// Each entry has one. They are a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum LaunchEvent {
    Requested {
        owner: Person,
        launch: Arc<Launch>,
        warnings: Vec<String>,
    },
    /// It is resolved like any other, and then starts nothing.
    DryRunRequested {
        owner: Person,
        launch: Arc<Launch>,
    },
    /// It makes these clones or baseline runs, and waits for them.
    Preparing {
        state: LaunchState,
        runs: Vec<RunId>,
    },
    Resolved {
        work: Arc<Work>,
        warnings: Vec<String>,
    },
    /// It holds all that is kept of the launch, since the entries before it are then purged.
    Ended {
        view: LaunchView,
    },
    /// Its clones are removed, and its earlier entries are purged.
    Tidied,
}

#[derive(Clone)]
enum Stage {
    Resolving(Arc<Launch>),
    Starting(Arc<Work>),
    /// Its clones and its earlier entries may still be there.
    Ended,
    Tidy,
}

#[derive(Clone)]
pub(crate) struct Tracked {
    pub(crate) view: LaunchView,
    /// Its clones and baseline runs.
    pub(crate) preparations: Vec<RunId>,
    stage: Stage,
    /// Whoever has asked for it. That is its owner, or an admin who has the owner's leave.
    pub(crate) actor: Actor,
    /// What the ids of its runs follow from. Unlike its own id, nobody can know it beforehand.
    seed: LaunchId,
    is_dry_run: bool,
    /// Where its first entry is in the stream. That settles its version of the team's config.
    began_at: u64,
    seq: u64,
    position: u64,
}

impl Tracked {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended | Stage::Tidy)
    }
}

pub(crate) struct Launches {
    store: Store,
    /// The launches that the leader has yet to finish or to tidy up after.
    open: Mutex<HashMap<LaunchId, Tracked>>,
    tidy: Mutex<HashMap<LaunchId, Tracked>>,
    changed: Notify,
}

impl Launches {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, open: Mutex::default(), tidy: Mutex::default(), changed: Notify::new() }
    }

    pub(crate) async fn take_entry(
        &self,
        id: LaunchId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        let entry = match self.store.unpack::<[LaunchEvent; 1]>(payload).await {
            Ok(entry) => entry,
            Err(error) if error.is_transient() => return Err(unavailable(error)),
            Err(error) => {
                tracing::error!("the launch {} is set aside: {error}", id.0);
                self.open.lock().remove(&id);
                return Ok(());
            }
        };
        let Entry { seq, id: seed, cause: Cause { actor, .. }, events: [event], .. } = entry;
        let seed = LaunchId(seed);
        let first = |view, stage| Tracked {
            view,
            preparations: Vec::new(),
            stage,
            actor,
            seed,
            is_dry_run: false,
            began_at: position,
            seq,
            position,
        };
        let mut open = self.open.lock();
        match (event, open.get_mut(&id)) {
            (LaunchEvent::Requested { owner, launch, warnings }, _) => {
                let view = LaunchView { warnings, ..LaunchView::new(id, owner) };
                open.insert(id, first(view, Stage::Resolving(launch)));
            }
            (LaunchEvent::DryRunRequested { owner, launch }, _) => {
                let tracked = first(LaunchView::new(id, owner), Stage::Resolving(launch));
                open.insert(id, Tracked { is_dry_run: true, ..tracked });
            }
            (LaunchEvent::Preparing { state, runs }, Some(tracked)) => {
                tracked.view.state = state;
                tracked.preparations.extend(runs);
            }
            (LaunchEvent::Resolved { work, warnings }, Some(tracked)) => {
                tracked.view.warnings = warnings;
                tracked.stage = Stage::Starting(work);
            }
            (LaunchEvent::Ended { view }, Some(tracked)) => {
                tracked.view = view;
                tracked.stage = Stage::Ended;
            }
            (LaunchEvent::Ended { view }, None) => {
                _ = self.tidy.lock().insert(id, first(view, Stage::Tidy))
            }
            (LaunchEvent::Tidied, Some(tracked)) => {
                let view = tracked.view.clone();
                self.tidy.lock().insert(id, first(view, Stage::Tidy));
                open.remove(&id);
            }
            (
                LaunchEvent::Preparing { .. } | LaunchEvent::Resolved { .. } | LaunchEvent::Tidied,
                None,
            ) => {}
        }
        if let Some(tracked) = open.get_mut(&id) {
            tracked.seq = seq;
            tracked.position = position;
        }
        self.changed.notify_waiters();
        Ok(())
    }

    pub(crate) fn get(&self, id: LaunchId) -> Option<Tracked> {
        self.open.lock().get(&id).or(self.tidy.lock().get(&id)).cloned()
    }

    /// Whether a launch may still need the files of the clone `run`.
    pub(crate) fn needs(&self, run: RunId) -> bool {
        self.open.lock().values().any(|launch| launch.preparations.contains(&run))
    }

    /// It is safe to repeat: if there is a launch with this id already, that one stands.
    pub(crate) async fn create(
        &self,
        id: LaunchId,
        launch: Launch,
        owner: Person,
        warnings: Vec<String>,
        cause: Cause,
    ) -> Result<(), RunError> {
        let event = LaunchEvent::Requested { owner, launch: Arc::new(launch), warnings };
        self.store.append_next(&Subject::Launch(id), None, cause, [event]).await?;
        Ok(())
    }

    /// Finds out whether `launch` could start. It is cancelled if that takes longer than `bound`.
    pub(crate) async fn try_out(
        &self,
        id: LaunchId,
        launch: Launch,
        owner: Person,
        bound: Duration,
    ) -> Result<LaunchView, RunError> {
        let cause = Cause::from(Actor::User(owner.to_string()));
        let event = LaunchEvent::DryRunRequested { owner, launch: Arc::new(launch) };
        self.store.append_next(&Subject::Launch(id), None, cause.clone(), [event]).await?;
        if tokio::time::timeout(bound, self.until_ended(id)).await.is_err() {
            self.cancel(id, cause).await?;
        }
        Ok(self.get(id).ok_or_else(|| unavailable("its dry run was lost"))?.view)
    }

    /// Ends the launch, unless it has chosen its work already. Either way, it returns once it has ended.
    pub(crate) async fn cancel(&self, id: LaunchId, cause: Cause) -> Result<(), RunError> {
        let cancel = |tracked: &Tracked| {
            let view = LaunchView { state: LaunchState::Cancelled, ..tracked.view.clone() };
            matches!(tracked.stage, Stage::Resolving(_)).then_some(LaunchEvent::Ended { view })
        };
        self.decide(id, cause, cancel).await?;
        self.until_ended(id).await;
        Ok(())
    }

    async fn until_ended(&self, id: LaunchId) {
        loop {
            // Made before the check, so that no change in between is missed.
            let change = self.changed.notified();
            if self.open.lock().get(&id).is_none_or(Tracked::has_ended) {
                return;
            }
            change.await;
        }
    }

    /// Journals the event that `decide` gives for the latest state, if it gives one.
    async fn decide(
        &self,
        id: LaunchId,
        cause: Cause,
        decide: impl Fn(&Tracked) -> Option<LaunchEvent>,
    ) -> Result<(), RunError> {
        loop {
            let Some(seen) = self.get(id) else { return Ok(()) };
            let Some(event) = decide(&seen) else { return Ok(()) };
            let last = Some((seen.seq, seen.position));
            if self.store.append_next(&Subject::Launch(id), last, cause.clone(), [event]).await? {
                return Ok(());
            }
        }
    }
}
