//! All that a run takes over from an earlier one. It is journaled with the new run, which thus
//! needs nothing of the earlier journal. It is a stored format: add to it, but change nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RunId;
use crate::run::outputs::Outputs;
use crate::run::policy::approval::Approval;
use crate::run::policy::context::Conversations;
use crate::run::policy::evidence::Sighting;
use crate::run::policy::questions::Exchange;
use crate::run::policy::rounds::Reviews;
use crate::run::transition::steer::Guidance;
use crate::run::work::Authorship;
use crate::{
    Alias, BlobId, Change, Conversation, Delivered, Files, GitId, LeftOut, NodeId, Relative,
    Report, Totals, Trust, Unit, UnitId, Via,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub earlier: Relative,
    pub relation: Relation,
    /// It retries a fork or a follow-up, whose story was done already.
    pub(crate) is_redo: bool,
    /// The first run of the line. `{{hexfleet.run}}` goes on naming that, so saved documents are found.
    pub(crate) name: Alias,
    /// The step that the new run starts at.
    pub node: NodeId,
    pub(crate) via: Via,
    /// The conversation of the visit that the new run carries on.
    pub(crate) unfinished: Option<Conversation>,
    /// What that visit's agent has asked.
    pub(crate) exchanges: Vec<Exchange>,
    /// Absent outside a git repository, and where the new run brings files of its own.
    pub progress: Option<Progress>,
    /// Some earlier runs of the line, oldest first.
    pub(crate) superseded: Vec<Superseded>,
    pub(crate) authorship: Authorship,
    pub(crate) outputs: Outputs,
    pub(crate) evidence: BTreeMap<NodeId, Sighting>,
    pub(crate) conversations: Conversations,
    pub(crate) guidance: Guidance,
    pub(crate) reviews: Reviews,
    pub(crate) approval: Approval,
    pub(crate) trust: Option<Trust>,
    /// The nodes whose next visit a waiver takes the place of.
    pub(crate) skips: BTreeSet<NodeId>,
    /// The latest fork of each spawn node.
    pub(crate) forks: Vec<KeptFork>,
    /// Of the child that delivers: a commit whose push may have begun, and its files.
    pub(crate) pushing: Option<(Delivered, Files)>,
    /// The pull request that the new run goes on following.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) following: Option<Box<crate::run::follow::Following>>,
    /// What the earlier runs have used. It counts against no bound.
    pub(crate) spent: Totals,
    pub(crate) attempts: u32,
}

/// An earlier run, whose work the user's checkout may have. `apply` puts a retry's work in its place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Superseded {
    pub run: RunId,
    pub worked_in_checkout: bool,
    /// Its last files. Absent where the new run brings files of its own.
    pub files: Option<Files>,
}

/// What a run is to the one that it continues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// The earlier run did not succeed, and this takes its place.
    Retry,
    /// The earlier run has succeeded, or can still go on.
    Fork,
    /// It changes the earlier run's work, as `revise` asks.
    FollowUp,
}

/// A run's files, and how they came to be so.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The files that the earlier run began with.
    pub start: Files,
    pub end: Files,
    pub work: Vec<Change>,
    pub(crate) artefacts: Vec<Change>,
    pub(crate) inherited: Vec<Change>,
    /// The protected files that the user has changed in their checkout, and no attempt.
    pub(crate) allowed: Vec<String>,
    pub(crate) left_out: BTreeSet<LeftOut>,
    /// What a person has changed since. `end` has that already.
    pub(crate) by_hand: Vec<Change>,
}

/// A visit to a spawn node, as far as its children got.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct KeptFork {
    pub(crate) node: NodeId,
    pub(crate) nonce: u32,
    pub(crate) base: Option<GitId>,
    pub(crate) is_reusable: bool,
    /// The new run's first visit carries this fork on, and does not hand out units anew.
    pub(crate) is_resumed: bool,
    pub(crate) units: Vec<KeptUnit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct KeptUnit {
    pub(crate) unit: Unit,
    pub(crate) fate: Fate,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Passed(Arc<Report>),
    /// The join did not take the work of `run`.
    Refused {
        run: Option<Alias>,
        why: String,
    },
    /// This child stopped short, and its journal has not been read. The unit starts again.
    Stopped(Alias),
    /// A new child carries on from where the last one stopped.
    Continued(Arc<Checkpoint>),
    Unstarted,
}

impl Fate {
    fn child(&self) -> Option<&Alias> {
        match self {
            Self::Passed(report) => report.run.as_ref(),
            Self::Refused { run, .. } => run.as_ref(),
            Self::Stopped(child) => Some(child),
            Self::Continued(_) | Self::Unstarted => None,
        }
    }
}

impl KeptFork {
    pub(crate) fn fate_of(&self, unit: &UnitId) -> Option<&Fate> {
        self.units.iter().find(|kept| kept.unit.id == *unit).map(|kept| &kept.fate)
    }
}

impl Checkpoint {
    fn fates(&self) -> impl Iterator<Item = &Fate> {
        self.forks.iter().flat_map(|fork| &fork.units).map(|kept| &kept.fate)
    }

    fn fates_mut(&mut self) -> impl Iterator<Item = &mut Fate> {
        self.forks.iter_mut().flat_map(|fork| &mut fork.units).map(|kept| &mut kept.fate)
    }

    /// Whether the new run may take on a story that is done.
    pub fn may_redo_story(&self) -> bool {
        self.is_redo || self.relation != Relation::Retry
    }

    pub(crate) fn resumed_fork(&self) -> Option<&KeptFork> {
        self.forks.iter().find(|fork| fork.is_resumed)
    }

    /// Whether the new run keeps what the child for `unit` has done, and starts none for it.
    pub fn keeps(&self, unit: &UnitId) -> bool {
        matches!(self.resumed_fork().and_then(|fork| fork.fate_of(unit)), Some(Fate::Passed(_)))
    }

    /// The children that can go on too, if each is given to [`Self::continue_child`].
    pub fn stopped_children(&self) -> Vec<Alias> {
        let units = self.resumed_fork().into_iter().flat_map(|fork| &fork.units);
        let stopped = |kept: &KeptUnit| match &kept.fate {
            Fate::Stopped(child) => Some(child.clone()),
            _ => None,
        };
        units.filter_map(stopped).collect()
    }

    /// Those, and the children that have passed or were refused. A person may have gone on with any.
    pub fn ended_children(&self) -> Vec<Alias> {
        let units = self.resumed_fork().into_iter().flat_map(|fork| &fork.units);
        units.filter_map(|kept| kept.fate.child().cloned()).collect()
    }

    /// `child` is of the run `ended`, or of one that has gone on from that.
    pub fn continue_child(&mut self, ended: &Alias, mut child: Self) {
        // The parent has paid for those already.
        child.trust.iter_mut().for_each(|trust| trust.deductions.clear());

        if let Some(fate) = self.fates_mut().find(|fate| fate.child() == Some(ended)) {
            *fate = Fate::Continued(Arc::new(child));
        }
    }

    /// The checkpoints of the children that go on.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.fates().filter_map(|fate| match fate {
            Fate::Continued(child) => Some(&**child),
            _ => None,
        })
    }

    /// This one, and then those of all the descendants that go on.
    pub fn family(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children().flat_map(Self::family)).collect()
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        self.fates_mut().filter_map(|fate| match fate {
            Fate::Continued(child) => Some(Arc::make_mut(child)),
            _ => None,
        })
    }

    /// Every record of files that it holds, without those of its children's checkpoints.
    pub fn files_mut(&mut self) -> Vec<&mut Files> {
        let mut all = Vec::new();
        all.extend(self.progress.iter_mut().flat_map(|own| [&mut own.start, &mut own.end]));
        all.extend(self.pushing.iter_mut().map(|(_, files)| files));
        all.extend(self.superseded.iter_mut().flat_map(|earlier| &mut earlier.files));
        for kept in self.forks.iter_mut().flat_map(|fork| &mut fork.units) {
            if let Fate::Passed(report) = &mut kept.fate
                && let Some(part) = &mut Arc::make_mut(report).part
            {
                all.extend([&mut part.start, &mut part.end]);
            }
        }
        all
    }

    /// Puts the files on the ref `branch`, if they are on the earlier run's own branch.
    pub fn rename_branch(&mut self, branch: &str) {
        let old = format!("refs/heads/hex/{}", self.earlier.alias);
        for files in self.progress.iter_mut().flat_map(|own| [&mut own.start, &mut own.end]) {
            let in_snapshot = files.snapshot.as_mut().and_then(|snapshot| snapshot.branch.as_mut());
            let in_state = files.git.as_mut().and_then(|git| git.branch.as_mut());
            for name in in_snapshot.into_iter().chain(in_state).filter(|name| **name == old) {
                branch.clone_into(name);
            }
        }
    }

    pub(crate) fn conversations_mut(&mut self) -> impl Iterator<Item = &mut Conversation> {
        let Conversations { by_node, latest, .. } = &mut self.conversations;
        by_node.values_mut().chain(latest.values_mut()).chain(&mut self.unfinished)
    }

    pub fn blobs(&self) -> Vec<&BlobId> {
        let Conversations { by_node, latest, .. } = &self.conversations;
        let conversations = by_node.values().chain(latest.values()).chain(&self.unfinished);
        let mut blobs = Vec::from_iter(conversations.filter_map(|one| one.archive.as_ref()));
        let own = self.progress.iter().flat_map(|progress| [&progress.start, &progress.end]);
        blobs.extend(own.chain(self.pushing.iter().map(|(_, files)| files)).flat_map(Files::blobs));
        blobs.extend(
            self.superseded.iter().flat_map(|earlier| &earlier.files).flat_map(Files::blobs),
        );
        let of_repair = self.following.iter().flat_map(|following| &following.checkpoint);
        blobs.extend(of_repair.flat_map(|checkpoint| checkpoint.blobs()));
        for fate in self.fates() {
            match fate {
                Fate::Passed(report) => {
                    blobs.extend(report.part.iter().flat_map(|part| part.blobs()))
                }
                Fate::Continued(child) => blobs.extend(child.blobs()),
                Fate::Refused { .. } | Fate::Stopped(_) | Fate::Unstarted => {}
            }
        }
        blobs
    }
}
