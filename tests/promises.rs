//! What must hold once the faults are over. The simulation and the chaos test both check this.
//!
//! In both, an agent adds its attempt's id to a file as one line, and says that id.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::attempt::End;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::{AttemptId, Event, NodeId};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use uuid::Uuid;

/// The first try, and three repeats.
const MAX_LOSSES_PER_VISIT: usize = 4;
const MAX_SILENCES_PER_VISIT: usize = 3;

/// All that is known of one run, from inside and from outside.
#[derive(Debug, Default, Clone)]
pub(crate) struct Trail {
    pub(crate) journal: Vec<Entry>,
    /// The ids of entries and of requests that somebody was told are stored.
    pub(crate) acknowledged: BTreeSet<Uuid>,
    /// Each time that an agent was started.
    pub(crate) executions: Vec<AttemptId>,
    /// The executions that leave the files alone: checks, and the steps of a delivery.
    pub(crate) without_edits: Vec<AttemptId>,
    /// Those of its final files.
    pub(crate) lines: Vec<String>,
    pub(crate) waiting_for: Option<String>,
}

#[allow(dead_code, reason = "only the simulation has batches and deliveries")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Promise {
    NothingAcknowledgedIsLost,
    OneResultPerAttempt,
    NoBoundIsExceeded,
    FilesAreThoseOfAcceptedAttempts,
    EveryRunEndsOrSaysWhy,
    NothingIsLeftRunning,
    AFamilyKeepsTogether,
    ABatchKeepsItsWord,
    APushIsKnown,
    MergesTakeTurns,
}

/// A promise, and how it was broken.
pub(crate) type Breach = (Promise, String);

pub(crate) fn require(
    holds: bool,
    promise: Promise,
    how: impl FnOnce() -> String,
) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err((promise, how())) }
}

/// `running` names whatever is still going on.
pub(crate) fn check<'a>(
    trails: impl IntoIterator<Item = &'a Trail>,
    running: &[String],
) -> Result<(), Breach> {
    for trail in trails {
        let record = Record::replay(&trail.journal)
            .map_err(|error| (Promise::NothingAcknowledgedIsLost, error.to_string()))?;
        let checks = [
            Trail::acknowledgements,
            Trail::results,
            Trail::bounds,
            Trail::files,
            Trail::children,
            Trail::ending,
        ];
        let checked = checks.iter().try_for_each(|check| check(trail, &record));
        checked
            .map_err(|(promise, how)| (promise, format!("{}: {how}", record.run().spec().alias)))?;
    }
    require(running.is_empty(), Promise::NothingIsLeftRunning, || running.join(", "))
}

impl Trail {
    fn events(&self) -> impl Iterator<Item = &Event> {
        self.journal.iter().flat_map(|entry| &entry.events)
    }

    fn acknowledgements(&self, _: &Record) -> Result<(), Breach> {
        self.acknowledged.iter().try_for_each(|&id| {
            let is_it = |entry: &&Entry| entry.id == id || entry.cause.request == Some(id);
            let times = self.journal.iter().filter(is_it).count();
            require(times == 1, Promise::NothingAcknowledgedIsLost, || {
                format!("{id} is stored {times} times")
            })
        })
    }

    fn results(&self, record: &Record) -> Result<(), Breach> {
        record.history().try_for_each(|view| {
            let id = view.attempt_id;
            let closes = |event: &&Event| {
                matches!(event, Event::AttemptFinished { attempt, .. } | Event::AttemptLost { attempt, .. } if *attempt == id)
            };
            let results = self.events().filter(closes).count();
            let executions = self.executions.iter().filter(|&&executed| executed == id).count();
            let is_its_own = view.signal.is_none()
                || view.result.as_ref().and_then(|said| said.lines().next()) == Some(&id.to_string());
            require(results <= 1 && executions <= 1 && is_its_own, Promise::OneResultPerAttempt, || {
                format!("{id} ran {executions} times, has {results} results, and said {:?}", view.result)
            })
        })
    }

    fn bounds(&self, record: &Record) -> Result<(), Breach> {
        let graph = &record.run().plan().graph;
        let (mut node, mut signals) = (&graph.entry, BTreeMap::<&NodeId, u32>::new());
        let (mut losses, mut silences, mut elapsed) = (0, 0, Duration::ZERO);
        for event in self.events() {
            match event {
                Event::NodeEntered { node: next, .. } => {
                    node = next;
                    losses = 0;
                    silences = 0;
                }
                // The look at origin has repeats of its own.
                Event::ConfirmingPush { .. } => losses = 0,
                Event::Signalled { .. } | Event::Joined { .. } => {
                    *signals.entry(node).or_default() += 1
                }
                Event::AttemptLost { .. } => losses += 1,
                Event::AttemptFinished { outcome, .. } => {
                    losses += usize::from(matches!(outcome.end, End::Abandoned { .. }));
                    silences += usize::from(outcome.end == End::Silent);
                    elapsed += outcome.ran;
                }
                Event::AttemptAssigned { attempt, .. } => {
                    let done = signals.get(node).copied().unwrap_or(0);
                    let is_allowed = done < graph.nodes[node].visits
                        && losses < MAX_LOSSES_PER_VISIT
                        && silences < MAX_SILENCES_PER_VISIT
                        && graph.budget.elapsed.is_none_or(|bound| elapsed < bound);
                    require(is_allowed, Promise::NoBoundIsExceeded, || {
                        format!(
                            "{attempt} came after {done} visits to `{node}`, {losses} losses, {silences} silences and {elapsed:?}"
                        )
                    })?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn files(&self, _: &Record) -> Result<(), Breach> {
        // One that was stopped may not have got as far as its agent.
        let accepted = self.events().filter_map(|event| match event {
            Event::AttemptFinished { attempt, outcome } => {
                let has_worked = self.executions.contains(attempt) || !outcome.changes.is_empty();
                let has_edits = has_worked && !self.without_edits.contains(attempt);
                if has_edits && !matches!(outcome.end, End::Abandoned { .. }) {
                    Some(attempt.to_string())
                } else {
                    None
                }
            }
            _ => None,
        });
        let accepted: Vec<_> = accepted.collect();
        require(self.lines == accepted, Promise::FilesAreThoseOfAcceptedAttempts, || {
            format!("it has the work of {:?}, and accepted {accepted:?}", self.lines)
        })
    }

    fn children(&self, record: &Record) -> Result<(), Breach> {
        let started = self.events().filter_map(|event| {
            if let Event::ChildStarted { run, .. } = event { Some(run.id) } else { None }
        });
        let (started, ended) = (
            started.collect::<Vec<_>>(),
            self.events().filter(|event| matches!(event, Event::ChildEnded { .. })).count(),
        );
        let is_each_once = BTreeSet::from_iter(&started).len() == started.len()
            && started.len() == ended + record.run().open_children().count();
        require(is_each_once, Promise::AFamilyKeepsTogether, || {
            format!("it started {started:?}, and heard of {ended} ends")
        })
    }

    fn has_lost_a_child(&self) -> bool {
        self.events().any(|event| {
            matches!(event, Event::ChildEnded { report, .. } if report.disposition != Disposition::Succeeded)
        })
    }

    /// On a fleet in good health, only a person or a runner of another kind is worth waiting for.
    fn ending(&self, record: &Record) -> Result<(), Breach> {
        let run = record.run();
        let cause = match run.plan().sandbox_of(run.current()).labels.into_keys().next() {
            // These agents never fail, so only repeated losses or a delivery that was ended may fail their run.
            _ if run.disposition() == Some(Disposition::Failed) => {
                let why = run.why().unwrap_or_default();
                return require(
                    why.contains("was cut short")
                        || (run.plan().delivery.is_some() && self.has_lost_a_child()),
                    Promise::EveryRunEndsOrSaysWhy,
                    || why.to_owned(),
                );
            }
            _ if run.disposition().is_some() => return Ok(()),
            _ if run.is_paused() => Some("`resume`".to_owned()),
            _ if run.question().is_some() => Some("an answer".to_owned()),
            _ if run.open_children().next().is_some() => Some("`resume ".to_owned()),
            None if run.spec().metadata.batch.is_some() => Some("`batch resume ".to_owned()),
            label => label.map(|label| format!("lacks --label {label}")),
        };
        let says_why =
            cause.zip(self.waiting_for.as_ref()).is_some_and(|(cause, said)| said.contains(&cause));
        require(says_why, Promise::EveryRunEndsOrSaysWhy, || {
            format!("it is at `{}`, and waits for {:?}", run.current(), self.waiting_for)
        })
    }
}
