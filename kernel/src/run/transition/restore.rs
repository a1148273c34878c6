//! A new run takes over an earlier one's checkpoint, and carries on the fork that it stopped in.

use std::sync::Arc;

use crate::run::fork::{Child, Fork, Stage};
use crate::run::policy::evidence::{Author, EvidenceTracker};
use crate::run::retry::Superseded;
use crate::run::retry::{Fate, KeptFork, KeptUnit};
use crate::run::{Activity, Visit};
use crate::{
    Alias, Checkpoint, Files, FoldError, Progress, Relation, Relative, Run, Spawn, Timestamp, Unit,
    UnitId, Via, text,
};

impl Run {
    /// The run that this one continues, and what it is to that.
    pub fn continues(&self) -> Option<(Relation, &Relative)> {
        self.checkpoint.as_ref().map(|checkpoint| (checkpoint.relation, &checkpoint.earlier))
    }

    /// What `{{hexfleet.run}}` gives.
    pub(crate) fn name(&self) -> &Alias {
        self.checkpoint.as_ref().map_or(&self.spec.alias, |checkpoint| &checkpoint.name)
    }

    /// The files with an earlier run's work that this one took over. A checkout may have those already.
    pub fn taken_over(&self) -> Option<&Files> {
        match self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.progress.as_ref()) {
            Some(progress) => Some(&progress.end),
            None => self.plan.carried.as_ref().and(self.spec.files.as_ref()),
        }
    }

    /// Earlier runs of its line, oldest first.
    pub fn superseded(&self) -> &[Superseded] {
        self.checkpoint.as_ref().map_or(&[], |checkpoint| &checkpoint.superseded)
    }

    /// The earlier run's fork that the current visit carries on. What children have only judged
    /// does not hold for other files.
    pub(crate) fn resumed_fork(&self, spawn: &Spawn) -> Option<&KeptFork> {
        let fork = self.checkpoint.as_ref()?.resumed_fork()?;
        let has_same_files = fork.base.as_ref() == self.files().map(|files| &files.tree);
        let is_first_visit = fork.node == *self.current() && self.visits(&fork.node) == 1;
        if is_first_visit && (spawn.merge || has_same_files) { Some(fork) } else { None }
    }

    pub(crate) fn record_checkpoint(
        &mut self,
        checkpoint: &Arc<Checkpoint>,
        at: Timestamp,
    ) -> Result<(), FoldError> {
        self.check_nodes_of(checkpoint)?;
        let kept = Checkpoint::clone(checkpoint);
        if let Some(progress) = &kept.progress {
            self.record_progress(progress);
            self.activity = Activity::Node;
        }
        self.evidence.restore(kept.evidence);
        self.files.authorship = kept.authorship;
        if let Some(progress) = &kept.progress {
            self.evidence.record_changes(&progress.by_hand, Author::AgentOrUser);
            self.record_edited_settings(&progress.by_hand);
        }

        self.outputs = kept.outputs;
        self.conversations = kept.conversations;
        self.guidance = kept.guidance;
        self.reviews = kept.reviews;
        self.approval = kept.approval;
        self.skips = kept.skips;
        self.earlier_forks = kept.forks.iter().map(|fork| Arc::new(fork.as_ended())).collect();
        if let Some((ledger, trust)) = self.trust.as_mut().zip(kept.trust) {
            ledger.restore(trust);
        }
        if kept.pushing.is_some() {
            self.push.commit = kept.pushing;
            self.push.record_doubt();
        }
        self.following = kept.following.map(|following| Box::new(following.carried_on_at(at)));
        self.mark_waived_findings();
        self.drop_waived_checks();
        self.meter = Default::default();
        self.record_entry(&kept.node, &kept.via, at)?;
        self.start_bounds_afresh();
        self.last_visit = None;
        self.visit = Visit {
            conversation: kept.unfinished,
            is_answered: !kept.exchanges.is_empty(),
            exchanges: kept.exchanges,
            ..Visit::new(kept.node, kept.via)
        };
        self.checkpoint = Some(Arc::clone(checkpoint));
        Ok(())
    }

    /// The run has the same beginning as the earlier one, so all of that one's work is its own.
    fn record_progress(&mut self, progress: &Progress) {
        Arc::make_mut(&mut self.spec).files = Some(progress.start.clone());
        self.evidence = EvidenceTracker::new(&self.spec.prefix);
        self.evidence.record_changes(&progress.artefacts, Author::Command);
        self.evidence.record_changes(&progress.work, Author::AgentOrUser);
        self.files.latest = Some(progress.end.clone());
        self.files.may_be_stale = true;
        self.files.inherited.clone_from(&progress.inherited);
        self.files.left_out.clone_from(&progress.left_out);
        // Config is read afresh, and may protect other files than it did.
        let mut violated = self.protected_among(&progress.work);
        violated.retain(|path| !progress.allowed.contains(path));
        self.protection.record(&violated);
    }

    /// A checkpoint may come from any client, and the rules look these nodes up without asking.
    fn check_nodes_of(&self, checkpoint: &Checkpoint) -> Result<(), FoldError> {
        let mut named = vec![&checkpoint.node];
        named.extend(&checkpoint.authorship.editors);
        match &checkpoint.via {
            Via::Edge { from, .. } => named.push(from),
            Via::Unmet { missing } => named.extend(missing.iter().map(|gap| &gap.requirement.node)),
            Via::Accepted if self.plan.graph.delivery_node() != Some(&checkpoint.node) => {
                return Err(FoldError::UnknownNode(checkpoint.node.clone()));
            }
            Via::Delivered if self.plan.graph.follow_node() != Some(&checkpoint.node) => {
                return Err(FoldError::UnknownNode(checkpoint.node.clone()));
            }
            _ => {}
        }
        match named.into_iter().find(|node| !self.plan.graph.nodes.contains_key(*node)) {
            Some(unknown) => Err(FoldError::UnknownNode(unknown.clone())),
            None => Ok(()),
        }
    }
}

impl KeptFork {
    /// The fork as a later visit needs it, to see which units need not run again.
    fn as_ended(&self) -> Fork {
        let child = |KeptUnit { unit, fate }: &KeptUnit| Child {
            unit: Arc::new(unit.clone()),
            stage: match fate {
                Fate::Passed(report) => {
                    Stage::Ended { report: Arc::clone(report), refusal: None, is_reused: true }
                }
                _ => Stage::Waiting,
            },
        };
        Fork {
            node: self.node.clone(),
            visit: 0,
            children: self.units.iter().map(child).collect(),
            nonce: self.nonce,
            base: self.base.clone(),
            first: None,
            stop: None,
            is_merged: false,
            is_reusable: self.is_reusable,
        }
    }

    /// What became of `unit`, unless some work that it built on has to be done again.
    pub(crate) fn standing_fate(&self, unit: &UnitId) -> Option<&Fate> {
        let order = crate::family::Order::of(self.units.iter().map(|kept| &kept.unit)).ok()?;
        let position = self.units.iter().position(|kept| kept.unit.id == *unit)?;
        let mut needs = (0..self.units.len()).filter(|&other| order.needs(position, other));
        let is_standing = needs.all(|need| matches!(self.units[need].fate, Fate::Passed(_)));
        if is_standing { Some(&self.units[position].fate) } else { None }
    }

    /// A unit that was refused starts again, and is told why. It starts from the work that is kept,
    /// so that it cannot conflict with that a second time.
    pub(crate) fn units_again(&self, spawn: &Spawn) -> Vec<Unit> {
        let is_kept = |id: &&UnitId| matches!(self.standing_fate(id), Some(Fate::Passed(_)));
        let again = |KeptUnit { unit, fate }: &KeptUnit| {
            let mut unit = unit.clone();
            if let Fate::Refused { why, .. } = fate {
                let told = format!("An earlier try at this was thrown away, since {why}.");
                unit.prompt = text::paragraphs([unit.prompt, told]);
                if spawn.merge && spawn.join == crate::Join::All {
                    let kept = self.units.iter().map(|kept| &kept.unit.id).filter(is_kept);
                    let added: Vec<_> =
                        kept.filter(|id| !unit.needs.contains(id)).cloned().collect();
                    unit.needs.extend(added);
                }
            }
            unit
        };
        self.units.iter().map(again).collect()
    }
}
