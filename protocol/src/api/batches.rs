//! Batches: many runs, started and controlled as one.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use hexfleet_kernel::delivery::{ChecksState, Delivered};
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{BatchId, BlobId, Person, Plan, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::NewRun;
use crate::usage::Spent;

pub const MAX_TASKS: usize = 10_000;

/// It is journaled as it is, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewBatch {
    /// Chosen by the client, so that a retry starts no second batch.
    pub id: BatchId,
    /// For its readable id.
    pub name: String,
    #[serde(flatten)]
    pub work: Workload,
    /// How many of its runs may be under way at a time.
    pub max: Option<NonZeroU32>,
    #[serde(default)]
    pub budget: Cap,
    /// Tells batches of the same tasks from others.
    pub digest: Option<BlobId>,
    #[serde(flatten)]
    pub rollout: Rollout,
}

/// How fast a batch's pull requests may come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rollout {
    /// The other tasks wait until so many have merged, or a person says to go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<NonZeroU32>,
    /// How many of its pull requests may be open at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_open: Option<NonZeroU32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    /// What tasks have in common. A task replaces the id, name, prompt and priority.
    pub templates: Vec<NewRun>,
    pub tasks: Vec<Task>,
    /// They count as failed, and get no run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<BrokenTask>,
}

/// A task whose repository could not be cloned, or has settings that are wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BrokenTask {
    pub row: u32,
    pub name: Option<String>,
    pub repository: String,
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    /// Its place in `templates`, from 0.
    pub template: usize,
    /// Where it stands in the user's file.
    pub row: u32,
    pub prompt: String,
    pub name: Option<String>,
    #[serde(default)]
    pub priority: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchRequest {
    /// A request that repeats an earlier id changes nothing.
    #[serde(default)]
    pub request: Option<Uuid>,
    #[serde(flatten)]
    pub command: BatchCommand,
    /// Replaces the batch's own, on `resume` and `retry`.
    pub max: Option<NonZeroU32>,
    /// So do these.
    #[serde(default)]
    pub budget: Vec<CapSetting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_open: Option<NonZeroU32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum BatchCommand {
    /// Lets the attempts in flight finish.
    Pause,
    Resume,
    Cancel,
    /// Starts the failures again. After `cancel`, also the tasks that were cancelled.
    Retry {
        /// The same tasks with fresh files and config.
        work: Option<Box<Workload>>,
        /// Each goes on from where it stopped, and keeps its files.
        #[serde(rename = "continue", default, skip_serializing_if = "std::ops::Not::not")]
        continues: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchView {
    pub batch_id: String,
    pub uuid: BatchId,
    pub owner: Person,
    pub state: BatchState,
    /// Why it is paused, or out of budget.
    pub why: Option<String>,
    /// What its next run waits for, while none of them is running.
    pub waiting_for: Option<String>,
    pub counts: Counts,
    pub max: Option<NonZeroU32>,
    /// Its `canary` is absent once that no longer holds any task back.
    #[serde(flatten)]
    pub rollout: Rollout,
    pub budget: Cap,
    pub spent: Spent,
    pub digest: Option<BlobId>,
    pub created_at_ms: Timestamp,
    /// What has been done to it, and by whom.
    pub actions: Vec<BatchAction>,
    /// What its tasks start from, up to 20 different ones.
    #[serde(default)]
    pub bases: Vec<BatchBase>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchBase {
    pub repository: Option<String>,
    /// Absent for a checkout, whose uncommitted files went along.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub commit: hexfleet_kernel::GitId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BatchState {
    Running,
    Paused,
    OutOfBudget,
    Cancelled,
    Finished,
}

/// Of its tasks, each by its latest run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub total: usize,
    pub waiting: usize,
    pub running: usize,
    /// Paused by themselves, or at a question.
    pub need_a_person: usize,
    /// Those of `need_a_person` that wait at an agent's question or a last look.
    #[serde(default)]
    pub need_an_answer: usize,
    pub succeeded: usize,
    /// Those that timed out or ran out of budget too.
    pub failed: usize,
    pub cancelled: usize,
    /// Those of `waiting` that follow their pull request.
    #[serde(default)]
    pub following: usize,
    /// Those of `failed` that were left out at the start, and have no run.
    #[serde(default)]
    pub left_out: usize,
    /// Those of `succeeded` that needed no change.
    #[serde(default)]
    pub unchanged: usize,
    /// Those whose work has merged.
    #[serde(default)]
    pub merged: usize,
    /// Those whose pull request is open.
    #[serde(default)]
    pub open: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchAction {
    pub at_ms: Timestamp,
    pub actor: String,
    pub action: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchPage {
    /// Latest first.
    pub batches: Vec<BatchView>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub row: u32,
    pub name: Option<String>,
    /// Absent until its run is made, and once that is pruned.
    pub run_id: Option<String>,
    /// How its run ended, or what it asks, in a person's terms.
    #[serde(default)]
    pub explanation: Option<String>,
    pub state: TaskState,
    pub disposition: Option<Disposition>,
    /// Or else its question.
    pub why: Option<String>,
    /// How often it has been started again.
    pub retries: u32,
    /// By its latest run.
    pub spent: Spent,
    #[serde(default)]
    pub repository: Option<String>,
    /// With its pull request, and the state of that.
    #[serde(default)]
    pub delivered: Option<Delivered>,
    /// Of a pull request that is followed.
    #[serde(default)]
    pub checks: Option<ChecksState>,
    /// It has succeeded, and had nothing to deliver.
    #[serde(default)]
    pub unchanged: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Waiting,
    Running,
    NeedsAPerson,
    Finished,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskPage {
    pub tasks: Vec<TaskView>,
    pub next: Option<u32>,
}

impl Workload {
    /// All that its tasks touch, and those that it has left out.
    pub fn repositories(&self) -> BTreeSet<String> {
        let of_template = |new: &NewRun| {
            new.plan
                .repositories()
                .into_iter()
                .chain(new.metadata.repositories().cloned())
                .collect::<Vec<_>>()
        };
        let left_out = self.left_out.iter().map(|task| task.repository.clone());
        self.templates.iter().flat_map(of_template).chain(left_out).collect()
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.templates.iter().map(|template| &template.plan)
    }
}

impl Counts {
    pub fn ended(&self) -> usize {
        self.succeeded + self.failed + self.cancelled
    }
}

impl BatchView {
    /// Whether nothing more will happen in it unless someone acts on the batch, or answers.
    pub fn is_at_rest(&self) -> bool {
        match self.state {
            BatchState::Running => {
                self.counts.need_an_answer > 0
                    && self.counts.ended() + self.counts.need_an_answer == self.counts.total
            }
            BatchState::Paused | BatchState::OutOfBudget => self.counts.running == 0,
            BatchState::Cancelled | BatchState::Finished => {
                self.counts.ended() == self.counts.total
            }
        }
    }
}
