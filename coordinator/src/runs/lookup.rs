//! Finds runs for a caller, who may not see them all.

use hexfleet_engine::Refusal;
use hexfleet_kernel::{BlobId, RunId};
use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::view::{LookupError, RunPage, RunRow, Scope};

use super::RunError;
use super::index::Index;
use crate::access::Sight;

impl Index {
    pub(crate) fn is_visible(&self, run: RunId, sight: &Sight) -> bool {
        self.scope_of(run).is_some_and(|scope| sight.sees(scope))
    }

    /// `name` is a run's UUID, or as for [`RunRow::find`]. The caller's own runs are looked at first.
    pub(crate) fn find_named(&self, name: &str, sight: &Sight) -> Result<RunId, RunError> {
        self.find_within(name, sight).map_err(|error| match error {
            LookupError::Unknown(_)
                if sight.is_limited() && self.find_within(name, &sight.unlimited()).is_ok() =>
            {
                RunError::Hidden(error)
            }
            _ => error.into(),
        })
    }

    /// `name` is a run's UUID or its whole id.
    pub(super) fn find_exactly(&self, name: &str, sight: &Sight) -> Option<RunId> {
        name.parse().into_iter().chain(self.id_of(name)).find(|&run| self.is_visible(run, sight))
    }

    /// `error`, without the id of any run that is out of `sight`.
    pub(crate) fn without_hidden_names(&self, mut error: RunError, sight: &Sight) -> RunError {
        if let RunError::Engine(Refusal::StoryTaken(taken)) = &mut error
            && self.id_of(&taken.run).is_some_and(|run| !self.is_visible(run, sight))
        {
            taken.run = "someone else's run".to_owned();
        }
        error
    }

    /// The readable ids of the runs that retry `run`, and are still kept.
    pub(crate) fn retries_of(&self, run: RunId, sight: &Sight) -> Vec<String> {
        let seen = self.retries.of(run).iter().filter(|&&retry| self.is_visible(retry, sight));
        seen.filter_map(|&retry| Some(self.row(retry)?.run_id.clone())).collect()
    }

    /// That of a run which is kept.
    pub(crate) fn scope_of(&self, run: RunId) -> Option<&Scope> {
        self.scope_id(run).map(|scope| self.catalogue.scopes.get(scope))
    }

    fn find_within(&self, name: &str, sight: &Sight) -> Result<RunId, LookupError> {
        let unknown = || LookupError::Unknown(name.to_owned());
        let visible = || sight.among(&self.catalogue.scopes);
        if name == "last" {
            let last = self.listing(sight.own()).last(&visible());
            return last.and_then(|alias| self.id_of(alias)).ok_or_else(unknown);
        }
        if let Some(run) = self.find_exactly(name, sight) {
            return Ok(run);
        }
        let visible = visible();
        let row = match RunRow::find(name, self.listing(sight.own()).rows_within(&visible)) {
            Err(LookupError::Unknown(_)) => {
                RunRow::find(name, self.listing(None).rows_within(&visible))
            }
            found => found,
        };
        self.id_of(&row?.run_id).ok_or_else(unknown)
    }

    pub(crate) fn page(&self, query: &PageQuery, sight: &Sight) -> Result<RunPage, LookupError> {
        let owner = if query.everyone { None } else { sight.own() };
        let mut page = if query.stories {
            let rows = self.story_rows(owner).filter(|row| sight.sees(&Scope::of_row(row)));
            RunPage::new(rows, query.after.as_deref())?
        } else {
            self.listing(owner).page(query, &sight.among(&self.catalogue.scopes))?
        };
        page.runs.iter_mut().for_each(|row| self.spend.endings.update_row(row));
        Ok(page)
    }

    /// The run and its ancestors, nearest first.
    pub(crate) fn lineage(&self, run: RunId) -> impl Iterator<Item = RunId> {
        let parent = |run: &RunId| self.id_of(&self.parent_of(self.row(*run)?)?.run_id);
        // An import could name a parent that leads back to it.
        std::iter::successors(Some(run), parent).take(100)
    }

    /// Those of the runs, kept or removed, that have named the blob.
    pub(crate) fn scopes_naming(&self, id: &BlobId) -> impl Iterator<Item = &Scope> {
        self.blobs.of(id).map(|scope| self.catalogue.scopes.get(scope))
    }

    /// Whether the blob is named by `run`, or by another of its owner's on the same repositories.
    pub(crate) fn scope_names(&self, run: RunId, id: &BlobId) -> bool {
        self.blobs.of(id).any(|scope| Some(scope) == self.scope_id(run))
    }
}
