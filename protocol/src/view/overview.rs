//! All runs at a glance. Without a filter, that costs the same however many are stored.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hexfleet_kernel::delivery::StoryState;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{Person, Run, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Driving, RunRow};
use crate::api::batches::{BatchState, BatchView};

const HOUR_MS: u64 = 60 * 60 * 1000;
const RECENT_HOURS: u64 = 24;
/// The length of a shelf beside the others, and of one that is asked for alone.
const SHORT: usize = 8;
const LONG: usize = 50;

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

type Shelved = BTreeMap<(Reverse<Timestamp>, String), Arc<RunRow>>;

/// Rows, kept sorted and summed as they change.
#[derive(Clone, Default)]
pub struct Catalogue {
    /// By standing, and by whether a parent or a batch stands for them.
    shelves: BTreeMap<(Standing, bool), Shelved>,
    /// By the hour of their end.
    tallies: BTreeMap<u64, Tally>,
    people: BTreeMap<Person, usize>,
    repositories: BTreeMap<String, usize>,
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
    fn of(row: &RunRow) -> Self {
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

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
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

    fn sum(tallies: impl Iterator<Item = Self>) -> Self {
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

    fn admits(&self, row: &RunRow) -> bool {
        let texts =
            [&row.graph, &row.title, &row.detail].into_iter().flatten().chain([&row.run_id]);
        (self.person.is_none() || self.person == row.owner)
            && (self.repository.is_none() || self.repository == row.repository)
            && self.finds(texts.map(String::as_str))
    }
}

impl RunRow {
    fn shelf(&self) -> (Standing, bool) {
        let is_nested = self.parent.is_some() || self.batch.is_some();
        (self.standing, is_nested && self.standing != Standing::NeedsYou)
    }

    fn place(&self) -> (Reverse<Timestamp>, String) {
        // What is running would otherwise jump about with every step.
        let at = if self.standing == Standing::Running {
            self.created_at_ms
        } else {
            self.updated_at_ms
        };
        (Reverse(at.unwrap_or(Timestamp(0))), self.run_id.clone())
    }

    /// An unfinished run is always recent.
    fn hour(&self) -> u64 {
        self.disposition.and(self.updated_at_ms).map_or(u64::MAX, |at| at.0 / HOUR_MS)
    }
}

impl Catalogue {
    /// `old` is what was last given as `new` for the same run.
    pub fn replace(&mut self, old: Option<&RunRow>, new: Option<&Arc<RunRow>>) {
        if let Some(old) = old
            && self.shelves.entry(old.shelf()).or_default().remove(&old.place()).is_some()
        {
            self.count(old, false);
        }
        if let Some(new) = new {
            let namesake =
                self.shelves.entry(new.shelf()).or_default().insert(new.place(), Arc::clone(new));
            namesake.inspect(|namesake| self.count(namesake, false));
            self.count(new, true);
        }
    }

    /// Wrapping makes a removal exact, whatever figures an agent CLI has reported.
    fn count(&mut self, row: &RunRow, is_added: bool) {
        fn refer<K: Ord + Clone>(uses: &mut BTreeMap<K, usize>, key: Option<&K>, is_added: bool) {
            let Some(key) = key else { return };
            let count = uses.entry(key.clone()).or_default();
            *count = if is_added { *count + 1 } else { count.saturating_sub(1) };
            if *count == 0 {
                uses.remove(key);
            }
        }
        let tally = self.tallies.entry(row.hour()).or_default();
        *tally = tally
            .combine(Tally::of(row), if is_added { u64::wrapping_add } else { u64::wrapping_sub });
        refer(&mut self.people, row.owner.as_ref(), is_added);
        refer(&mut self.repositories, row.repository.as_ref(), is_added);
    }

    /// `batches` are those that `query` admits, latest first.
    pub fn overview(
        &self,
        query: &OverviewQuery,
        batches: &[BatchView],
        now: Timestamp,
    ) -> Overview {
        let since = (now.0 / HOUR_MS).saturating_sub(RECENT_HOURS);
        let mut recent = if query.is_filtered() {
            let rows = self.shelves.values().flat_map(Shelved::values);
            Tally::sum(
                rows.filter(|row| row.hour() >= since && query.admits(row))
                    .map(|row| Tally::of(row)),
            )
        } else {
            Tally::sum(self.tallies.range(since..).map(|(_, tally)| *tally))
        };
        let is_stopped = |batch: &&BatchView| Standing::of_batch(batch) == Standing::NeedsYou;
        recent.needs_you += batches.iter().filter(is_stopped).count() as u64;
        let wanted = Standing::ALL
            .into_iter()
            .filter(|standing| query.state.is_none_or(|only| only == *standing));
        Overview {
            recent,
            shelves: wanted.map(|standing| self.shelf(standing, query, batches)).collect(),
            people: self.people.keys().cloned().collect(),
            repositories: self.repositories.keys().cloned().collect(),
        }
    }

    fn shelf(&self, standing: Standing, query: &OverviewQuery, batches: &[BatchView]) -> Shelf {
        let after = query.after.unwrap_or(0);
        let length = if query.state.is_some() { LONG } else { SHORT };
        let all: Vec<_> =
            batches.iter().filter(|batch| Standing::of_batch(batch) == standing).collect();
        // Beside the other shelves, old batches leave room for runs.
        let room = if query.state.is_some() { length } else { length / 2 };
        let batches: Vec<_> =
            all.iter().skip(after).take(room).map(|&batch| batch.clone()).collect();
        let skip = after.saturating_sub(all.len());
        let take = length - batches.len();

        let [top, nested] = [false, true].map(|is_nested| self.shelves.get(&(standing, is_nested)));
        let (count, runs): (_, Vec<_>) = if query.is_filtered() {
            let nested = if query.search.is_some() { nested } else { None };
            let searched = top.into_iter().chain(nested).flatten();
            let mut found: Vec<_> = searched.filter(|(_, row)| query.admits(row)).collect();
            found.sort_by_key(|(place, _)| *place);
            (found.len(), found.into_iter().skip(skip).take(take).collect())
        } else {
            (top.map_or(0, Shelved::len), top.into_iter().flatten().skip(skip).take(take).collect())
        };
        let total = all.len() + count;
        let seen = after.saturating_add(batches.len() + runs.len());
        let runs = runs.into_iter().map(|(_, row)| RunRow::clone(row)).collect();
        Shelf { standing, total, batches, runs, next: if seen < total { Some(seen) } else { None } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(100 * HOUR_MS);

    fn ended(id: &str, hours_ago: u64, parent: Option<&str>) -> Arc<RunRow> {
        Arc::new(RunRow {
            standing: Standing::Done,
            disposition: Some(Disposition::Succeeded),
            updated_at_ms: Some(Timestamp(NOW.0 - hours_ago * HOUR_MS)),
            parent: parent.map(str::to_owned),
            repository: Some(id.to_owned()),
            spend: Totals { cost_micro_usd: 5, ..Totals::default() },
            ..RunRow::unreadable(id.to_owned(), String::new())
        })
    }

    #[test]
    fn what_is_kept_up_to_date_is_what_a_scan_finds() {
        let mut catalogue = Catalogue::default();
        let rows = [
            ended("old", 30, None),
            ended("new", 1, None),
            ended("child", 1, Some("new")),
            ended("gone", 2, None),
        ];
        rows.iter().for_each(|row| catalogue.replace(None, Some(row)));
        catalogue.replace(Some(&rows[3]), None);

        let kept = catalogue.overview(&OverviewQuery::default(), &[], NOW);
        let everything = OverviewQuery { search: Some(String::new()), ..OverviewQuery::default() };
        let scanned = catalogue.overview(&everything, &[], NOW);
        assert_eq!(kept.recent, Tally { done: 1, cost_micro_usd: 5, ..Tally::default() });
        assert_eq!(scanned.recent, kept.recent);
        assert_eq!(kept.repositories, ["child", "new", "old"]);
        let ids = |overview: &Overview| {
            overview.shelves[3].runs.iter().map(|row| row.run_id.clone()).collect::<Vec<_>>()
        };
        assert_eq!(
            (ids(&kept), ids(&scanned)),
            (vec!["new".into(), "old".into()], vec!["child".into(), "new".into(), "old".into()])
        );
    }
}
