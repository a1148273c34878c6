//! All runs at a glance.

use hexfleet_kernel::delivery::StoryState;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{Person, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Driving, RunRow};
use crate::api::batches::{BatchState, BatchView};

/// In the order in which they deserve a look.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// At a question, paused or crashed.
    NeedsYou,
    #[default]
    Running,
    /// It failed, timed out or ran out of budget.
    Blocked,
    /// It succeeded, or was cancelled.
    Done,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OverviewQuery {
    pub person: Option<Person>,
    pub repository: Option<String>,
    /// Gives only this shelf, and more of it.
    pub state: Option<Standing>,
    /// Words that must all be in a run's id, graph, title or detail. It also finds children and batches' runs.
    pub search: Option<String>,
    /// How many of each shelf to leave out.
    pub after: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub recent: Tally,
    pub shelves: Vec<Shelf>,
    /// All that a filter could name.
    pub people: Vec<Person>,
    pub repositories: Vec<String>,
}

/// Batches, and then runs, latest first. A child, or a batch's run, is here only while it needs a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shelf {
    pub standing: Standing,
    pub total: usize,
    pub batches: Vec<BatchView>,
    pub runs: Vec<RunRow>,
    /// Give this as `after` for more.
    pub next: Option<usize>,
}

/// Of the runs that are unfinished, or ended in this hour or the 24 before it. A drive counts as its
/// stories, and a batch that has stopped as one more that needs you.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub needs_you: u64,
    pub running: u64,
    pub blocked: u64,
    pub done: u64,
    pub tokens: u64,
    pub cost_micro_usd: u64,
    /// For the tokens whose agent reported no cost.
    #[serde(default)]
    pub estimated_cost_micro_usd: u64,
    /// How many of the unpriced reports have an estimate.
    #[serde(default)]
    pub estimated_reports: u64,
    pub unpriced_reports: u64,
}

impl Standing {
    pub const ALL: [Self; 4] = [Self::NeedsYou, Self::Running, Self::Blocked, Self::Done];

    pub fn after(disposition: Disposition) -> Self {
        match disposition {
            Disposition::Succeeded | Disposition::Cancelled => Self::Done,
            Disposition::Failed | Disposition::TimedOut | Disposition::BudgetExhausted => {
                Self::Blocked
            }
        }
    }

    pub(super) fn of_run(run: &Run, driving: &Driving) -> Self {
        let is_stopped = run.is_paused() || *driving == Driving::Crashed;
        // A child that stopped with its parent is resumed with its parent.
        let rests_with_parent = run.spec().lineage.is_some() && (run.is_held() || !run.is_paused());
        match run.disposition() {
            Some(disposition) => Self::after(disposition),
            None if run.question().is_some() || (is_stopped && !rests_with_parent) => {
                Self::NeedsYou
            }
            None => Self::Running,
        }
    }

    pub fn of_batch(batch: &BatchView) -> Self {
        match batch.state {
            BatchState::Paused | BatchState::OutOfBudget => Self::NeedsYou,
            BatchState::Running => Self::Running,
            BatchState::Finished if batch.counts.failed > 0 => Self::Blocked,
            BatchState::Finished | BatchState::Cancelled => Self::Done,
        }
    }
}

impl Tally {
    pub(super) fn of(row: &RunRow) -> Self {
        let count = |standing| match standing {
            Standing::NeedsYou => u64::from(row.standing == standing),
            _ if row.parent.is_some() => 0,
            _ if row.stories.is_empty() => u64::from(row.standing == standing),
            _ => row.stories.iter().filter(|story| Standing::from(story.state) == standing).count()
                as u64,
        };
        // A parent takes over the spend of a child that has ended.
        let is_own = row.parent.is_none() || row.disposition.is_none();
        let Totals {
            tokens, cost_micro_usd, unpriced_reports, estimated_reports, estimated, ..
        } = if is_own { row.spend } else { Totals::default() };
        let [needs_you, running, blocked, done] = Standing::ALL.map(count);
        Self {
            needs_you,
            running,
            blocked,
            done,
            tokens,
            cost_micro_usd,
            estimated_cost_micro_usd: estimated.estimated_cost_micro_usd,
            estimated_reports,
            unpriced_reports,
        }
    }

    pub(super) fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            needs_you: by(self.needs_you, other.needs_you),
            running: by(self.running, other.running),
            blocked: by(self.blocked, other.blocked),
            done: by(self.done, other.done),
            tokens: by(self.tokens, other.tokens),
            cost_micro_usd: by(self.cost_micro_usd, other.cost_micro_usd),
            estimated_cost_micro_usd: by(
                self.estimated_cost_micro_usd,
                other.estimated_cost_micro_usd,
            ),
            estimated_reports: by(self.estimated_reports, other.estimated_reports),
            unpriced_reports: by(self.unpriced_reports, other.unpriced_reports),
        }
    }

    pub(super) fn sum(tallies: impl Iterator<Item = Self>) -> Self {
        tallies.fold(Self::default(), |sum, tally| sum.combine(tally, u64::saturating_add))
    }
}

impl From<StoryState> for Standing {
    fn from(state: StoryState) -> Self {
        match state {
            StoryState::Done => Self::Done,
            StoryState::Blocked => Self::Blocked,
            StoryState::Planned | StoryState::Doing => Self::Running,
        }
    }
}

impl OverviewQuery {
    pub fn is_filtered(&self) -> bool {
        self.person.is_some() || self.repository.is_some() || self.search.is_some()
    }

    /// Whether `texts` hold every word of the search between them.
    pub fn finds<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        let Some(search) = &self.search else { return true };
        let all = texts.into_iter().collect::<Vec<_>>().join(" ").to_lowercase();
        search.to_lowercase().split_whitespace().all(|word| all.contains(word))
    }

    pub(super) fn admits(&self, row: &RunRow) -> bool {
        let texts =
            [&row.graph, &row.title, &row.detail].into_iter().flatten().chain([&row.run_id]);
        (self.person.is_none() || self.person == row.owner)
            && (self.repository.is_none() || self.repository == row.repository)
            && self.finds(texts.map(String::as_str))
    }
}
