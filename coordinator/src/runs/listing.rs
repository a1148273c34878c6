//! Runs in the order of `runs`, so that a page or `last` costs the same however many are kept.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use hexfleet_kernel::Timestamp;
use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::view::{LookupError, PAGE_SIZE, RunPage, RunRow, ScopeId, Visible};

#[derive(Default)]
pub(crate) struct Listing {
    by_activity: BTreeMap<(Reverse<u64>, String), (ScopeId, Arc<RunRow>)>,
    /// Those that are no run's child, by age.
    roots: BTreeMap<(Option<Timestamp>, String), ScopeId>,
}

impl Listing {
    pub(super) fn insert(&mut self, row: &Arc<RunRow>, scope: ScopeId) {
        self.by_activity.insert(owned(row.position()), (scope, Arc::clone(row)));
        if row.parent.is_none() {
            self.roots.insert((row.created_at_ms, row.run_id.clone()), scope);
        }
    }

    pub(super) fn remove(&mut self, row: &RunRow) {
        self.by_activity.remove(&owned(row.position()));
        self.roots.remove(&(row.created_at_ms, row.run_id.clone()));
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &RunRow> + Clone {
        self.rows_within(&Visible::All)
    }

    pub(super) fn rows_within<'a>(
        &'a self,
        visible: &'a Visible,
    ) -> impl Iterator<Item = &'a RunRow> + Clone {
        self.by_activity.values().filter(|(scope, _)| visible.has(*scope)).map(|(_, row)| &**row)
    }

    /// The alias that `last` means.
    pub(super) fn last(&self, visible: &Visible) -> Option<&str> {
        self.roots
            .iter()
            .rfind(|(_, scope)| visible.has(**scope))
            .map(|((_, alias), _)| alias.as_str())
    }

    pub(crate) fn page(
        &self,
        query: &PageQuery,
        visible: &Visible,
    ) -> Result<RunPage, LookupError> {
        let after = query.after.as_deref().map(RunPage::position_after).transpose()?;
        let rows =
            self.by_activity.range((after.map(owned).map_or(Unbounded, Excluded), Unbounded));
        let wanted = rows.filter(|(_, (scope, _))| visible.has(*scope)).map(|(_, (_, row))| &**row);
        // One more tells whether there is a next page.
        RunPage::new(wanted.take(PAGE_SIZE + 1), None)
    }
}

fn owned((at, alias): (Reverse<u64>, &str)) -> (Reverse<u64>, String) {
    (at, alias.to_owned())
}
