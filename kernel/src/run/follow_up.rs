//! Work that passes from one run to the next, with no delivery in between.

use super::Run;
use super::evidence::Author;
use crate::{Carried, Files, GitId};

impl Run {
    /// For a run that is to start from this one's files, which lie on `base`.
    pub fn carry(&self, base: GitId) -> Carried {
        let (artefacts, work) =
            self.ledger.net_changes().partition(|change| self.ledger.is_artefact(&change.path));
        Carried { base, work, artefacts }
    }

    pub(super) fn take_over_carried(&mut self) {
        if let Some(carried) = self.plan.carried.clone() {
            self.ledger.note_changes(&carried.artefacts, Author::Command);
            self.ledger.note_changes(&carried.work, Author::AgentOrUser);
            self.violated.extend(self.protected_among(&carried.work));
        }
    }

    /// What a reviewer is to compare its files with.
    pub fn files_before_work(&self) -> Option<Files> {
        let start = self.spec.files.clone()?;
        Some(match &self.plan.carried {
            Some(carried) => Files { tree: carried.base.clone(), ..start },
            None => start,
        })
    }
}
