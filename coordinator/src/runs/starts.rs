//! What recent runs began from, so that a new run's history need not be uploaded again.

use std::collections::{HashMap, VecDeque};

use hexfleet_kernel::files::Files;
use hexfleet_kernel::{BlobId, Person, Run};
use hexfleet_protocol::api::SnapshotList;
use hexfleet_protocol::view::ScopeId;

use super::index::Index;
use crate::access::Sight;

/// For each person and repository.
const KEPT: usize = 8;

/// By repository, latest first.
#[derive(Default)]
pub(super) struct Starts(HashMap<String, VecDeque<Start>>);

struct Start {
    files: Files,
    /// Whose checkout they are from. The commits of a runner's clone have been pushed, and are nobody's.
    author: Option<Person>,
    scope: ScopeId,
}

impl Starts {
    pub(super) fn note(&mut self, run: &Run, scope: ScopeId) {
        let spec = run.spec();
        // A run that goes on from another may have begun with another person's files.
        if spec.lineage.is_some() || run.continues().is_some() {
            return;
        }
        let Some((repository, files)) = spec.metadata.repository.clone().zip(spec.files.clone())
        else {
            return;
        };
        let author = spec.metadata.fetched.is_none().then(|| spec.metadata.owner());
        let starts = self.0.entry(repository).or_default();
        starts.retain(|earlier| earlier.author != author || earlier.files.head() != files.head());
        if let Some((oldest, _)) =
            starts.iter().enumerate().filter(|(_, start)| start.author == author).nth(KEPT - 1)
        {
            starts.remove(oldest);
        }
        starts.push_front(Start { files, author, scope });
    }

    fn of(&self, repository: &str) -> impl Iterator<Item = &Start> {
        self.0.get(repository).into_iter().flatten()
    }
}

impl Index {
    pub(crate) fn starts_for(
        &self,
        repository: &str,
        person: &Person,
        sight: &Sight,
    ) -> SnapshotList {
        let seen = self
            .starts
            .of(repository)
            .filter(|start| sight.sees(self.catalogue.scopes.get(start.scope)));
        let (own, others): (Vec<_>, Vec<_>) =
            seen.partition(|start| start.author.as_ref().is_none_or(|author| author == person));
        let [snapshots, others] = [own, others]
            .map(|starts| starts.iter().take(KEPT).map(|start| start.files.clone()).collect());
        SnapshotList { snapshots, others }
    }

    /// Whether the blob only lists the refs of a start on `repository`. Each new run there reads those.
    pub(crate) fn describes_start(&self, id: &BlobId, repository: &str) -> bool {
        let mut snapshots =
            self.starts.of(repository).filter_map(|start| start.files.snapshot.as_ref());
        snapshots.any(|snapshot| snapshot.repository == *id)
    }
}
