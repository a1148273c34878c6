//! Makes the overview. Without a filter, that costs the same however many runs are stored.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hexfleet_kernel::Timestamp;

use super::{
    Overview, OverviewQuery, RunRow, Scope, ScopeId, Scopes, Shelf, Standing, Tally, Visible,
};
use crate::api::batches::BatchView;

const HOUR_MS: u64 = 60 * 60 * 1000;
const RECENT_HOURS: u64 = 24;
/// The length of a shelf beside the others, and of one that is asked for alone.
const SHORT: usize = 8;
const LONG: usize = 50;

type Shelved = BTreeMap<(Reverse<Timestamp>, String), (ScopeId, Arc<RunRow>)>;

/// Rows, kept sorted and summed as they change.
#[derive(Clone, Default)]
pub struct Catalogue {
    pub scopes: Scopes,
    /// By standing, and by whether a parent or a batch stands for them.
    shelves: BTreeMap<(Standing, bool), Shelved>,
    /// Of each scope that has rows.
    sums: BTreeMap<ScopeId, Sums>,
}

#[derive(Clone, Default)]
struct Sums {
    rows: usize,
    /// How many rows stand for themselves, for each standing.
    shelved: [usize; Standing::ALL.len()],
    /// By the hour of their end.
    tallies: BTreeMap<u64, Tally>,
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
            && let Some((scope, old)) =
                self.shelves.entry(old.shelf()).or_default().remove(&old.place())
        {
            self.count(scope, &old, false);
        }
        if let Some(new) = new {
            let scope = self.scopes.id_of(Scope::of_row(new));
            let shelf = self.shelves.entry(new.shelf()).or_default();
            if let Some((scope, namesake)) = shelf.insert(new.place(), (scope, Arc::clone(new))) {
                self.count(scope, &namesake, false);
            }
            self.count(scope, new, true);
        }
    }

    /// Wrapping makes a removal exact, whatever figures an agent CLI has reported.
    fn count(&mut self, scope: ScopeId, row: &RunRow, is_added: bool) {
        let (sums, step) = (self.sums.entry(scope).or_default(), if is_added { 1 } else { -1 });
        sums.rows = sums.rows.saturating_add_signed(step);
        if let (standing, false) = row.shelf() {
            let shelved = &mut sums.shelved[standing as usize];
            *shelved = shelved.saturating_add_signed(step);
        }
        let tally = sums.tallies.entry(row.hour()).or_default();
        *tally = tally
            .combine(Tally::of(row), if is_added { u64::wrapping_add } else { u64::wrapping_sub });
        if sums.rows == 0 {
            self.sums.remove(&scope);
        }
    }

    fn sums_within(&self, visible: &Visible) -> impl Iterator<Item = (&Scope, &Sums)> {
        let seen = self.sums.iter().filter(|(scope, _)| visible.has(**scope));
        seen.map(|(scope, sums)| (self.scopes.get(*scope), sums))
    }

    /// `batches` are those that `query` admits, latest first.
    pub fn overview(
        &self,
        query: &OverviewQuery,
        batches: &[BatchView],
        now: Timestamp,
        visible: &Visible,
    ) -> Overview {
        let since = (now.0 / HOUR_MS).saturating_sub(RECENT_HOURS);
        let mut recent = if query.is_filtered() {
            let rows = self.shelves.values().flat_map(Shelved::values);
            let found = rows.filter(|(scope, row)| {
                visible.has(*scope) && row.hour() >= since && query.admits(row)
            });
            Tally::sum(found.map(|(_, row)| Tally::of(row)))
        } else {
            let hours = self.sums_within(visible).flat_map(|(_, sums)| sums.tallies.range(since..));
            Tally::sum(hours.map(|(_, tally)| *tally))
        };
        let is_stopped = |batch: &&BatchView| Standing::of_batch(batch) == Standing::NeedsYou;
        recent.needs_you += batches.iter().filter(is_stopped).count() as u64;
        let wanted = Standing::ALL
            .into_iter()
            .filter(|standing| query.state.is_none_or(|only| only == *standing));
        let scopes = || self.sums_within(visible).map(|(scope, _)| scope);
        let people: BTreeSet<_> = scopes().flat_map(|scope| &scope.owner).collect();
        let repositories: BTreeSet<_> = scopes().flat_map(|scope| &scope.repository).collect();
        Overview {
            recent,
            shelves: wanted.map(|standing| self.shelf(standing, query, batches, visible)).collect(),
            people: people.into_iter().cloned().collect(),
            repositories: repositories.into_iter().cloned().collect(),
        }
    }

    fn shelf(
        &self,
        standing: Standing,
        query: &OverviewQuery,
        batches: &[BatchView],
        visible: &Visible,
    ) -> Shelf {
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

        let rows = |is_nested| {
            let shelf = self.shelves.get(&(standing, is_nested)).into_iter().flatten();
            shelf
                .filter(|(_, (scope, _))| visible.has(*scope))
                .map(|(place, (_, row))| (place, row))
        };
        let (count, runs): (_, Vec<_>) = if query.is_filtered() {
            let nested = query.search.iter().flat_map(|_| rows(true));
            let mut found: Vec<_> =
                rows(false).chain(nested).filter(|(_, row)| query.admits(row)).collect();
            found.sort_by_key(|(place, _)| *place);
            (found.len(), found.into_iter().skip(skip).take(take).collect())
        } else {
            let count =
                self.sums_within(visible).map(|(_, sums)| sums.shelved[standing as usize]).sum();
            (count, rows(false).take(count).skip(skip).take(take).collect())
        };
        let total = all.len() + count;
        let seen = after.saturating_add(batches.len() + runs.len());
        let runs = runs.into_iter().map(|(_, row)| RunRow::clone(row)).collect();
        Shelf { standing, total, batches, runs, next: if seen < total { Some(seen) } else { None } }
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::run::Disposition;
    use hexfleet_kernel::spend::Totals;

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

        let kept = catalogue.overview(&OverviewQuery::default(), &[], NOW, &Visible::All);
        let everything = OverviewQuery { search: Some(String::new()), ..OverviewQuery::default() };
        let scanned = catalogue.overview(&everything, &[], NOW, &Visible::All);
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

    #[test]
    fn a_hidden_run_is_in_no_count_list_or_search() {
        let (mut all, mut public) = (Catalogue::default(), Catalogue::default());
        for row in [ended("secret", 1, None), ended("open", 2, None)] {
            all.replace(None, Some(&row));
        }
        public.replace(None, Some(&ended("open", 2, None)));
        let visible = all.scopes.only(|scope| scope.repository.as_deref() != Some("secret"));
        for search in [None, Some("e".to_owned())] {
            let query = OverviewQuery { search, ..OverviewQuery::default() };
            assert_eq!(
                all.overview(&query, &[], NOW, &visible),
                public.overview(&query, &[], NOW, &Visible::All)
            );
        }
    }
}
