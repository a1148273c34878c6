//! Which parents need tending. It is pure, and the kernel says what tending each takes.

use std::collections::{BTreeSet, HashMap};

use hexfleet_engine::Head;
use hexfleet_kernel::RunId;
use hexfleet_kernel::family::{ChildAction, Found, Relative, RunLookup};

use super::index::Index;

#[derive(Default)]
pub(super) struct Families {
    /// Each run that has open children, with those of them that have ended.
    parents: HashMap<RunId, HashMap<RunId, Head>>,
    /// Parents whose family has changed since the last look. A follower keeps them until it leads.
    due: BTreeSet<RunId>,
    /// Parents whose actions are being carried out.
    busy: BTreeSet<RunId>,
}

impl Families {
    pub(super) fn note(&mut self, head: &Head) {
        let run = head.record.run();
        let id = run.spec().id;
        if run.open_children().next().is_some() {
            let ended = self.parents.entry(id).or_default();
            ended.retain(|ended, _| run.open_children().any(|child| child.id == *ended));
            self.due.insert(id);
        } else {
            self.parents.remove(&id);
            self.due.remove(&id);
        }
        if let Some(parent) = run.spec().parent()
            && let Some(ended) = self.parents.get_mut(&parent)
        {
            if run.disposition().is_some() {
                ended.insert(id, head.clone());
            }
            self.due.insert(parent);
        }
    }

    /// Nothing says whose child an unreadable run is, so every parent is looked at.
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
        let mut all = Vec::new();
        for parent in due {
            let Some(head) = self.head(parent) else { continue };
            let actions = head.record.run().family(self).child_actions();
            if !actions.is_empty() {
                self.families.busy.insert(parent);
                all.push((parent, actions));
            }
        }
        all
    }

    /// The parent's actions have been carried out, or have failed.
    pub(crate) fn handle_tended(&mut self, parent: RunId) {
        self.families.busy.remove(&parent);
        self.families.due.insert(parent);
    }
}

impl RunLookup for Index {
    type Held = Head;

    fn find(&self, run: &Relative) -> Found<Head> {
        let ended = || self.families.parents.values().find_map(|ended| ended.get(&run.id)).cloned();
        if let Some(head) = self.head(run.id).or_else(ended) {
            Found::Run(head)
        } else if self.row(run.id).is_none() && !self.was_removed(run.id) {
            Found::Absent
        } else {
            Found::Unreadable(self.set_aside_for(run.id).unwrap_or("it is gone".to_owned()))
        }
    }
}
