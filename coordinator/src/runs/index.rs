//! The journal, folded: unfinished runs whole, and the rest as a row each.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, LazyLock};

use hexfleet_kernel::{Files, Person, RunId, RunSpec, Timestamp};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{Catalogue, Driving, LookupError, RunRow};
use tokio::sync::watch;

use super::families::Families;
use super::listing::Listing;
use super::spend::{SpendTracker, Summary};

const STARTS_KEPT: usize = 8;

/// An unfinished run, and where in the stream its last entry is.
#[derive(Clone)]
pub(crate) struct Live {
    pub(crate) record: Arc<Record>,
    pub(crate) position: u64,
}

#[derive(Default)]
pub(crate) struct Index {
    runs: HashMap<RunId, Tracked>,
    ids: HashMap<String, RunId>,
    pub(super) removed: HashSet<RunId>,
    pub(crate) spend: SpendTracker,
    pub(crate) catalogue: Catalogue,
    everyones: Listing,
    by_owner: HashMap<Person, Listing>,
    pub(super) families: Families,
    /// What recent runs of each repository began from, latest first.
    starts: HashMap<String, VecDeque<Files>>,
}

struct Tracked {
    row: Arc<RunRow>,
    /// Of the last entry taken in. A run that is set aside takes no more.
    seq: u64,
    live: Option<watch::Sender<Live>>,
    /// It only clones, for runs that follow. No list shows it.
    is_errand: bool,
    children: Vec<RunId>,
}

impl Index {
    pub(super) fn has_seen(&self, run: RunId, seq: u64) -> bool {
        self.was_removed(run) || self.runs.get(&run).is_some_and(|tracked| tracked.seq >= seq)
    }

    /// An entry comes twice: from its writer, and from the stream. Returns the record that it led to.
    pub(crate) fn absorb(
        &mut self,
        run: RunId,
        position: u64,
        entry: &Entry,
    ) -> Option<Arc<Record>> {
        if self.has_seen(run, entry.seq) {
            return None;
        }
        let folded = match self.live(run) {
            None => Record::first(entry),
            Some(live) => {
                let mut record = Record::clone(&live.borrow().record);
                record.apply(entry).map(|()| record)
            }
        };
        let record = folded.map_err(|error| self.set_aside(run, &error.to_string())).ok()?;
        self.spend.note(record.run(), Some(entry));
        if entry.seq == 1 && record.run().spec().lineage.is_none() {
            self.note_start(record.run().spec());
        }
        Some(self.adopt(run, position, record))
    }

    fn note_start(&mut self, spec: &RunSpec) {
        let Some((repository, files)) = spec.metadata.repository.clone().zip(spec.files.as_ref())
        else {
            return;
        };
        let head = |files: &Files| files.snapshot.as_ref().map(|snapshot| snapshot.head.clone());
        let starts = self.starts.entry(repository).or_default();
        starts.retain(|earlier| head(earlier) != head(files));
        starts.push_front(files.clone());
        starts.truncate(STARTS_KEPT);
    }

    pub(crate) fn starts_of(&self, repository: &str) -> Vec<Files> {
        self.starts.get(repository).cloned().unwrap_or_default().into()
    }

    /// `position` is that of the last message on the run's own subject, or 0.
    fn adopt(&mut self, run: RunId, position: u64, record: Record) -> Arc<Record> {
        let record = Arc::new(record);
        self.families.note(&record);

        let live = Live { record: Arc::clone(&record), position };
        let (sender, children) =
            self.untrack(run).map(|tracked| (tracked.live, tracked.children)).unwrap_or_default();
        let parent = record.run().spec().parent().and_then(|parent| self.runs.get_mut(&parent));
        parent
            .filter(|_| sender.is_none())
            .into_iter()
            .for_each(|parent| parent.children.push(run));
        let sender = sender.unwrap_or_else(|| watch::Sender::new(live.clone()));
        sender.send_replace(live);
        let row = RunRow::new(record.run(), &Driving::Driven { held_up: None });
        self.track(
            run,
            Tracked {
                live: row.disposition.is_none().then_some(sender),
                row: Arc::new(row),
                seq: record.seq(),
                is_errand: record.run().plan().is_cloning(),
                children,
            },
        );
        record
    }

    /// Its arrival counts as activity, so retention starts from there.
    pub(super) fn adopt_import(&mut self, run: RunId, record: Record, at: Timestamp) {
        self.spend.note(record.run(), None);
        self.adopt(run, 0, record);
        if let Some(mut tracked) = self.untrack(run) {
            Arc::make_mut(&mut tracked.row).updated_at_ms = Some(at);
            self.track(run, tracked);
        }
    }

    pub(super) fn set_aside(&mut self, run: RunId, why: &str) {
        if !self.has_seen(run, u64::MAX) {
            let name = self.row(run).map_or(run.to_string(), |row| row.run_id.clone());
            tracing::error!("the run {name} is set aside: {why}");
            self.families.note_loss(run);
            self.track(
                run,
                Tracked {
                    row: Arc::new(RunRow {
                        owner: self.row(run).and_then(|row| row.owner.clone()),
                        ..RunRow::unreadable(name, why.to_owned())
                    }),
                    seq: u64::MAX,
                    live: None,
                    is_errand: false,
                    children: self
                        .runs
                        .get(&run)
                        .map(|tracked| tracked.children.clone())
                        .unwrap_or_default(),
                },
            );
        }
    }

    pub(crate) fn was_removed(&self, run: RunId) -> bool {
        self.removed.contains(&run)
    }

    pub(super) fn remove(&mut self, run: RunId, summary: Option<Summary>) {
        let summary = summary.or_else(|| self.spend.summary(run).cloned());
        self.spend.settle(run, summary.unwrap_or_default());
        self.removed.insert(run);
        // An import may have taken its alias over.
        if let Some(tracked) = self.untrack(run)
            && self.id_of(&tracked.row.run_id) == Some(run)
        {
            self.ids.remove(&tracked.row.run_id);
        }
    }

    fn track(&mut self, run: RunId, tracked: Tracked) {
        self.ids.insert(tracked.row.run_id.clone(), run);
        self.untrack(run);
        if !tracked.is_errand {
            self.catalogue.replace(None, Some(&tracked.row));
            self.listings_of(&tracked.row)
                .into_iter()
                .for_each(|listing| listing.insert(&tracked.row));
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
        let owner = row.owner.clone().unwrap_or_else(Person::admin);
        [&mut self.everyones, self.by_owner.entry(owner).or_default()]
    }

    /// That of `owner`, or everyone's.
    pub(super) fn listing(&self, owner: Option<&Person>) -> &Listing {
        static EMPTY: LazyLock<Listing> = LazyLock::new(Listing::default);
        owner.map_or(&self.everyones, |owner| self.by_owner.get(owner).unwrap_or(&EMPTY))
    }

    pub(crate) fn live(&self, run: RunId) -> Option<watch::Receiver<Live>> {
        Some(self.runs.get(&run)?.live.as_ref()?.subscribe())
    }

    /// The record of an unfinished run.
    pub(crate) fn current(&self, run: RunId) -> Option<Arc<Record>> {
        Some(Arc::clone(&self.runs.get(&run)?.live.as_ref()?.borrow().record))
    }

    pub(super) fn children_of(&self, run: RunId) -> Vec<RunId> {
        let is_ours =
            |child: &RunId| self.row(*child).and_then(|row| self.parent_of(row)) == self.row(run);
        self.runs
            .get(&run)
            .into_iter()
            .flat_map(|tracked| &tracked.children)
            .copied()
            .filter(is_ours)
            .collect()
    }

    /// The row of its parent, while that is kept.
    pub(super) fn parent_of(&self, child: &RunRow) -> Option<&RunRow> {
        self.row(self.id_of(child.parent.as_ref()?)?).filter(|parent| parent.owner == child.owner)
    }

    /// How many entries the run is known to have. `None` if it is set aside.
    pub(super) fn seq(&self, run: RunId) -> Option<u64> {
        self.runs.get(&run).map(|tracked| tracked.seq).filter(|&seq| seq != u64::MAX)
    }

    pub(crate) fn row(&self, run: RunId) -> Option<&RunRow> {
        self.runs.get(&run).map(|tracked| &*tracked.row)
    }

    pub(crate) fn listed_row(&self, run: RunId) -> Option<&RunRow> {
        self.runs.get(&run).filter(|tracked| !tracked.is_errand).map(|tracked| &*tracked.row)
    }

    pub(super) fn clone_runs(&self) -> impl Iterator<Item = &RunRow> {
        self.runs.values().filter(|tracked| tracked.is_errand).map(|tracked| &*tracked.row)
    }

    pub(super) fn id_of(&self, alias: &str) -> Option<RunId> {
        self.ids.get(alias).copied()
    }

    /// `name` is a run's UUID, or as for [`RunRow::find`]. The runs of `caller` are looked at first.
    pub(super) fn find_named(
        &self,
        name: &str,
        caller: Option<&Person>,
    ) -> Result<RunId, LookupError> {
        if name == "last" {
            let last = self.listing(caller).last().and_then(|alias| self.id_of(alias));
            return last.ok_or_else(|| LookupError::Unknown(name.to_owned()));
        }
        let by_uuid = name.parse().ok().filter(|run| self.runs.contains_key(run));
        if let Some(run) = by_uuid.or_else(|| self.id_of(name)) {
            return Ok(run);
        }
        let row = match RunRow::find(name, self.listing(caller).rows()) {
            Err(LookupError::Unknown(_)) => RunRow::find(name, self.everyones.rows()),
            found => found,
        };
        row.map(|row| self.ids[&row.run_id])
    }
}

pub(super) fn is_owner(person: &Person, row: &RunRow) -> bool {
    row.owner.as_ref().map_or_else(|| *person == Person::admin(), |owner| owner == person)
}
