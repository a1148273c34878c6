//! Applies events. Nothing here decides, so a journal means the same whatever the rules become.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::conduct::settles_claim;
use super::evidence::{Author, EvidenceTracker};
use super::{ContextNote, OpenAttempt, Pause, Phase, Push, Round, Run, Visit};
use crate::attempt::limit::Patience;
use crate::trust::MAX_SCORE;
use crate::{
    AttemptId, Context, Disposition, End, Ending, Event, Files, Loss, Move, NodeId, NodeKind,
    Outcome, Place, Plan, RunSpec, Signal, Spend, StepResult, StopReason, StructuredOutput,
    TestClaim, Timestamp, Totals, Trust, Via, text,
};

/// What a handoff keeps of each answer and steer.
const DECISION_BYTES: usize = 2048;
/// And the trail, of each piece of feedback.
const FEEDBACK_BYTES: usize = 4096;

/// A journal that this kernel did not write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FoldError {
    #[error("the journal does not begin with the run's creation")]
    NotCreated,
    #[error("the journal names the node `{0}`, which its graph lacks")]
    UnknownNode(NodeId),
    #[error("the journal lacks the role `{0}`, which its graph uses")]
    UnknownRole(String),
    #[error("the journal has an event that cannot happen while the run is {0}")]
    OutOfPlace(&'static str),
}

impl Run {
    /// Folds the events of a journal's first decision.
    pub fn from_events(events: &[Event], at: Timestamp) -> Result<Self, FoldError> {
        let [Event::RunCreated(spec), rest @ ..] = events else {
            return Err(FoldError::NotCreated);
        };
        let mut run = Self::new(Arc::clone(spec), at)?;
        rest.iter().try_for_each(|event| run.apply(event, at))?;
        Ok(run)
    }

    pub(super) fn new(spec: Arc<RunSpec>, at: Timestamp) -> Result<Self, FoldError> {
        let entry = spec.plan.graph.entry.clone();
        let mut run = Self {
            plan: with_every_role(spec.plan.clone())?,
            created_at: at,
            updated_at: at,
            visit: Visit::new(entry.clone(), Via::Entry),
            phase: Phase::Ready { since: at },
            pause: Pause::No,
            visits: BTreeMap::new(),
            failures: BTreeMap::new(),
            attempts: 0,
            elapsed: Duration::ZERO,
            spend: Spend::default(),
            results: BTreeMap::new(),
            conversations: BTreeMap::new(),
            steers: Vec::new(),
            decisions: Vec::new(),
            context_usages: BTreeMap::new(),
            warned: BTreeSet::new(),
            products: BTreeMap::new(),
            speaker: None,
            reviewer: None,
            accountant: None,
            invented: Vec::new(),
            claimant: None,
            trust: spec.plan.trust.map(|rules| rules.opening()),
            forks: Vec::new(),
            must_inherit: spec.lineage.as_ref().is_some_and(|lineage| !lineage.inherits.is_empty()),
            inherited: Vec::new(),
            is_held: false,
            rounds: Vec::new(),
            trail: Vec::new(),
            violated: BTreeSet::new(),
            committed: None,
            push: Push::NotLanded,
            left_out: BTreeSet::new(),
            ending: None,
            files: spec.files.clone(),
            files_in_doubt: false,
            has_unseen_edits: false,
            evidence: EvidenceTracker::new(&spec.prefix),
            spec,
        };
        run.take_over_carried();
        run.enter(&entry, &Via::Entry, at)?;
        Ok(run)
    }

    pub fn apply(&mut self, event: &Event, at: Timestamp) -> Result<(), FoldError> {
        let is_open = |id: &AttemptId| self.open_attempt().is_some_and(|open| open.id == *id);
        match (&self.phase, event) {
            (Phase::Finished { .. }, Event::Moved(moved)) => {
                self.become_copy(moved);
                return Ok(());
            }
            (_, Event::Moved(moved)) if self.is_paused() => self.become_copy(moved),
            (Phase::Finished { .. }, _) => return Err(self.out_of_place()),

            (Phase::Ready { .. } | Phase::Signalled(_), Event::NodeEntered { node, via }) => {
                if self.has_used_its_failures() {
                    self.failures.remove(&self.visit.node);
                }
                self.enter(node, via, at)?;
            }
            (Phase::Ready { .. }, Event::AttemptAssigned { attempt, runner, assignee, nonce }) => {
                let is_agent = self.is_at_agent();
                self.attempts += 1;
                if self.node().kind == NodeKind::Publish {
                    self.push = Push::InDoubt;
                }
                self.phase = Phase::Attempting(OpenAttempt {
                    id: *attempt,
                    runner: runner.clone(),
                    assignee: assignee.clone(),
                    assigned_at: at,
                    stop: None,
                    nonce: *nonce,
                    steers: if is_agent { self.steers.len() } else { 0 },
                });
            }
            (Phase::Attempting(open), Event::StopOrdered { attempt, reason })
                if is_open(attempt) =>
            {
                self.phase = Phase::Attempting(OpenAttempt { stop: Some(*reason), ..open.clone() });
            }
            (Phase::Attempting(open), Event::AttemptFinished { attempt, outcome })
                if is_open(attempt) =>
            {
                self.finish_attempt(open.clone(), outcome);
                self.phase = Phase::Ready { since: at };
            }
            (Phase::Attempting(open), Event::AttemptLost { attempt, cause })
                if is_open(attempt) =>
            {
                self.visit
                    .lost_on
                    .extend((*cause == Loss::LeaseLapsed).then(|| open.runner.clone()));
                self.files_in_doubt = true;
                self.has_unseen_edits = self.spec.place != Place::Copy;
                self.phase = Phase::Ready { since: at };
            }
            (Phase::Ready { .. }, Event::Deferred(deferral)) => {
                self.visit.patience.deferrals += 1;
                self.phase = Phase::Deferred { since: at, deferral: *deferral };
            }
            (Phase::Deferred { .. } | Phase::Asking { .. }, Event::Woken) => {
                self.stop_waiting(at);
                self.files_in_doubt = true;
            }
            (Phase::Ready { .. }, Event::Signalled { signal }) => self.signal(signal),
            (Phase::Ready { .. }, Event::QuestionAsked { nonce }) => {
                self.phase = Phase::Asking { since: at, nonce: *nonce };
            }
            (Phase::Ready { .. } | Phase::Asking { .. }, Event::Answered { text }) => {
                self.stop_waiting(at);
                self.results.insert(self.visit.node.clone(), text.clone());
                self.note_decision(format!(
                    "Asked at `{}`, a person answered: {text}",
                    self.visit.node
                ));
                self.files_in_doubt = true;
            }
            (Phase::Ready { .. }, Event::FilesObserved { files, changes }) => {
                // Until then, what differs is from a merge of its needs that was cut short.
                if !self.must_inherit {
                    self.evidence.note_changes(changes, Author::AgentOrUser);
                }
                self.note_scan(files);
            }
            (Phase::Ready { .. }, Event::FilesRecovered { files, changes, .. }) => {
                self.evidence.note_changes(changes, self.author());
                self.note_scan(files);
            }
            (Phase::Ready { .. }, Event::CommandEdited { paths }) => self.evidence.adopt(paths),
            (_, Event::ConfirmingPush { disposition, why }) if self.open_attempt().is_none() => {
                self.ending = Some((*disposition, why.clone()));
                self.phase = Phase::Ready { since: at };
                self.pause = Pause::No;
                self.visit = Visit::new(self.visit.node.clone(), self.visit.via.clone());
            }
            (_, Event::Steered { text }) => {
                self.steers.push(text.clone());
                self.note_decision(format!("A person said: {text}"));
            }
            (Phase::Ready { .. }, Event::Produced { product, invented }) => {
                self.take_product(product, invented)
            }
            (Phase::Ready { .. }, Event::SentBack { why }) => {
                self.visit.conversation = self.visit.last_conversation.take();
                self.visit.sent_back = Some(why.clone());
            }
            (Phase::Ready { .. }, Event::OutputRefused { why }) => {
                self.products.remove(&self.visit.node);
                *self.results.entry(self.visit.node.clone()).or_default() +=
                    &format!("\n\nIts output was refused, since {why}");
            }
            (Phase::Ready { .. }, Event::ContextWarned) => {
                self.warned.insert(self.visit.node.clone());
                self.visit.context = Some(ContextNote::Warned);
            }
            (Phase::Ready { .. }, Event::StartedAfresh) => {
                self.warned.remove(&self.visit.node);
                self.conversations.remove(&self.visit.node);
                self.context_usages.remove(&self.visit.node);
                self.visit.context = Some(ContextNote::Afresh);
            }
            (_, Event::TrustDeducted(deduction)) => {
                self.claimant.take_if(|_| settles_claim(deduction));
                self.change_trust(|trust| {
                    trust.score = trust.score.saturating_sub(deduction.points);
                    trust.deductions.push(deduction.clone());
                });
            }
            (_, Event::TrustAwarded { points, .. }) => self.change_trust(|trust| {
                (trust.score, trust.awarded) = (
                    trust.score.saturating_add(*points).min(MAX_SCORE),
                    trust.awarded.saturating_add(*points),
                );
            }),
            (Phase::Ready { .. }, Event::ProtectedChanged { paths }) => {
                self.violated.extend(paths.iter().cloned())
            }
            (_, Event::Blocked { disposition, why }) if self.open_attempt().is_none() => {
                self.note_last_word();
                (self.ending, self.phase) =
                    (Some((*disposition, why.clone())), Phase::Ready { since: at });
                self.visit = Visit::new(self.visit.node.clone(), self.visit.via.clone());
            }
            (_, Event::Held) => self.is_held = true,
            (Phase::Attempting(_) | Phase::Ready { .. }, Event::PauseRequested) => {
                self.pause = Pause::Requested
            }
            (_, Event::Paused) if self.open_attempt().is_none() => {
                self.stop_waiting(at);
                self.pause = Pause::Yes;
            }
            (_, Event::Resumed { roles }) if self.is_paused() => {
                if let Some(roles) = roles {
                    self.plan =
                        with_every_role(Plan { roles: roles.clone(), ..Plan::clone(&self.plan) })?;
                }
                if let Phase::Ready { since } = &mut self.phase {
                    *since = at;
                }
                (self.pause, self.is_held, self.files_in_doubt) = (Pause::No, false, true);
                self.fork_mut()
                    .into_iter()
                    .for_each(|fork| _ = fork.stop.take_if(|stop| *stop == StopReason::Interrupt));
            }
            (_, Event::RunFinished { disposition, why }) => {
                self.stop_waiting(at);
                if *disposition != Disposition::Succeeded && self.ending.is_none() {
                    self.note_last_word();
                }
                self.pause = Pause::No;
                self.phase = Phase::Finished { disposition: *disposition, why: why.clone() };
            }
            (Phase::Ready { .. }, event) => {
                self.apply_to_fork(event).ok_or_else(|| self.out_of_place())?
            }
            _ => return Err(self.out_of_place()),
        }
        self.updated_at = at;
        Ok(())
    }

    pub(super) fn signal(&mut self, signal: &Signal) {
        self.evidence.note_signal(&self.visit.node, signal);
        let failures = self.failures.entry(self.visit.node.clone()).or_default();
        *failures = if signal.as_str() == Signal::FAILED { *failures + 1 } else { 0 };
        self.phase = Phase::Signalled(signal.clone());
    }

    fn note_scan(&mut self, files: &Files) {
        self.files = Some(files.clone());
        self.files_in_doubt = false;
        self.has_unseen_edits = false;
    }

    /// Who makes the edits of an attempt at the current node.
    fn author(&self) -> Author {
        match self.node().kind {
            NodeKind::Command(_) => Author::Command,
            _ => Author::AgentOrUser,
        }
    }

    fn note_feedback(&mut self, node: &NodeId, said: &str) {
        if !said.is_empty() {
            let said = text::head_and_tail(said.trim_end(), FEEDBACK_BYTES);
            self.trail.push(format!("`{node}`, visit {}:\n{said}", self.visits(node)).into());
        }
    }

    /// The message of an agent whose verdict led to a failure terminal, such as its questions.
    fn note_last_word(&mut self) {
        if let Via::Edge { from, .. } = self.visit.via.clone()
            && self.node().is_terminal()
            && self.speaker.as_ref() == Some(&from)
            && !self.products.contains_key(&from)
        {
            self.note_feedback(&from, &self.results.get(&from).cloned().unwrap_or_default());
        }
    }

    fn note_decision(&mut self, text: String) {
        self.decisions.push(text::head_and_tail(&text, DECISION_BYTES).into());
    }

    pub(super) fn take_product(&mut self, product: &Arc<StructuredOutput>, invented: &[String]) {
        let node = self.visit.node.clone();
        match &**product {
            StructuredOutput::Findings(findings) => {
                self.rounds.push(Round::new(node.clone(), self.findings_of(&node), findings));
                let blocking = findings
                    .iter()
                    .filter(|finding| finding.is_blocking())
                    .map(|finding| format!("- {finding}\n"));
                self.note_feedback(&node, &blocking.collect::<String>());
                self.reviewer = Some(node.clone());
            }
            StructuredOutput::Closeout(account) => {
                self.claimant = (account.tests == TestClaim::Passed).then(|| node.clone());
                (self.accountant, self.invented) = (Some(node.clone()), invented.to_vec());
            }
            StructuredOutput::Units(_) | StructuredOutput::Json(_) => {}
        }
        self.products.insert(node, Arc::clone(product));
    }

    fn change_trust(&mut self, change: impl FnOnce(&mut Trust)) {
        if let Some((trust, rules)) = self.trust.as_mut().zip(self.plan.trust) {
            change(trust);
            trust.level = rules.level_at(trust.score);
        }
    }

    fn enter(&mut self, id: &NodeId, via: &Via, at: Timestamp) -> Result<(), FoldError> {
        let graph = &self.plan.graph;
        let node = graph.nodes.get(id).ok_or_else(|| FoldError::UnknownNode(id.clone()))?;
        // Acceptance must judge the files as they are now.
        self.files_in_doubt |=
            node.kind == NodeKind::Terminal(Ending::Succeeded) && !graph.accept.require.is_empty();
        *self.visits.entry(id.clone()).or_default() += 1;
        self.visit = Visit::new(id.clone(), via.clone());
        self.phase = Phase::Ready { since: at };
        Ok(())
    }

    fn finish_attempt(&mut self, open: OpenAttempt, outcome: &Outcome) {
        let plan = Arc::clone(&self.plan);
        let id = &self.visit.node.clone();
        let kind = &plan.graph.nodes[id].kind;

        self.elapsed = self.elapsed.saturating_add(outcome.ran);
        for usage in &outcome.usage {
            self.spend.add(id, &usage.model, &Totals::of(std::slice::from_ref(usage)));
        }
        let is_merge = self.is_merging();
        if is_merge {
            self.finish_merge(outcome);
        } else if self.is_at_agent() {
            self.context_usages.extend(outcome.context.map(|context| (id.clone(), context)));
            (self.claimant, self.visit.last_conversation) = (None, outcome.conversation.clone());
        }
        self.speaker = outcome.message.as_ref().map(|_| id.clone()).or(self.speaker.take());
        if let Some(delivered) = outcome.delivered.clone() {
            self.committed = Some(delivered)
                .zip(outcome.files.clone().or(self.committed.take().map(|(_, files)| files)));
        }
        if outcome.end == End::Completed {
            self.note_push(outcome);
        }
        self.left_out.extend(outcome.left_out.iter().cloned());
        if let Some(files) = outcome.files.as_ref().filter(|_| !is_merge) {
            self.evidence.note_changes(&outcome.changes, self.author());
            self.files = Some(files.clone());
        }
        if let (NodeKind::Agent(agent), Some(conversation)) = (kind, &outcome.conversation)
            && agent.context == Context::Continue
        {
            self.conversations.insert(id.clone(), conversation.clone());
        }

        if outcome.end.is_carried_on() {
            self.visit.conversation =
                outcome.conversation.clone().or(self.visit.conversation.take());
        } else if outcome.conversation.is_some() {
            self.visit.conversation = None;
        }

        match outcome.end {
            End::Completed if self.is_at_task() || is_merge => {}
            End::Completed => {
                self.steers.drain(..open.steers);
                let result = if let NodeKind::Command(_) = kind {
                    self.evidence.note_steps(id, &outcome.steps);
                    if outcome.steps.iter().any(StepResult::failed) {
                        self.note_feedback(id, &StepResult::describe_all(&outcome.steps));
                    }
                    Some(StepResult::describe_all(&outcome.steps))
                } else {
                    outcome.message.clone()
                };
                match result {
                    Some(result) => self.results.insert(id.clone(), result),
                    None => self.results.remove(id),
                };
            }
            End::HandedBack => self.visit.hand_backs += 1,
            End::Silent => self.visit.silences += 1,
            End::Abandoned { .. } => self.visit.lost_on.push(open.runner),
            End::Failed { .. }
            | End::CouldNotStart { .. }
            | End::TimedOut
            | End::Limited { .. }
            | End::Stopped => {}
        }
    }

    /// A wait for a person counts against `elapsed`, unless it has a `timeout` of its own. One for a
    /// provider counts against the visit's patience.
    fn stop_waiting(&mut self, at: Timestamp) {
        let is_timed = self.human().is_some_and(|human| human.timeout.is_some());
        let (total, since) = match self.phase {
            Phase::Asking { .. } if is_timed => (&mut self.elapsed, at),
            Phase::Asking { since, .. } => (&mut self.elapsed, since),
            Phase::Deferred { since, .. } => (&mut self.visit.patience.waited, since),
            _ => return,
        };
        *total = total.saturating_add(at.since(since));
        self.phase = Phase::Ready { since: at };
    }

    fn become_copy(&mut self, moved: &Move) {
        let spec = Arc::make_mut(&mut self.spec);
        (spec.place, spec.files) = (Place::Copy, Some(moved.start.clone()));
        self.evidence.note_changes(&moved.changes, Author::AgentOrUser);
        self.note_scan(&moved.files);
        self.conversations.clone_from(&moved.conversations);
        self.visit.conversation.clone_from(&moved.unfinished);
        // Their work has stayed behind.
        self.forks.iter_mut().for_each(|fork| Arc::make_mut(fork).is_reusable = false);
    }

    fn out_of_place(&self) -> FoldError {
        FoldError::OutOfPlace(match self.phase {
            Phase::Ready { .. } => "between attempts",
            Phase::Attempting(_) => "in an attempt",
            Phase::Asking { .. } => "waiting for a person",
            Phase::Deferred { .. } => "waiting for a provider",
            Phase::Signalled(_) => "between nodes",
            Phase::Finished { .. } => "finished",
        })
    }
}

impl Visit {
    fn new(node: NodeId, via: Via) -> Self {
        Self {
            node,
            via,
            lost_on: Vec::new(),
            hand_backs: 0,
            silences: 0,
            patience: Patience::default(),
            conversation: None,
            last_conversation: None,
            sent_back: None,
            context: None,
            is_forked: false,
        }
    }
}

fn with_every_role(plan: Plan) -> Result<Arc<Plan>, FoldError> {
    let lacking = plan.graph.agents().map(|(_, a)| &a.role).find(|r| !plan.roles.contains_key(*r));
    match lacking.cloned() {
        Some(role) => Err(FoldError::UnknownRole(role)),
        None => Ok(Arc::new(plan)),
    }
}
