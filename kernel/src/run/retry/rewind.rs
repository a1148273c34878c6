//! Takes a run back to just before one of its steps, by folding a part of its journal.

use std::collections::BTreeMap;

use super::RetryError;
use crate::{AttemptId, Event, FoldError, Run, Timestamp, text};

/// The run just before the attempt that `step` names, or before the last visit of the node that it
/// names. `journal` has each event with the time of its entry.
pub fn rewind(journal: &[(Timestamp, &Event)], step: &str) -> Result<Run, RetryError> {
    let ((created_at, first), rest) = journal.split_first().ok_or(FoldError::NotCreated)?;
    let begin = || Run::from_events(std::slice::from_ref(*first), *created_at);
    let mut run = begin()?;
    // For each name, how many of `rest` come before that step.
    let mut cuts = BTreeMap::new();
    let mut nodes = Vec::new();
    let mut has_begun = false;
    for (position, (at, event)) in rest.iter().enumerate() {
        if let Event::AttemptAssigned { attempt, .. } = event
            && !run.is_ending()
            && !event.is_of_access_check()
        {
            cuts.insert(attempt.to_string(), position);
        }
        // A visit that a bound has refused did nothing, so it is not one to go back to.
        let is_work = matches!(
            event,
            Event::AttemptAssigned { .. }
                | Event::QuestionAsked { .. }
                | Event::Forked { .. }
                | Event::Signalled { .. }
                | Event::Overruled { .. }
        );
        if is_work
            && !event.is_of_access_check()
            && !has_begun
            && !run.is_ending()
            && !run.node().is_terminal()
        {
            if cuts.insert(run.current().to_string(), position).is_none() {
                nodes.push(run.current().clone());
            }
            has_begun = true;
        }
        has_begun &= !matches!(event, Event::NodeEntered { .. });
        run.apply(event, *at)?;
    }
    let by_number = step.parse().ok().map(|number| AttemptId(number).to_string());
    let Some(&cut) = cuts.get(step).or_else(|| cuts.get(&by_number?)) else {
        if run.current().as_str() == step && !run.node().is_terminal() {
            return Ok(run);
        }
        let mut choices = match run.attempts() {
            0 => Vec::new(),
            1 => vec!["att_1".to_owned()],
            last => vec![format!("att_1 to att_{last}")],
        };
        choices.extend(nodes.iter().map(ToString::to_string));
        let mut choices = match text::listed(choices) {
            Some(all) => format!("it can go back to {all}"),
            None => "it has taken no step yet".to_owned(),
        };
        if let Some((_, earlier)) = run.continues() {
            choices += &format!(". The steps before those belong to {}", earlier.alias);
        }
        return Err(RetryError::NeverReached { wanted: step.to_owned(), choices });
    };
    let mut run = begin()?;
    rest[..cut].iter().try_for_each(|(at, event)| run.apply(event, *at))?;
    Ok(run)
}
