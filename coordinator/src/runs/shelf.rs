//! Shelves the runs that only wait for their forge: their records leave memory, and are read from
//! the journal again for each poll, entry or command.
//!
//! Such a run may wait for weeks, and its record is ten times the size of all else that is kept of
//! it. Whoever watches a record keeps it off the shelf.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_engine::{Head, Journal};
use hexfleet_kernel::RunId;
use hexfleet_protocol::record::{Record, RecordError};
use tokio::sync::watch;

use super::index::Index;
use super::{RunError, Runs};
use crate::Shared;
use crate::store::{StoreError, Subject};

const SHELVE_EVERY: Duration = Duration::from_millis(200);
/// Beyond so many records that wait to be shelved, the journal is taken in no faster than they are.
const MAX_WAITING: usize = 16;

#[derive(Default)]
pub(super) struct Shelf {
    /// The runs that may be shelved, and are still in memory.
    waiting: BTreeSet<RunId>,
    /// The runs whose journal is known to reach a position that this replica has yet to take in.
    /// To shelve one would mean reading it again for each entry that it lacks.
    behind: HashMap<RunId, u64>,
    shelved: HashMap<RunId, Bookmark>,
}

/// How far a shelved run's journal has been taken in.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Bookmark {
    seq: u64,
    position: u64,
}

impl Bookmark {
    fn of(head: &Head) -> Self {
        Self { seq: head.record.seq(), position: head.position }
    }
}

impl Shelf {
    /// A member of a family stays, since the kernel looks relatives up and cannot wait for a read.
    pub(super) fn note(&mut self, head: &Head) {
        let (run, id) = (head.record.run(), head.record.run().spec().id);
        if self.behind.get(&id).is_some_and(|last| *last > head.position) {
            return;
        }
        self.forget(id);
        let is_alone = run.spec().parent().is_none() && run.open_children().next().is_none();
        if is_alone && run.only_waits_for_forge() {
            self.waiting.insert(id);
        }
    }

    pub(super) fn forget(&mut self, run: RunId) {
        self.waiting.remove(&run);
        self.behind.remove(&run);
        self.shelved.remove(&run);
    }
}

impl Index {
    pub(crate) fn is_shelved(&self, run: RunId) -> bool {
        self.shelf.shelved.contains_key(&run)
    }

    pub(crate) fn shelved_count(&self) -> usize {
        self.shelf.shelved.len()
    }

    /// Absent unless `run` may be shelved, and nobody watches it.
    fn shelvable(&mut self, run: RunId) -> Option<Head> {
        let is_waiting = self.shelf.waiting.contains(&run);
        let live = self.live_mut(run)?.as_ref()?;
        (is_waiting && live.receiver_count() == 0).then(|| live.borrow().clone())
    }

    /// Returns the record that has left, unless the run has moved on from `bookmark` or its
    /// journal has, to `last`.
    fn shelve(&mut self, run: RunId, bookmark: Bookmark, last: u64) -> Option<Arc<Record>> {
        let head = self.shelvable(run).filter(|head| Bookmark::of(head) == bookmark)?;
        self.shelf.waiting.remove(&run);
        if last > bookmark.position {
            self.shelf.behind.insert(run, last);
            return None;
        }
        *self.live_mut(run)? = None;
        self.shelf.shelved.insert(run, bookmark);
        Some(head.record)
    }

    /// Does nothing if another reader was quicker.
    fn unshelve(&mut self, run: RunId, head: Head) {
        if self.shelf.shelved.get(&run) == Some(&Bookmark::of(&head)) {
            self.shelf.note(&head);
            if let Some(live) = self.live_mut(run) {
                *live = Some(watch::Sender::new(head));
            }
        }
    }
}

impl Runs {
    /// The record of an unfinished run as it changes. It stays in memory while the receiver lives.
    pub(crate) async fn watch(
        &self,
        run: RunId,
    ) -> Result<Option<watch::Receiver<Head>>, StoreError> {
        let mut read = None;
        loop {
            let bookmark = {
                let mut index = self.index();
                if let Some(head) = read.take() {
                    index.unshelve(run, head);
                }
                match index.shelf.shelved.get(&run) {
                    Some(bookmark) => *bookmark,
                    None => return Ok(index.live(run)),
                }
            };
            match self.read_up_to(run, bookmark).await {
                Ok(head) => read = Some(head),
                Err(error) => {
                    self.set_aside(run, error)?;
                    let _ = self.changed.send(run);
                }
            }
        }
    }

    /// Any later entry is left out, so that it is taken in as every entry is.
    async fn read_up_to(&self, run: RunId, bookmark: Bookmark) -> Result<Head, RunError> {
        let mut entries = self.entries(&run).await?;
        entries.retain(|entry| entry.seq <= bookmark.seq);
        let record = Record::replay(&entries)?;
        if record.seq() < bookmark.seq {
            return Err(RecordError::Gap { expected: record.seq() + 1 }.into());
        }
        Ok(Head { record: Arc::new(record), position: bookmark.position })
    }
}

/// Runs on every replica.
pub(crate) async fn keep_shelving(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SHELVE_EVERY).await;
        let waiting = shared.runs.index().shelf.waiting.clone();
        for run in waiting {
            if let Err(error) = shelve(&shared, run).await {
                tracing::debug!("shelving {run}: {error}");
                break;
            }
        }
    }
}

/// For the follower, which takes in a thousand records a second as a replica starts.
pub(crate) async fn shelve_if_crowded(shared: &Shared, run: RunId) {
    let is_crowded = shared.runs.index().shelf.waiting.len() > MAX_WAITING;
    if is_crowded && let Err(error) = shelve(shared, run).await {
        tracing::debug!("shelving {run}: {error}");
    }
}

async fn shelve(shared: &Shared, run: RunId) -> Result<(), StoreError> {
    let Some(bookmark) = shared.runs.index().shelvable(run).as_ref().map(Bookmark::of) else {
        return Ok(());
    };
    let last = shared.store.last_position(&Subject::Run(run)).await?;
    // The scheduler keeps the run's deadline, and may not have seen this record yet.
    let mut scheduler = shared.scheduler.lock();
    let shelved = shared.runs.index().shelve(run, bookmark, last);
    if let Some(record) = shelved {
        scheduler.handle_run(run, Some(record.run()));
    }
    Ok(())
}
