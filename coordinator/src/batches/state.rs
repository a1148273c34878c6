//! One batch: a fold of its own entries, seen together with its runs. It is pure.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use hexfleet_kernel::run::{BatchPosition, Disposition, RunMetadata};
use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{Alias, BatchId, BlobId, Person, RunId, Timestamp};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::BatchBase;
use hexfleet_protocol::api::batches::{
    BatchAction, Counts, NewBatch, Rollout, TaskState, Workload,
};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::journal::{Actor, Entry};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::runs::drawn::Payer;
use crate::runs::index::Index;
use crate::runs::spend::{Activity, Summary};
use crate::scheduler::BatchGate;

/// So many runs must fail alike, with none ending otherwise before, for a batch to pause.
const ALIKE_FAILURES: usize = 3;
const MAX_BASES: usize = 20;

/// A stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum BatchEvent {
    Created {
        batch: Box<NewBatch>,
        owner: Person,
    },
    /// With the reason, if no person asked for it.
    Paused {
        why: Option<String>,
    },
    Resumed {
        /// It had paused itself, and is not to do so again.
        overrules: bool,
    },
    /// It changes nothing, and is there for the webhook.
    BudgetSpent {
        why: String,
    },
    Limited {
        max: Option<NonZeroU32>,
        budget: Vec<CapSetting>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_open: Option<NonZeroU32>,
    },
    /// A person has said to go on, though its canary has not merged.
    CanaryLifted,
    Cancelled,
    Retried {
        tasks: Vec<usize>,
        work: Option<Box<Workload>>,
    },
    /// As `Retried`, but each task goes on from where its run stopped.
    Continued {
        tasks: Vec<usize>,
        work: Option<Box<Workload>>,
    },
    /// Its owner has retried the task's run by itself, and `run` is the task's from now on.
    Followed {
        task: usize,
        run: RunId,
    },
    /// All its runs have been pruned. The entries before this one are gone.
    Removed,
}

#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) id: BatchId,
    pub(crate) alias: Alias,
    pub(crate) owner: Person,
    pub(crate) work: Arc<Workload>,
    /// All that its tasks touch, or have touched.
    pub(crate) repositories: Arc<BTreeSet<String>>,
    pub(super) bases: Vec<BatchBase>,
    pub(super) created_at: Timestamp,
    /// For each task: its latest run, and how many it had before that.
    pub(super) runs: Vec<(RunId, u32)>,
    /// For each task whose latest run continues others: those, oldest first. A cancel may have come
    /// before one of them was made.
    pub(super) continued: BTreeMap<usize, Vec<RunId>>,
    /// The retries that its owner has started since it was cancelled.
    pub(super) spared: BTreeSet<RunId>,
    /// Once all those have ended, so that a list of old batches reads none of their runs.
    pub(super) final_counts: OnceLock<Counts>,
    pub(super) max: Option<NonZeroU32>,
    pub(super) rollout: Rollout,
    pub(crate) budget: Cap,
    pub(super) digest: Option<BlobId>,
    /// With the reason.
    pub(super) paused: Option<String>,
    pub(super) cancelled_by: Option<Actor>,
    pub(super) is_known_spent: bool,
    /// Who asked for its latest runs.
    pub(super) started_by: Actor,
    /// Failures from this time on may pause it. Absent once a person has said to go on.
    watched_since: Option<Timestamp>,
    pub(super) actions: Vec<BatchAction>,
    pub(super) requests: BTreeSet<Uuid>,
    pub(super) seq: u64,
    pub(super) position: u64,
}

impl Batch {
    pub(super) fn new(new: NewBatch, owner: Person, entry: &Entry<()>) -> Self {
        let NewBatch { id, name, work, max, budget, digest, rollout } = new;
        let mut batch = Self {
            id,
            alias: Alias::generated(&name, RunId(id.0), entry.at),
            owner,
            runs: (0..work.tasks.len()).map(|task| (run_id(id, task, 0), 0)).collect(),
            bases: bases_of(&work),
            repositories: Arc::new(work.repositories()),
            work: Arc::new(work),
            continued: BTreeMap::new(),
            spared: BTreeSet::new(),
            final_counts: OnceLock::new(),
            created_at: entry.at,
            max,
            budget,
            digest,
            rollout,
            paused: None,
            cancelled_by: None,
            is_known_spent: false,
            started_by: entry.cause.actor.clone(),
            watched_since: Some(Timestamp(0)),
            actions: Vec::new(),
            requests: BTreeSet::new(),
            seq: 0,
            position: 0,
        };
        batch.log("created", entry);
        batch
    }

    pub(super) fn apply(&mut self, event: BatchEvent, entry: &Entry<()>) {
        let actor = &entry.cause.actor;
        let action = match event {
            BatchEvent::Created { .. } | BatchEvent::Removed => return,
            BatchEvent::Paused { why } => {
                self.paused = Some(why.unwrap_or_else(|| format!("{actor} paused it")));
                "paused"
            }
            BatchEvent::BudgetSpent { .. } => {
                self.is_known_spent = true;
                "spent its budget"
            }
            BatchEvent::Resumed { overrules } => {
                self.paused = None;
                if overrules {
                    self.watched_since = None;
                }
                "resumed"
            }
            BatchEvent::CanaryLifted => {
                self.rollout.canary = None;
                "lifted its canary"
            }
            BatchEvent::Limited { max, budget, max_open } => {
                self.rollout.max_open = max_open.or(self.rollout.max_open);
                self.max = max.or(self.max);
                self.budget = self.budget.with(&budget);
                self.is_known_spent &= budget.is_empty();
                "limited"
            }
            BatchEvent::Cancelled => {
                self.cancelled_by = Some(actor.clone());
                self.spared.clear();
                "cancelled"
            }
            BatchEvent::Retried { tasks, work } => {
                self.continued.retain(|task, _| !tasks.contains(task));
                self.start_again(&tasks, work, entry);
                "retried"
            }
            BatchEvent::Continued { tasks, work } => {
                for &task in &tasks {
                    self.continued.entry(task).or_default().push(self.runs[task].0);
                }
                self.start_again(&tasks, work, entry);
                "continued"
            }
            BatchEvent::Followed { task, run } => {
                self.final_counts.take();
                self.runs[task] = (run, self.runs[task].1 + 1);
                if self.cancelled_by.is_some() {
                    self.spared.insert(run);
                }
                "retried a task"
            }
        };
        self.log(action, entry);
    }

    fn start_again(&mut self, tasks: &[usize], work: Option<Box<Workload>>, entry: &Entry<()>) {
        self.final_counts.take();
        for &task in tasks {
            let retries = self.runs[task].1 + 1;
            self.runs[task] = (run_id(self.id, task, retries), retries);
        }
        if let Some(work) = work {
            self.bases = bases_of(&work);
            Arc::make_mut(&mut self.repositories).extend(work.repositories());
            self.work = work.into();
        }
        self.paused = None;
        self.cancelled_by = None;
        self.started_by = entry.cause.actor.clone();
        self.watched_since = Some(entry.at);
    }

    fn log(&mut self, action: &str, entry: &Entry<()>) {
        self.actions.push(BatchAction {
            at_ms: entry.at,
            actor: entry.cause.actor.to_string(),
            action: action.to_owned(),
        });
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().map(|(run, _)| *run)
    }

    pub(super) fn new_run(&self, task: usize) -> NewRun {
        let position = BatchPosition { id: self.id, task };
        NewRun { id: self.runs[task].0, ..new_run(&self.work, &self.owner, position) }
    }

    /// A task that was cancelled before its run was made has only a disposition.
    pub(super) fn standing(&self, run: RunId, index: &Index) -> (TaskState, Option<Disposition>) {
        let state = match index.spend.summary(run) {
            None if self.cancelled_by.is_some() => {
                return (TaskState::Finished, Some(Disposition::Cancelled));
            }
            Some(Summary { disposition: Some(ended), .. }) => {
                return (TaskState::Finished, Some(*ended));
            }
            // It is set aside, and so will never end.
            _ if index.row(run).is_some_and(|row| row.error.is_some()) => {
                return (TaskState::Finished, Some(Disposition::Failed));
            }
            Some(Summary { activity: Activity::Attempting, .. }) => TaskState::Running,
            Some(Summary { activity: Activity::Forked, .. })
                if !self.holds_back_children_of(run, index) =>
            {
                TaskState::Running
            }
            // A spent budget holds the repair back.
            Some(Summary { activity: Activity::Repairing, .. })
                if self.reaches(self.budget, index).is_none() =>
            {
                TaskState::Running
            }
            Some(Summary { activity: Activity::BeforeCheck, .. }) if self.paused.is_none() => {
                TaskState::Running
            }
            Some(Summary { activity: Activity::NeedsAPerson | Activity::NeedsAnswer, .. }) => {
                TaskState::NeedsAPerson
            }
            _ => TaskState::Waiting,
        };
        (state, None)
    }

    /// Whether a pause or a spent budget keeps all of the run's unfinished descendants from going on.
    fn holds_back_children_of(&self, run: RunId, index: &Index) -> bool {
        let is_held = |child| match index.spend.summary(child).map(|summary| summary.activity) {
            Some(Activity::Forked) => self.holds_back_children_of(child, index),
            Some(Activity::Attempting) => false,
            Some(Activity::BeforeCheck) => self.paused.is_some(),
            _ => true,
        };
        let mut open =
            index.children_of(run).filter(|&child| index.head(child).is_some()).peekable();
        (self.paused.is_some() || self.reaches(self.budget, index).is_some())
            && open.peek().is_some()
            && open.all(is_held)
    }

    /// Why it should pause, if its first runs have all failed in the same way.
    pub(super) fn common_failure(&self, index: &Index) -> Option<String> {
        let first: Vec<_> =
            index.spend.endings(self.id, self.watched_since?).take(ALIKE_FAILURES).collect();
        let whys: Vec<_> = first.iter().map(|ended| ended.why.as_deref()).collect::<Option<_>>()?;
        if whys.len() < ALIKE_FAILURES || !whys.iter().all(|why| pattern(why).eq(pattern(whys[0])))
        {
            return None;
        }
        Some(format!("its first {ALIKE_FAILURES} runs all failed in the same way: {}", whys[0]))
    }

    pub(super) fn gate(&self, index: &Index) -> BatchGate {
        let cancelled = self.cancelled_by.as_ref().map(|actor| format!("{actor} cancelled it"));
        BatchGate {
            alias: self.alias.clone(),
            created_at: self.created_at,
            max: self.max,
            closed: cancelled.or(self.paused.clone()).or_else(|| self.common_failure(index)),
            spent: self.reaches(self.budget, index),
        }
    }

    /// Says which bound of `budget` its attempts have used up, if any.
    pub(super) fn reaches(&self, budget: Cap, index: &Index) -> Option<String> {
        index.spend.drawn.reaches(&Payer::Batch(self.id), budget, &index.spend.spent_by(self.id))
    }

    pub(crate) fn has_run(&self, run: RunId) -> bool {
        self.runs().any(|own| own == run)
    }

    pub(crate) fn has_ended(&self, index: &Index) -> bool {
        self.runs().all(|run| self.standing(run, index).0 == TaskState::Finished)
    }

    /// How often its tasks have been started again. That tells one of its endings from the next.
    pub(crate) fn restarts(&self) -> u64 {
        self.runs.iter().map(|&(_, retries)| u64::from(retries)).sum()
    }

    /// Whether it is paused or cancelled.
    pub(crate) fn is_stopped(&self) -> bool {
        self.paused.is_some() || self.cancelled_by.is_some()
    }
}

fn bases_of(work: &Workload) -> Vec<BatchBase> {
    let mut bases = Vec::new();
    for NewRun { files, metadata, .. } in &work.templates {
        let Some(commit) = files.as_ref().and_then(|files| files.head()).cloned() else { continue };
        let base = BatchBase {
            repository: metadata.repository.clone(),
            reference: metadata.reference.clone(),
            commit,
        };
        if bases.len() < MAX_BASES && !bases.contains(&base) {
            bases.push(base);
        }
    }
    bases
}

/// It still has its template's id.
pub(super) fn new_run(work: &Workload, owner: &Person, position: BatchPosition) -> NewRun {
    let task = &work.tasks[position.task];
    let mut new = work.templates[task.template].clone();
    // A name in another script still labels its task, though it cannot be part of an id.
    new.name = task.name.clone().filter(|name| Alias::named(name, Timestamp(0)).is_some());
    new.plan.prompt = Some(task.prompt.clone());
    new.metadata = RunMetadata {
        owner: Some(owner.clone()),
        priority: task.priority,
        batch: Some(position),
        ..new.metadata
    };
    new
}

/// Whoever makes a task's run gives it this id, so a crash starts none twice.
fn run_id(batch: BatchId, task: usize, retries: u32) -> RunId {
    let digest = Hasher::of(format!("{batch} {task} {retries}").as_bytes());
    RunId(digest.as_str()[..32].parse().expect("32 hex digits"))
}

/// Leaves out paths, and words with digits, which are ids, times and counts.
fn pattern(why: &str) -> impl Iterator<Item = &str> {
    why.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '/'))
}
