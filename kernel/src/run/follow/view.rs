//! A followed pull request, as people and programs are shown it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ChecksState, Mergeability, Run, Timestamp, text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FollowView {
    pub since_ms: Timestamp,
    /// Absent until the pull request's newest commit has been looked at.
    pub checks: Option<ChecksState>,
    /// The names of the checks that are red, and not red on the target.
    pub failed_checks: Vec<String>,
    /// Who asks for changes.
    pub changes_requested_by: Vec<String>,
    pub repairs: u32,
    /// What the repair that is under way is for.
    pub repairing: Option<String>,
    /// A person has done more to it than to approve or merge it.
    pub is_touched: bool,
}

impl Run {
    pub fn follow_view(&self) -> Option<FollowView> {
        let following = self.following.as_ref()?;
        let status = following.status.as_deref();
        let statuses = || status.into_iter();
        Some(FollowView {
            since_ms: following.since,
            checks: status.map(|status| status.checks),
            failed_checks: statuses()
                .flat_map(|status| &status.failed)
                .map(|check| check.name.clone())
                .collect(),
            changes_requested_by: statuses()
                .flat_map(|status| &status.requests)
                .map(|request| request.author.clone())
                .collect(),
            repairs: following.repairs,
            repairing: following.repair.as_ref().map(|repair| repair.describe()),
            is_touched: following.is_touched,
        })
    }

    /// What a run that follows its pull request waits for, in words.
    pub fn awaited_at_forge(&self) -> Option<String> {
        let following = self.following.as_ref().filter(|_| self.wants_poll())?;
        let url = following.url();
        if let Some(repair) = &following.repair {
            return Some(format!("a repair of {url}, since {}", repair.describe()));
        } else if let Some(why) = &following.trouble {
            return Some(format!("the forge, to look at {url}: {why}"));
        }
        let Some(status) = &following.status else { return Some(format!("a look at {url}")) };
        let reviewers = text::listed(
            following.unmet_requests(status).map(|request| text::gist(&request.author)),
        );
        let red = text::listed(status.failed.iter().map(|check| text::gist(&check.name)));
        let awaited = if status.mergeability == Mergeability::Conflicts {
            format!("someone to resolve the conflicts of {url}")
        } else if let Some(red) = red {
            format!("someone to mend {red} on {url}")
        } else if let Some(reviewers) = reviewers {
            format!("{reviewers} to review {url} again")
        } else if let Some(stopped) =
            text::listed(status.stopped.iter().map(|name| text::gist(name)))
        {
            format!("someone to start {stopped} again on {url}")
        } else if matches!(status.checks, ChecksState::Pending | ChecksState::Expected) {
            format!("the checks of {url}")
        } else if status.is_draft {
            format!("someone to mark the draft {url} as ready")
        } else if !self.is_to_merge() || status.head != following.delivered.tip {
            format!("someone to merge {url}")
        } else if status.target != following.given_target {
            format!("someone to merge {url}, whose target is no longer {}", following.given_target)
        } else if let Some(why) = &status.refusal {
            format!("the forge to allow the merge of {url}: {}", text::gist(why))
        } else if status.mergeability == Mergeability::Blocked {
            format!("the rules of {} to allow the merge of {url}", status.target)
        } else if status.mergeability == Mergeability::Unknown {
            format!("the forge to say whether {url} can merge")
        } else {
            format!("the merge of {url}")
        };
        let not_ours = text::listed(status.failed_on_target.iter().map(|name| text::gist(name)));
        let not_ours = not_ours.map(|names| format!(" ({names} is red on {} too)", status.target));
        Some(awaited + &not_ours.unwrap_or_default())
    }
}
