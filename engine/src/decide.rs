//! Asks the kernel what an input leads to, and appends that.

use std::sync::Arc;

use hexfleet_kernel::family::Relative;
use hexfleet_kernel::run::{Loss, Rejection, RunSpec};
use hexfleet_kernel::spend::Usage;
use hexfleet_kernel::{AttemptId, Input, Run};
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::record::Record;

use crate::{Clock, Head, Journal, Safeguard};

/// Journals a new run. If an earlier try got there first, this returns the run that it made.
pub async fn create<J: Journal>(
    journal: &J,
    spec: RunSpec,
    cause: Cause,
) -> Result<Arc<Record>, J::Error> {
    let run = journal.key_of(&Relative { id: spec.id, alias: spec.alias.clone() });
    let entry = first_entry(journal.clock(), spec, cause)?;
    if let Some(record) = journal.append(&run, 0, &entry).await? {
        return Ok(record);
    }
    Ok(journal.head(&run).await?.record)
}

/// Journals what `input` leads to, and returns the run as it then is, or later.
pub async fn decide<J: Journal>(
    journal: &J,
    run: &J::Key,
    input: Input,
    cause: Cause,
) -> Result<Arc<Record>, J::Error> {
    Ok(try_decide(journal, run, input, cause).await??)
}

/// Journals what an open attempt has used so far, if the kernel finds that worth an entry. The
/// attempt is ordered to stop if its relatives have used up the family's budget meanwhile.
pub async fn meter<J: Journal>(
    journal: &J,
    run: &J::Key,
    attempt: AttemptId,
    usage: &[Usage],
    cause: Cause,
) -> Result<(), J::Error> {
    let spent = Input::Spent { attempt, usage: usage.to_vec(), is_last: false };
    // Most figures are not journaled, and are not worth catching up for.
    let known = journal.head(run).await?.record;
    if matches!(next_entry(journal.clock(), &known, spent.clone(), cause.clone()), Ok(None)) {
        return Ok(());
    }
    // A rejection means that the attempt has ended, with its own count.
    if let Ok(record) = try_decide(journal, run, spent, cause.clone()).await?
        && record.run().family(journal).is_overtaken()
    {
        drop(try_decide(journal, run, Input::StopForBudget(attempt), cause).await?);
    }
    Ok(())
}

/// Closes an attempt whose runner is gone. `usage` is the last figure in its stored output.
pub async fn lose<J: Journal>(
    journal: &J,
    run: &J::Key,
    attempt: AttemptId,
    loss: Loss,
    usage: Vec<Usage>,
    cause: Cause,
) -> Result<Arc<Record>, J::Error> {
    if !usage.is_empty() {
        decide(journal, run, Input::Spent { attempt, usage, is_last: true }, cause.clone()).await?;
    }
    decide(journal, run, Input::Lost { attempt, cause: loss }, cause).await
}

/// [`decide`], with the kernel's rejection apart from the journal's errors.
pub(crate) async fn try_decide<J: Journal>(
    journal: &J,
    run: &J::Key,
    input: Input,
    cause: Cause,
) -> Result<Result<Arc<Record>, Rejection>, J::Error> {
    let mut has_caught_up = false;
    loop {
        let Head { record, position } = journal.head(run).await?;
        let mut input = input.clone();
        if Safeguard::FamilyBudget.is_on() {
            input = record.run().family(journal).within_budget(input);
        }
        match next_entry(journal.clock(), &record, input, cause.clone()) {
            Ok(Some(entry)) => {
                if let Some(record) = journal.append(run, position, &entry).await? {
                    return Ok(Ok(record));
                }
            }
            // An append shows whether the head was current. Any other answer may rest on a stale one.
            Ok(None) | Err(_) if !has_caught_up => journal.catch_up().await?,
            Ok(None) => return Ok(Ok(record)),
            Err(rejection) => return Ok(Err(rejection)),
        }
        has_caught_up = true;
    }
}

/// The entry that would begin the journal of `spec`.
pub fn first_entry(clock: &dyn Clock, spec: RunSpec, cause: Cause) -> Result<Entry, Rejection> {
    let envelope = clock.entry(1, cause, ());
    Ok(envelope.with(Run::create(spec, envelope.at, clock.nonce())?))
}

/// The entry that `input` would add. There is none if it changes nothing, or repeats a request.
pub fn next_entry(
    clock: &dyn Clock,
    record: &Record,
    input: Input,
    cause: Cause,
) -> Result<Option<Entry>, Rejection> {
    if record.has_served(&cause) && Safeguard::IgnoringRepeatedRequests.is_on() {
        return Ok(None);
    }
    let envelope = clock.entry(record.seq() + 1, cause, ());
    let events = record.run().handle(input, envelope.at, clock.nonce())?;
    Ok(if events.is_empty() { None } else { Some(envelope.with(events)) })
}
