//! The journal, folded: a row for each run, and the whole record of those that are under way.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hexfleet_engine::{Head, Outline};
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::{Event, Person, RunId, Timestamp};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{Catalogue, Driving, RunRow, RunState, Scope, ScopeId};
use tokio::sync::watch;

use super::families::Families;
use super::listing::Listing;
use super::shelf::Shelf;
use super::spend::{SpendTracker, Summary};
use super::starts::Starts;
use crate::access::BlobScopes;

/// Whoever asked for a clone removes its run. This is for those who could not.
const CLONE_LIFE: Duration = Duration::from_secs(6 * 60 * 60);

#[derive(Default)]
pub(crate) struct Index {
    runs: HashMap<RunId, Tracked>,
    ids: HashMap<String, RunId>,
    pub(crate) removed: HashSet<RunId>,
    /// The rows of the removed runs that had stories, whose state outlives them.
    pruned_stories: HashMap<RunId, RunRow>,
    pub(crate) spend: SpendTracker,
    pub(crate) catalogue: Catalogue,
    everyones: Listing,
    by_owner: HashMap<Person, Listing>,
    pub(super) families: Families,
    pub(super) retries: super::retries::Retries,
    pub(super) paged: super::paged::Paged,
    pub(super) shelf: Shelf,
    pub(super) starts: Starts,
    pub(super) blobs: BlobScopes,
}

struct Tracked {
    row: Arc<RunRow>,
    scope: ScopeId,
    /// Of the last entry taken in. A run that is set aside takes no more.
    seq: u64,
    /// Absent once the run has finished, and while it is shelved.
    live: Option<watch::Sender<Head>>,
    /// It only clones, for runs that follow. No list shows it.
    is_clone: bool,
    children: Vec<RunId>,
}

impl Index {
    pub(super) fn has_seen(&self, run: RunId, seq: u64) -> bool {
        self.was_removed(run) || self.runs.get(&run).is_some_and(|tracked| tracked.seq >= seq)
    }

    /// An entry comes twice: from its writer, and from the stream. Returns the record that it led to.
    /// The run must not be shelved.
    pub(super) fn absorb(
        &mut self,
        run: RunId,
        position: u64,
        entry: &Entry,
    ) -> Option<Arc<Record>> {
        if self.has_seen(run, entry.seq) {
            return None;
        }
        let folded = match self.head(run) {
            None => Record::first(entry),
            Some(head) => {
                let mut record = Record::clone(&head.record);
                record.apply(entry).map(|()| record)
            }
        };
        let record = folded.map_err(|error| self.set_aside(run, &error.to_string())).ok()?;
        self.spend.note(record.run(), Some(entry));
        let record = self.adopt(run, position, record);
        if let Some(scope) = self.scope_id(run) {
            self.blobs.add(entry.events.iter().flat_map(Event::blobs), scope);
            if entry.seq == 1 {
                self.starts.note(record.run(), scope);
            }
        }
        Some(record)
    }

    /// `position` is that of the last message on the run's own subject, or 0.
    fn adopt(&mut self, run: RunId, position: u64, record: Record) -> Arc<Record> {
        let record = Arc::new(record);
        let head = Head { record: Arc::clone(&record), position };
        self.families.note(&head);
        self.shelf.note(&head);

        let before = self.untrack(run).map(|tracked| (tracked.live, tracked.children));
        let (sender, children) = before.unwrap_or_default();
        self.retries.note(&record, sender.is_none());
        if sender.is_none()
            && let Some(parent) = record.run().spec().parent()
            && let Some(parent) = self.runs.get_mut(&parent)
        {
            parent.children.push(run);
        }
        let sender = sender.unwrap_or_else(|| watch::Sender::new(head.clone()));
        sender.send_replace(head);
        let row = Arc::new(RunRow::new(record.run(), &Driving::Driven { held_up: None }));
        let live = if row.disposition.is_none() { Some(sender) } else { None };
        let is_clone = record.run().plan().purpose() == Purpose::Clone;
        // A clone's submodules are known only once it has fetched them.
        let scope =
            self.catalogue.scopes.id_of(Scope { is_uncertain: is_clone, ..Scope::of_row(&row) });
        self.track(run, Tracked { row, scope, seq: record.seq(), live, is_clone, children });
        record
    }

    /// Its arrival counts as activity, so retention starts from there.
    pub(super) fn adopt_import(&mut self, run: RunId, record: Record, import: &Entry<Vec<Entry>>) {
        self.spend.note(record.run(), None);
        self.adopt(run, 0, record);
        if let Some(mut tracked) = self.untrack(run) {
            let events = import.events.iter().flat_map(|entry| &entry.events);
            self.blobs.add(events.flat_map(Event::blobs), tracked.scope);
            Arc::make_mut(&mut tracked.row).updated_at_ms = Some(import.at);
            self.track(run, tracked);
        }
    }

    pub(super) fn set_aside(&mut self, run: RunId, why: &str) {
        if self.has_seen(run, u64::MAX) {
            return;
        }
        let before = self.untrack(run).map(|tracked| (tracked.row, tracked.children));
        let (row, children) = before.unzip();
        let name = row.as_ref().map_or(run.to_string(), |row| row.run_id.clone());
        tracing::error!("the run {name} is set aside: {why}");
        self.families.note_loss(run);
        self.shelf.forget(run);
        let RunRow { owner, repository, other_repositories, .. } =
            row.as_deref().cloned().unwrap_or_default();
        let unreadable = RunRow::unreadable(name, why.to_owned());
        let row = Arc::new(RunRow { owner, repository, other_repositories, ..unreadable });
        let scope = self.catalogue.scopes.id_of(Scope::of_row(&row));
        let children = children.unwrap_or_default();
        self.track(
            run,
            Tracked { row, scope, seq: u64::MAX, live: None, is_clone: false, children },
        );
    }

    /// Why the run is set aside, if it is.
    pub(crate) fn set_aside_for(&self, run: RunId) -> Option<String> {
        self.row(run)?.error.clone()
    }

    pub(crate) fn was_removed(&self, run: RunId) -> bool {
        self.removed.contains(&run)
    }

    pub(super) fn stories_once_pruned(&self, run: RunId) -> Option<RunRow> {
        self.row(run)
            .and_then(RunRow::once_pruned)
            .or_else(|| self.pruned_stories.get(&run).cloned())
    }

    /// The rows of `owner`'s runs, or of everyone's, that have had stories. Removed runs are among them.
    pub(crate) fn story_rows<'a>(
        &'a self,
        owner: Option<&'a Person>,
    ) -> impl Iterator<Item = &'a RunRow> {
        let pruned = self
            .pruned_stories
            .values()
            .filter(move |row| owner.is_none_or(|owner| owner_of(row) == *owner));
        self.listing(owner).rows().filter(|row| !row.stories.is_empty()).chain(pruned)
    }

    pub(super) fn remove(&mut self, run: RunId, summary: Option<Summary>, stories: Option<RunRow>) {
        let stories = stories.or_else(|| self.stories_once_pruned(run));
        self.pruned_stories.extend(stories.map(|row| (run, row)));
        let summary = summary.or_else(|| self.spend.summary(run).cloned());
        self.spend.settle(run, summary.unwrap_or_default());
        self.removed.insert(run);
        self.retries.forget(run);
        self.paged.forget(run);
        self.shelf.forget(run);
        // An import may have taken its alias over.
        if let Some(tracked) = self.untrack(run)
            && self.id_of(&tracked.row.run_id) == Some(run)
        {
            self.ids.remove(&tracked.row.run_id);
        }
    }

    /// For a run that is not tracked now.
    fn track(&mut self, run: RunId, tracked: Tracked) {
        self.ids.insert(tracked.row.run_id.clone(), run);
        if !tracked.is_clone {
            self.catalogue.replace(None, Some(&tracked.row));
            self.listings_of(&tracked.row)
                .into_iter()
                .for_each(|listing| listing.insert(&tracked.row, tracked.scope));
        }
        self.runs.insert(run, tracked);
    }

    fn untrack(&mut self, run: RunId) -> Option<Tracked> {
        let tracked = self.runs.remove(&run)?;
        self.catalogue.replace(Some(&tracked.row), None);
        self.listings_of(&tracked.row).into_iter().for_each(|listing| listing.remove(&tracked.row));
        Some(tracked)
    }

    fn listings_of(&mut self, row: &RunRow) -> [&mut Listing; 2] {
        [&mut self.everyones, self.by_owner.entry(owner_of(row)).or_default()]
    }

    /// That of `owner`, or everyone's.
    pub(crate) fn listing(&self, owner: Option<&Person>) -> &Listing {
        static EMPTY: LazyLock<Listing> = LazyLock::new(Listing::default);
        owner.map_or(&self.everyones, |owner| self.by_owner.get(owner).unwrap_or(&EMPTY))
    }

    pub(super) fn live(&self, run: RunId) -> Option<watch::Receiver<Head>> {
        Some(self.runs.get(&run)?.live.as_ref()?.subscribe())
    }

    /// Where the record of a run is kept while it is in memory.
    pub(super) fn live_mut(&mut self, run: RunId) -> Option<&mut Option<watch::Sender<Head>>> {
        self.runs.get_mut(&run).map(|tracked| &mut tracked.live)
    }

    /// `None` if the run has finished or is shelved.
    pub(crate) fn head(&self, run: RunId) -> Option<Head> {
        Some(self.runs.get(&run)?.live.as_ref()?.borrow().clone())
    }

    pub(crate) fn children_of(&self, run: RunId) -> impl Iterator<Item = RunId> {
        let children = self.runs.get(&run).into_iter().flat_map(|tracked| &tracked.children);
        children.copied().filter(move |&child| {
            self.row(child).and_then(|row| self.parent_of(row)) == self.row(run)
        })
    }

    pub(super) fn outline(&self, run: RunId) -> Outline<RunId> {
        Outline {
            can_go_on: self.head(run).is_some() || self.is_shelved(run),
            parent: self.row(run).and_then(|row| Some(self.parent_of(row)?.run_id.clone())),
            children: self.children_of(run).collect(),
        }
    }

    /// The row of its parent, while that is kept.
    pub(super) fn parent_of(&self, child: &RunRow) -> Option<&RunRow> {
        self.row(self.id_of(child.parent.as_ref()?)?).filter(|parent| parent.owner == child.owner)
    }

    /// How many entries the run is known to have. `None` if it is set aside.
    pub(super) fn seq(&self, run: RunId) -> Option<u64> {
        self.runs.get(&run).map(|tracked| tracked.seq).filter(|&seq| seq != u64::MAX)
    }

    pub(super) fn scope_id(&self, run: RunId) -> Option<ScopeId> {
        self.runs.get(&run).map(|tracked| tracked.scope)
    }

    pub(crate) fn row(&self, run: RunId) -> Option<&RunRow> {
        self.runs.get(&run).map(|tracked| &*tracked.row)
    }

    pub(crate) fn listed_row(&self, run: RunId) -> Option<&RunRow> {
        self.runs.get(&run).filter(|tracked| !tracked.is_clone).map(|tracked| &*tracked.row)
    }

    pub(crate) fn belongs_to(&self, run: RunId, person: &Person) -> bool {
        self.row(run).is_some_and(|row| owner_of(row) == *person)
    }

    /// The finished runs that have been kept long enough, with their aliases.
    pub(crate) fn expired(
        &self,
        now: Timestamp,
        retention: Option<Duration>,
    ) -> Vec<(RunId, String)> {
        let is_expired = |Tracked { row, is_clone, .. }: &Tracked| {
            let life = if *is_clone { Some(CLONE_LIFE) } else { retention };
            row.state == RunState::Finished
                && self.parent_of(row).is_none()
                && row.updated_at_ms.zip(life).is_some_and(|(at, life)| now.since(at) >= life)
        };
        let expired = self.runs.iter().filter(|(_, tracked)| is_expired(tracked));
        expired.map(|(&run, tracked)| (run, tracked.row.run_id.clone())).collect()
    }

    pub(crate) fn id_of(&self, alias: &str) -> Option<RunId> {
        self.ids.get(alias).copied()
    }
}

fn owner_of(row: &RunRow) -> Person {
    row.owner.clone().unwrap_or_else(Person::admin)
}
