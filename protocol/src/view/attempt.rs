//! What went into each attempt and what came out, which only a run's whole journal still has.

use hexfleet_kernel::files::Files;
use hexfleet_kernel::run::FoldError;
use hexfleet_kernel::{AttemptId, Event, NodeId, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::journal::Entry;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptDetail {
    pub attempt_id: AttemptId,
    pub node_id: NodeId,
    /// Absent unless an agent worked.
    pub prompt: Option<String>,
    /// Present if the runner added to the prompt a diff from these files to `before`.
    pub diff_from: Option<Files>,
    /// Absent outside a git repository.
    pub before: Option<Files>,
    /// Absent until its edits are recorded.
    pub after: Option<Files>,
}

impl AttemptDetail {
    /// Those of the attempts that `is_wanted` picks, in order.
    pub fn all_in(
        entries: &[Entry],
        is_wanted: impl Fn(AttemptId) -> bool,
    ) -> Result<Vec<Self>, FoldError> {
        let (first, rest) = entries.split_first().ok_or(FoldError::NotCreated)?;
        let mut run = Run::from_events(&first.events, first.at)?;
        let mut details = Vec::<Self>::new();
        for (at, event) in
            rest.iter().flat_map(|entry| entry.events.iter().map(|event| (entry.at, event)))
        {
            run.apply(event, at)?;
            let latest = details.last_mut().filter(|last| last.attempt_id.0 == run.attempts());
            match (event, latest) {
                (Event::AttemptAssigned { attempt, .. }, _)
                    if is_wanted(*attempt) && !event.is_of_access_check() =>
                {
                    details.extend(run.intent().map(|intent| Self {
                        attempt_id: *attempt,
                        prompt: intent.agent().map(|agent| agent.prompt.clone()),
                        diff_from: intent.agent().and_then(|agent| agent.diff_from.clone()),
                        node_id: intent.node,
                        before: intent.files,
                        after: None,
                    }));
                }
                (Event::AttemptFinished { outcome, .. }, Some(latest)) => {
                    latest.after = outcome.files.clone().or(latest.before.clone());
                }
                (Event::FilesRecovered { files, .. }, Some(latest)) => {
                    latest.after = Some(files.clone())
                }
                _ => {}
            }
        }
        Ok(details)
    }
}
