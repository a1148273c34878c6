//! What runs have done to their project's config and harness. A retry reads those afresh, and must
//! not come to obey what an agent wrote there.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Place;
use crate::files::Change;
use crate::{GitId, Outcome, Run, RunId};

/// One such file. Checkpoints hold it, so it is a stored format. An absent version is no file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EditedSetting {
    original: Option<GitId>,
    written: BTreeSet<Option<GitId>>,
    /// The runs whose files have had such a version.
    runs: BTreeSet<RunId>,
    /// It was edited in the user's checkout, so any later version there may have that edit in it.
    is_in_checkout: bool,
    /// It was edited there unseen by git, so not even its original is known.
    is_untracked: bool,
}

impl EditedSetting {
    pub fn of(change: &Change) -> Self {
        let [original, written] =
            [&change.old, &change.new].map(|version| Some(version.as_ref()?.id.clone()));
        Self { original, written: [written].into(), ..Self::default() }
    }

    /// Whether the version that the user's checkout has now may have come from a run. `is_applied` says
    /// whether a run's work has been brought there.
    pub fn taints(&self, version: &Option<GitId>, is_applied: impl Fn(RunId) -> bool) -> bool {
        let has_been_there = self.is_in_checkout || self.runs.iter().copied().any(is_applied);
        let may_be_the_runs = has_been_there || self.written.contains(version);
        self.is_untracked || (*version != self.original && may_be_the_runs)
    }
}

impl Run {
    /// By path. It includes the edits of the runs that this one continues, even those that it went back on.
    pub fn edited_settings(&self) -> &BTreeMap<String, EditedSetting> {
        &self.files.authorship.settings
    }

    pub(crate) fn record_edited_settings(&mut self, changes: &[Change]) {
        for change in changes {
            if self.is_setting(&change.path) {
                let edited = EditedSetting::of(change);
                let known = self.files.authorship.settings.entry(change.path.clone());
                let known = known.or_insert(edited.clone());
                known.written.extend(edited.written);
                known.runs.insert(self.spec.id);
                known.is_in_checkout |= self.spec.place == Place::Checkout;
            }
        }
    }

    /// A setting that git ignores, or that is a link, can change though its path is in no diff.
    pub(super) fn record_untracked_settings(&mut self, outcome: &Outcome) {
        if self.spec.place != Place::Checkout {
            return;
        }
        let mut paths: Vec<_> = outcome.left_out.iter().map(|left| left.name.clone()).collect();
        if outcome.has_changed_config {
            paths.push(format!("{}.hex/config.yaml", self.spec.prefix));
        }
        for path in paths {
            if self.is_setting(&path) && outcome.changes.iter().all(|change| change.path != path) {
                self.files.authorship.settings.entry(path).or_default().is_untracked = true;
            }
        }
    }
}
