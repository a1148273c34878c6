//! Tracks how the files have moved since each node last spoke about them.

use std::collections::BTreeMap;

use crate::{BlobId, Change, Exit, FileVersion, Graph, Missing, NodeId, Signal, StepResult};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct EvidenceTracker {
    /// The project's `.hex/`, where agents may keep notes.
    notes_folder: String,
    /// Who answers for each path that the run has changed. A command's are artefacts.
    authors: BTreeMap<String, Author>,
    /// Each path that differs from the start, as it was then and is now.
    net: BTreeMap<String, [Option<FileVersion>; 2]>,
    sightings: BTreeMap<NodeId, Sighting>,
    /// How each command node failed, unless it has passed since.
    failures: BTreeMap<NodeId, Fingerprint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Command,
    AgentOrUser,
}

/// A node's latest signal.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Sighting {
    signal: Signal,
    /// For each path that differs now, what the node saw there.
    drift: BTreeMap<String, Option<FileVersion>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Fingerprint(Vec<(Option<Exit>, BlobId)>);

impl Fingerprint {
    fn of_failure(steps: &[StepResult]) -> Option<Self> {
        let parts = steps.iter().map(|step| (step.exit, step.digest.clone()));
        steps.iter().any(StepResult::failed).then(|| Self(parts.collect()))
    }
}

impl EvidenceTracker {
    pub(super) fn new(prefix: &str) -> Self {
        Self {
            notes_folder: format!("{prefix}.hex/"),
            authors: BTreeMap::new(),
            net: BTreeMap::new(),
            sightings: BTreeMap::new(),
            failures: BTreeMap::new(),
        }
    }

    pub(super) fn note_changes(&mut self, changes: &[Change], by: Author) {
        for Change { path, old, new } in changes {
            let first_author = if old.is_none() { by } else { Author::AgentOrUser };
            let author = self.authors.entry(path.clone()).or_insert(first_author);
            // Tidying an artefact away does not make it part of the work.
            if by == Author::AgentOrUser && new.is_some() {
                *author = by;
            }
            let [first, latest] =
                self.net.entry(path.clone()).or_insert_with(|| [old.clone(), None]);
            latest.clone_from(new);
            if first == latest {
                self.net.remove(path);
            }
            for Sighting { drift, .. } in self.sightings.values_mut() {
                if drift.entry(path.clone()).or_insert_with(|| old.clone()) == new {
                    drift.remove(path);
                }
            }
        }
    }

    /// Makes work of these artefacts.
    pub(super) fn adopt(&mut self, paths: &[String]) {
        self.authors.extend(paths.iter().map(|path| (path.clone(), Author::AgentOrUser)));
    }

    pub(super) fn note_signal(&mut self, node: &NodeId, signal: &Signal) {
        let sighting = Sighting { signal: signal.clone(), drift: BTreeMap::new() };
        self.sightings.insert(node.clone(), sighting);
    }

    pub(super) fn note_steps(&mut self, node: &NodeId, steps: &[StepResult]) {
        match Fingerprint::of_failure(steps) {
            Some(failure) => self.failures.insert(node.clone(), failure),
            None => self.failures.remove(node),
        };
    }

    /// Whether `steps` are a failure, and the same as the node's previous one.
    pub(super) fn fails_as_before(&self, node: &NodeId, steps: &[StepResult]) -> bool {
        Fingerprint::of_failure(steps).is_some_and(|now| self.failures.get(node) == Some(&now))
    }

    /// The paths of the work that differ from when `node` last gave a signal.
    pub(super) fn changed_since(&self, node: &NodeId) -> impl Iterator<Item = &String> {
        let paths = self.sightings.get(node).into_iter().flat_map(|seen| seen.drift.keys());
        paths.filter(|path| !self.is_note(path) && !self.is_artefact(path))
    }

    pub(super) fn is_note(&self, path: &str) -> bool {
        path.starts_with(&self.notes_folder)
    }

    pub(super) fn is_artefact(&self, path: &str) -> bool {
        self.authors.get(path) == Some(&Author::Command)
    }

    pub(super) fn differs(&self, path: &str) -> bool {
        self.net.contains_key(path)
    }

    /// Every path that has changed at some time.
    pub(super) fn touched(&self) -> impl Iterator<Item = &String> {
        self.authors.keys()
    }

    pub(super) fn net_changes(&self) -> impl Iterator<Item = Change> {
        self.net.iter().map(|(path, [old, new])| Change {
            path: path.clone(),
            old: old.clone(),
            new: new.clone(),
        })
    }

    pub(super) fn signal_of(&self, node: &NodeId) -> Option<&Signal> {
        self.sightings.get(node).map(|seen| &seen.signal)
    }

    pub(super) fn missing(&self, graph: &Graph) -> Vec<Missing> {
        let unmet = graph.accept.require.iter().filter_map(|requirement| {
            let node = &requirement.node;
            let found = self.sightings.get(node).map(|seen| seen.signal.clone());
            let given = found.as_ref() == Some(&requirement.signal);
            let changed: Vec<_> = if given && graph.nodes[node].judges_files(&requirement.signal) {
                self.changed_since(node).cloned().collect()
            } else {
                Vec::new()
            };
            let holds = given && changed.is_empty();
            (!holds).then(|| Missing { requirement: requirement.clone(), found, changed })
        });
        unmet.collect()
    }
}
