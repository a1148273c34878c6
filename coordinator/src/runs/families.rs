//! Which parents need tending. It is pure, and the kernel says what tending each takes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hexfleet_kernel::{ChildAction, Found, Input, Relative, RunId, RunLookup};
use hexfleet_protocol::record::Record;

use super::index::Index;

#[derive(Default)]
pub(super) struct Families {
    /// Each run that has open children, with those of them that have ended.
    parents: HashMap<RunId, HashMap<RunId, Arc<Record>>>,
    /// Something has changed since they were last looked at. A follower keeps them until it leads.
    due: BTreeSet<RunId>,
    /// Their duties are being carried out.
    busy: BTreeSet<RunId>,
}

impl Families {
    pub(super) fn note(&mut self, record: &Arc<Record>) {
        let (run, id) = (record.run(), record.run().spec().id);
        if run.open_children().next().is_some() {
            self.parents
                .entry(id)
                .or_default()
                .retain(|ended, _| run.open_children().any(|child| child.id == *ended));
            self.due.insert(id);
        } else {
            self.parents.remove(&id);
            self.due.remove(&id);
        }
        if let Some((parent, ended)) =
            run.spec().parent().and_then(|parent| Some((parent, self.parents.get_mut(&parent)?)))
        {
            ended.extend(run.disposition().map(|_| (id, Arc::clone(record))));
            self.due.insert(parent);
        }
    }

    /// Nothing says whose child a run is that cannot be read.
    pub(super) fn note_loss(&mut self, run: RunId) {
        self.parents.remove(&run);
        self.due = self.parents.keys().copied().collect();
    }
}

impl Index {
    /// A parent gets no more until [`Self::handle_tended`].
    pub(crate) fn poll_child_actions(&mut self) -> Vec<(RunId, Vec<ChildAction>)> {
        let Families { due, busy, .. } = &mut self.families;
        let due: Vec<_> = due.extract_if(.., |parent| !busy.contains(parent)).collect();
        let duties_of = |parent| {
            Some((parent, self.current(parent)?.run().child_actions(self)))
                .filter(|(_, actions)| !actions.is_empty())
        };
        let actions: Vec<_> = due.into_iter().filter_map(duties_of).collect();
        self.families.busy.extend(actions.iter().map(|(parent, _)| parent));
        actions
    }

    /// What to journal for `run` in place of the scheduler's `input`.
    pub(crate) fn within_family_budget(&self, run: RunId, input: Input) -> Input {
        match self.current(run) {
            Some(record) => record.run().within_family_budget(input, self),
            None => input,
        }
    }

    /// Its duties are done, or have failed.
    pub(crate) fn handle_tended(&mut self, parent: RunId) {
        self.families.busy.remove(&parent);
        self.families.due.insert(parent);
    }
}

impl RunLookup for Index {
    type Held = Held;

    fn find(&self, run: &Relative) -> Found<Held> {
        let ended = || self.families.parents.values().find_map(|ended| ended.get(&run.id)).cloned();
        match (self.current(run.id).or_else(ended), self.row(run.id)) {
            (Some(record), _) => Found::Run(Held(record)),
            (None, None) if !self.was_removed(run.id) => Found::Absent,
            (None, row) => Found::Unreadable(
                row.and_then(|row| row.error.clone()).unwrap_or("it is gone".to_owned()),
            ),
        }
    }
}

pub(crate) struct Held(Arc<Record>);

impl AsRef<hexfleet_kernel::Run> for Held {
    fn as_ref(&self) -> &hexfleet_kernel::Run {
        self.0.run()
    }
}
