//! Makes a checkpoint of a run, and adds to it what a person has decided since.

use std::collections::BTreeSet;

use super::Superseded;
use super::{Aim, Checkpoint, Fate, KeptFork, KeptUnit, Progress, Relation, RetryError};
use crate::run::Place;
use crate::run::Visit;
use crate::run::fork::{Child, Fork, Stage};
use crate::run::policy::evidence::Sighting;
use crate::{Change, Disposition, End, Files, NodeId, NodeKind, Plan, Run, Via, Waiver, text};

/// A checkpoint's size must not grow with the number of retries.
const MAX_SUPERSEDED: usize = 4;

impl Run {
    /// What a new run needs to begin at `aim`. `waivers` are those that a person gives now.
    pub fn checkpoint(&self, aim: &Aim, waivers: &[Waiver]) -> Result<Checkpoint, RetryError> {
        let mut step = self.step_for(aim, &self.cleared_by(waivers))?;
        let pushing = self.push.commit.clone().filter(|_| self.may_have_pushed());
        if pushing.is_some()
            && let Some(publish) = self.node_that(|kind| *kind == NodeKind::Publish)
        {
            step.node = publish.clone();
            step.via = Via::Entry;
        }
        let mut evidence = self.evidence.sightings();
        if let Some(signal) = self.unsent_signal() {
            evidence.insert(self.current().clone(), Sighting::fresh(signal));
        }
        // An earlier waiver does not cover what a person has edited since.
        let mut skips = if *aim == Aim::Stop { self.skips.clone() } else { BTreeSet::new() };
        skips
            .extend(waivers.iter().filter(|one| one.finding.is_none()).map(|one| one.node.clone()));
        let mut guidance = self.guidance.clone();
        guidance.requeue(step.visit.map_or(&[], |visit| &visit.steers_given));
        let before = self.checkpoint.as_deref();
        let mut checkpoint = Checkpoint {
            earlier: self.as_relative(),
            relation: self.relation_of_retry(),
            is_redo: before.is_some_and(Checkpoint::may_redo_story),
            name: self.name().clone(),
            unfinished: step.visit.and_then(Visit::conversation_to_carry_on).cloned(),
            exchanges: step.visit.map(|visit| visit.exchanges.clone()).unwrap_or_default(),
            progress: self.progress(),
            superseded: self.superseded_by_retry(),
            authorship: self.files.authorship.clone(),
            outputs: self.outputs.clone(),
            evidence,
            conversations: self.conversations.clone(),
            guidance,
            reviews: self.reviews.abridged(),
            approval: self.approval.clone(),
            trust: self.trust().cloned(),
            skips,
            forks: self.kept_forks(step.visit),
            pushing,
            following: self
                .following
                .as_ref()
                .filter(|_| step.via == Via::Delivered)
                .map(|following| following.to_carry_on().into()),
            spent: before
                .map_or(self.spend().total, |before| before.spent.plus(&self.spend().total)),
            attempts: self.attempts().saturating_add(before.map_or(0, |before| before.attempts)),
            node: step.node,
            via: step.via,
        };
        checkpoint.conversations_mut().for_each(|conversation| conversation.is_borrowed = true);
        Ok(checkpoint)
    }

    /// What a retry of this run is to it.
    pub fn relation_of_retry(&self) -> Relation {
        match self.disposition() {
            None | Some(Disposition::Succeeded) => Relation::Fork,
            Some(_) => Relation::Retry,
        }
    }

    fn node_that(&self, is_it: impl Fn(&NodeKind) -> bool) -> Option<&NodeId> {
        self.plan.graph.nodes.iter().find(|(_, node)| is_it(&node.kind)).map(|(id, _)| id)
    }

    fn superseded_by_retry(&self) -> Vec<Superseded> {
        let mut all = self.superseded().to_vec();
        if self.spec.place == Place::Checkout {
            // It has worked on whatever the checkout had of the others.
            all.clear();
        } else if all.len() >= MAX_SUPERSEDED {
            // The first is the likeliest to have worked in the checkout.
            all.remove(1);
        }
        if self.spec.lineage.is_none() {
            let worked_in_checkout = self.spec.place == Place::Checkout;
            all.push(Superseded {
                run: self.spec.id,
                worked_in_checkout,
                files: self.files().cloned(),
            });
        }
        all
    }

    fn progress(&self) -> Option<Progress> {
        let work = self.work()?;
        let merged =
            self.forks.iter().filter(|fork| fork.is_merged).flat_map(|fork| &fork.children);
        let mut left_out = self.files.left_out.clone();
        left_out
            .extend(merged.filter_map(Child::report).flat_map(|report| report.left_out.clone()));
        let (mut allowed, violated) =
            (self.protected_among(&work.changes), self.protection.paths());
        allowed.retain(|path| !violated.contains(path));
        Some(Progress {
            start: self.spec.files.clone()?,
            end: work.end,
            work: work.changes,
            artefacts: work.artefacts,
            inherited: work.inherited,
            allowed,
            left_out,
            by_hand: Vec::new(),
        })
    }

    /// `visit` is the one that the new run carries on. If that has forked, so does the new run.
    fn kept_forks(&self, visit: Option<&Visit>) -> Vec<KeptFork> {
        let mut nodes = BTreeSet::new();
        let mut kept = Vec::new();
        let inherited = self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.forks);
        let resumed = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.resumed_fork());
        for fork in self.forks.iter().rev().filter(|fork| nodes.insert(&fork.node)) {
            let is_resumed = visit.is_some_and(|visit| visit.is_forked && visit.node == fork.node);
            let before = resumed.filter(|before| before.node == fork.node && fork.visit == 1);
            kept.push(keep(fork, before, is_resumed));
        }
        for fork in inherited.filter(|fork| !nodes.contains(&fork.node)) {
            let is_still_due =
                visit.is_some_and(|visit| visit.node == fork.node) && self.visits(&fork.node) == 1;
            kept.push(KeptFork { is_resumed: fork.is_resumed && is_still_due, ..fork.clone() });
        }
        kept.retain(|fork| self.plan.graph.follow_node() != Some(&fork.node));
        // Origin may have changed since, so a delivery is never taken for another's.
        kept.retain(|fork| fork.is_resumed || self.plan.graph.delivery_node() != Some(&fork.node));
        kept
    }
}

/// `before` is the earlier run's fork that `fork` itself has carried on, if any.
fn keep(fork: &Fork, before: Option<&KeptFork>, is_resumed: bool) -> KeptFork {
    let fate = |child: &Child| match &child.stage {
        Stage::Ended { report, .. } if child.has_passed() => Fate::Passed(report.clone()),
        Stage::Ended { refusal: Some(why), report, .. } => {
            Fate::Refused { run: report.run.clone(), why: why.clone() }
        }
        Stage::Ended { report, .. } => report.run.clone().map_or(Fate::Unstarted, Fate::Stopped),
        Stage::Waiting => {
            before.and_then(|fork| fork.fate_of(&child.unit.id)).cloned().unwrap_or(Fate::Unstarted)
        }
        Stage::Open { .. } => Fate::Unstarted,
    };
    let unit = |child: &Child| KeptUnit { unit: (*child.unit).clone(), fate: fate(child) };
    KeptFork {
        node: fork.node.clone(),
        nonce: fork.nonce,
        base: fork.base.clone(),
        is_reusable: fork.is_reusable,
        is_resumed,
        units: fork.children.iter().map(unit).collect(),
    }
}

impl Visit {
    /// The conversation of a visit that was cut short, or in which the agent has asked something.
    fn conversation_to_carry_on(&self) -> Option<&crate::Conversation> {
        if self.last_end == Some(End::Completed) && self.exchanges.is_empty() {
            None
        } else {
            self.last_conversation.as_ref().or(self.conversation.as_ref())
        }
    }
}

impl Checkpoint {
    /// The question at which the earlier run, or one of its children, has stopped.
    pub fn open_question(&self) -> Option<&str> {
        let own = self.exchanges.last().filter(|last| last.answer.is_none());
        own.map(|last| last.question.as_str())
            .or_else(|| self.children().find_map(Self::open_question))
    }

    /// Gives `note` to the agent that has asked [`Self::open_question`]. If none has, it is guidance.
    pub fn add_note(&mut self, note: &str) {
        if self.open_question().is_none() {
            self.guidance.record_steer(note);
            return self.children_mut().for_each(|child| child.add_note(note));
        }
        if let Some(last) = self.exchanges.last_mut().filter(|last| last.answer.is_none()) {
            last.answer = Some(note.to_owned());
            self.guidance.record_exchange(&self.node, last);
        } else if let Some(child) =
            self.children_mut().find(|child| child.open_question().is_some())
        {
            child.add_note(note);
        }
    }

    /// For a checkpoint of a run that was rewound. `whole` is that run as it is now.
    pub fn go_back_from(&mut self, whole: &Run) {
        self.relation = whole.relation_of_retry();
        // Going back must not undo what the later steps have cost, or give their findings' ids away.
        self.trust = whole.trust().cloned();
        self.reviews.number_after(&whole.reviews);
        // The user's checkout may still have what those steps wrote.
        self.authorship.settings.clone_from(whole.edited_settings());
        self.superseded = whole.superseded_by_retry();
    }

    /// For a run that delivers in another way than the one that was approved, or has been done.
    pub fn change_delivery(&mut self) {
        self.approval.withdraw();
        let is_delivered =
            |fork: &KeptFork| fork.units.iter().all(|kept| matches!(kept.fate, Fate::Passed(_)));
        if self.only_delivers() {
            self.forks.retain(|fork| fork.node != self.node || !is_delivered(fork));
        }
    }

    /// Starts at the step of `other`, which is a checkpoint of the same run.
    pub fn start_as(&mut self, other: Self) {
        (self.node, self.via) = (other.node, other.via);
        (self.unfinished, self.exchanges) = (other.unfinished, other.exchanges);
    }

    /// Whether all that is left is to deliver, so that no agent would hear a note.
    pub fn only_delivers(&self) -> bool {
        self.via == Via::Accepted
    }

    /// Puts a person's `files` in place of the run's. `changes` lead from those to these.
    pub fn add_edits(&mut self, files: Files, changes: Vec<Change>) {
        if let Some(progress) = &mut self.progress {
            progress.end = files;
            progress.by_hand = changes;
        }
    }

    /// Refuses a person's edits of the files that `plan` protects. To put one back is no edit.
    pub fn check_edits(&self, plan: &Plan, prefix: &str) -> Result<(), RetryError> {
        let Some(Progress { by_hand, work, artefacts, .. }) = &self.progress else { return Ok(()) };
        let is_forbidden = |edit: &&Change| {
            let earlier = work.iter().chain(artefacts).find(|change| change.path == edit.path);
            let inside = edit.path.strip_prefix(prefix);
            inside.is_some_and(|path| plan.graph.protect.iter().any(|glob| glob.matches(path)))
                && earlier.is_none_or(|earlier| earlier.old != edit.new)
        };
        match text::listed(by_hand.iter().filter(is_forbidden).map(|edit| &edit.path)) {
            Some(paths) => Err(RetryError::Protected(paths)),
            None => Ok(()),
        }
    }

    /// For a run that brings files of its own. Whatever was known about the earlier files goes.
    pub fn leave_files(&mut self, plan: &Plan) {
        self.progress = None;
        self.superseded.iter_mut().for_each(|earlier| earlier.files = None);
        self.forks.clear();
        self.approval.withdraw();
        self.evidence.retain(|node, seen| {
            plan.graph.nodes.get(node).is_some_and(|node| !node.judges_files(&seen.signal))
        });
    }

    /// For a repair, which keeps the checks that reviewers have confirmed.
    pub(crate) fn make_repair(&mut self, plan: &Plan) {
        let reviews = self.reviews.clone();
        self.make_follow_up(plan);
        self.reviews = reviews;
        self.superseded.clear();
        self.trust = None;
        self.via = Via::Repair;
    }

    /// For a follow-up, whose reviews and pull request tell only of its own work.
    pub fn make_follow_up(&mut self, plan: &Plan) {
        self.leave_files(plan);
        self.relation = Relation::FollowUp;
        self.reviews.start_over();
        self.skips.clear();
        self.spent = Default::default();
        self.attempts = 0;
    }

    /// Drops each conversation of which only the agent's own record is left, since that has the
    /// later turns too. Returns their nodes.
    pub fn drop_unarchived_conversations(&mut self) -> BTreeSet<NodeId> {
        let mut nodes = BTreeSet::new();
        for all in [&mut self.conversations.by_node, &mut self.conversations.latest] {
            nodes.extend(all.extract_if(.., |_, one| one.archive.is_none()).map(|(node, _)| node));
        }
        nodes.extend(
            self.unfinished.take_if(|one| one.archive.is_none()).map(|_| self.node.clone()),
        );
        nodes
    }
}
