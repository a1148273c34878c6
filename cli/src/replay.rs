//! Moments of a run that only its journal still has.

use hexfleet_kernel::attempt::{Intent, Outcome};
use hexfleet_kernel::output::Finding;
use hexfleet_kernel::run::Round;
use hexfleet_kernel::{AttemptId, Event, Run};
use hexfleet_protocol::journal::Entry;

pub(crate) struct Attempt<'a> {
    /// As it was when the attempt began.
    pub(crate) run: Run,
    pub(crate) intent: Intent,
    /// Absent unless it has reported.
    pub(crate) outcome: Option<&'a Outcome>,
}

/// Shows `look` the run after each event, until that finds something.
fn search<T>(entries: &[Entry], mut look: impl FnMut(&Run) -> Option<T>) -> Option<T> {
    let (first, rest) = entries.split_first()?;
    let mut run = Run::from_events(&first.events, first.at).ok()?;
    let mut events =
        rest.iter().flat_map(|entry| entry.events.iter().map(|event| (event, entry.at)));
    events.find_map(|(event, at)| run.apply(event, at).ok().and_then(|()| look(&run)))
}

pub(crate) fn attempt(entries: &[Entry], wanted: AttemptId) -> Option<Attempt<'_>> {
    let run = search(entries, |run| (run.open_attempt()?.id == wanted).then(|| run.clone()))?;
    let outcome = entries.iter().flat_map(|entry| &entry.events).find_map(|event| match event {
        Event::AttemptFinished { attempt, outcome } if *attempt == wanted => Some(&**outcome),
        _ => None,
    });
    Some(Attempt { intent: run.intent()?, run, outcome })
}

/// Each round of review, with its findings.
pub(crate) fn reviews(entries: &[Entry]) -> Vec<(Round, Vec<Finding>)> {
    let mut reviews = Vec::new();
    search(entries, |run| {
        let new = run.rounds().get(reviews.len());
        reviews.extend(new.map(|round| (round.clone(), run.findings().to_vec())));
        None::<()>
    });
    reviews
}
