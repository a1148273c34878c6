//! A journal folded for showing: the kernel's run, and the history that the kernel has no use for.

use std::collections::BTreeSet;
use std::sync::Arc;

use hexfleet_kernel::attempt::{End, Exit, Outcome};
use hexfleet_kernel::graph::NodeKind;
use hexfleet_kernel::run::{AttemptKind, Deduction, FoldError, Loss, Trial};
use hexfleet_kernel::spend::{Totals, UNREPORTED, Usage};
use hexfleet_kernel::{Event, Run, Timestamp};
use uuid::Uuid;

use crate::journal::{Cause, Entry};
use crate::view::{AttemptState, AttemptView, StepView};

#[derive(Debug, Clone)]
pub struct Record {
    run: Run,
    seq: u64,
    history: Vec<Arc<AttemptView>>,
    requests: BTreeSet<Uuid>,
    /// The latest message of an agent, or result of a join.
    result: Option<Arc<str>>,
    /// What the check of the logins is in doubt about, until the first attempt has it among its notes.
    doubts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("entry {expected} is missing from the journal")]
    Gap { expected: u64 },
    #[error(transparent)]
    Fold(#[from] FoldError),
}

impl Record {
    pub fn first(entry: &Entry) -> Result<Self, RecordError> {
        if entry.seq != 1 {
            return Err(RecordError::Gap { expected: 1 });
        }
        let run = Run::from_events(&entry.events, entry.at)?;
        let result = run.last_message().map(Arc::from);
        Ok(Self {
            run,
            seq: 1,
            history: Vec::new(),
            requests: BTreeSet::new(),
            result,
            doubts: Vec::new(),
        })
    }

    pub fn replay(entries: &[Entry]) -> Result<Self, RecordError> {
        let (first, rest) = entries.split_first().ok_or(FoldError::NotCreated)?;
        let mut record = Self::first(first)?;
        rest.iter().try_for_each(|entry| record.apply(entry))?;
        Ok(record)
    }

    /// After an error the record is part-way through the entry, and must be dropped.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), RecordError> {
        if entry.seq != self.seq + 1 {
            return Err(RecordError::Gap { expected: self.seq + 1 });
        }
        for event in &entry.events {
            let queued_at = self.run.wants_runner();
            self.run.apply(event, entry.at)?;
            self.note(event, entry.at, queued_at);
        }
        self.requests.extend(entry.cause.request);
        self.seq = entry.seq;
        Ok(())
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Whether an entry already answers the request that `cause` names.
    pub fn has_served(&self, cause: &Cause) -> bool {
        cause.request.is_some_and(|request| self.requests.contains(&request))
    }

    pub fn result(&self) -> Option<&str> {
        self.result.as_deref()
    }

    pub fn history(&self) -> impl DoubleEndedIterator<Item = &AttemptView> {
        self.history.iter().map(Arc::as_ref)
    }

    fn note(&mut self, event: &Event, at: Timestamp, queued_at: Option<Timestamp>) {
        if event.is_of_access_check() {
            if let Event::AttemptFinished { outcome, .. } = event {
                self.doubts.clone_from(&outcome.notes);
            }
            return;
        }
        if let Event::AttemptAssigned { attempt, runner, .. } = event {
            let (run, node) = (&self.run, self.run.current());
            let worker = match &run.node().kind {
                NodeKind::Agent(agent) if run.is_at_agent() => Some(agent.role.clone()),
                _ => None,
            };
            self.history.push(Arc::new(AttemptView {
                attempt_id: *attempt,
                node_id: run.attempt_node(),
                visit: run.visits(node),
                worker_kind: worker
                    .as_ref()
                    .and(run.plan().role_of(node))
                    .map(|role| role.worker.kind),
                worker,
                is_merge: run.attempt_kind().is_some_and(AttemptKind::is_merge),
                is_trial: run.trial().is_some(),
                runner: runner.clone(),
                state: AttemptState::Running,
                queued_at_ms: queued_at,
                started_at_ms: at,
                ended_at_ms: None,
                signal: None,
                error: None,
                result: None,
                steps: Vec::new(),
                usage: None,
                files_changed: 0,
                has_asked: false,
                is_blocked: false,
                preparations: Vec::new(),
                notes: std::mem::take(&mut self.doubts),
            }));
        }

        let said = match event {
            Event::AttemptFinished { outcome, .. } => outcome.message.as_deref(),
            Event::Joined { result, .. } => Some(result.as_str()),
            _ => None,
        };
        self.result = said.map(Arc::from).or(self.result.take());

        let Some(last) = self.history.last_mut() else { return };
        let is_at_its_node =
            last.node_id == *self.run.current() && last.visit == self.run.visits(&last.node_id);
        match event {
            Event::AttemptFinished { outcome, .. } => Arc::make_mut(last).finish(outcome, at),
            Event::AttemptSpent { usage, .. } if !usage.is_empty() => {
                Arc::make_mut(last).usage = Some(Totals::of(usage))
            }
            Event::AttemptLost { cause, usage, .. } => {
                let last = Arc::make_mut(last);
                last.note_forfeit(usage);
                last.state = AttemptState::Lost;
                last.ended_at_ms = Some(at);
                last.error = Some(match cause {
                    Loss::LeaseLapsed => "its runner fell silent".to_owned(),
                    Loss::DriverDied => "hexfleet was killed".to_owned(),
                });
            }
            Event::FilesRecovered { changes, notes, .. } => {
                let last = Arc::make_mut(last);
                last.files_changed = changes.len();
                last.notes.extend(notes.iter().cloned());
            }
            Event::SentBack { why } => {
                Arc::make_mut(last).notes.push(format!("it was sent back, since {why}"))
            }
            Event::AgentAsked { .. } => Arc::make_mut(last).has_asked = true,
            Event::AgentBlocked { .. } => Arc::make_mut(last).is_blocked = true,
            Event::TrialBegan { trial: Trial::Confirm { .. } } => Arc::make_mut(last)
                .notes
                .push("its findings have checks, which are tried next".to_owned()),
            Event::ChecksWithdrawn { ids } => Arc::make_mut(last)
                .notes
                .push(format!("it took back the check of {}", ids.join(", "))),
            Event::OutputRefused { why } => {
                Arc::make_mut(last).notes.push(format!("its output was refused, since {why}"))
            }
            Event::TrustDeducted(Deduction { points, evidence, .. }) if is_at_its_node => {
                Arc::make_mut(last).notes.push(format!("trust fell by {points}: {evidence}"));
            }
            // A person's signal belongs to no attempt, and nor does that of a join with nothing to merge.
            Event::Signalled { signal } if is_at_its_node && !last.is_merge => {
                Arc::make_mut(last).signal = Some(signal.clone())
            }
            Event::Joined { signal, .. } if is_at_its_node => {
                Arc::make_mut(last).signal = Some(signal.clone())
            }
            _ => {}
        }
    }
}

impl AttemptView {
    fn note_forfeit(&mut self, usage: &[Usage]) {
        if usage.iter().any(|used| used.model == UNREPORTED) {
            self.usage = Some(Totals::of(usage));
            self.notes.push(format!(
                "it may have spent more than its runner reported, so the rest of its allowance is charged as {UNREPORTED}"
            ));
        }
    }

    fn finish(&mut self, outcome: &Outcome, at: Timestamp) {
        self.preparations.clone_from(&outcome.preparations);
        let (state, error) = match &outcome.end {
            End::Completed => (AttemptState::Completed, None),
            End::Failed { reason } => (AttemptState::Failed, Some(reason.clone())),
            End::CouldNotStart { reason } => (AttemptState::CouldNotStart, Some(reason.clone())),
            End::TimedOut => (AttemptState::TimedOut, None),
            End::Silent => {
                (AttemptState::Silent, Some("it printed nothing for the `idle` bound".to_owned()))
            }
            End::Limited { limit, reason, .. } => {
                (AttemptState::Limited, Some(format!("{limit}: {reason}")))
            }
            End::Stopped => (AttemptState::Stopped, None),
            End::OverBudget => {
                (AttemptState::Stopped, Some("the budget ran out within its turn".to_owned()))
            }
            End::HandedBack => (AttemptState::HandedBack, None),
            End::Abandoned { reason } => (AttemptState::Lost, Some(reason.clone())),
        };
        self.state = state;
        self.error = error;
        self.ended_at_ms = Some(at);
        self.result.clone_from(&outcome.message);
        self.usage = if outcome.usage.is_empty() { None } else { Some(Totals::of(&outcome.usage)) };
        self.files_changed = outcome.changes.len();
        self.notes.extend_from_slice(&outcome.notes);
        self.note_forfeit(&outcome.usage);
        let steps = outcome.steps.iter().map(|step| StepView {
            label: step.label.clone(),
            exit: step.exit.map(|exit| match exit {
                Exit::Code(code) => code.to_string(),
                Exit::Signal(_) => "signal".to_owned(),
            }),
            failed: step.failed(),
        });
        self.steps = steps.collect();
    }
}
