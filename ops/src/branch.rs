//! Finding the run that owns a branch: the one that pushed to it last, or is at work on it.

use std::cmp::Reverse;

use hexfleet_kernel::plan::Purpose;
use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::view::{RunRow, RunState};

use crate::{Backend, Error, Result};

/// Each has 200 runs.
const MAX_PAGES: usize = 50;
/// Each costs a request.
const MAX_ASKED: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error(
    "no run that you may see has the branch {0:?}; name the run itself, or start a new one from that branch"
)]
pub struct NoOwner(String);

/// Returns the run's id.
pub async fn owner_of(backend: &(dyn Backend + 'static), named: &str) -> Result<String> {
    let prefixes = ["refs/heads/", "refs/remotes/origin/", "origin/"];
    let branch = prefixes.iter().find_map(|prefix| named.strip_prefix(prefix)).unwrap_or(named);
    let (mut rows, mut query) = (Vec::new(), PageQuery { everyone: true, ..PageQuery::default() });
    for _ in 0..MAX_PAGES {
        let page = backend.runs(&query).await?;
        rows.extend(page.runs);
        query.after = page.next;
        if query.after.is_none() {
            break;
        }
    }
    for row in candidates(&rows, branch).into_iter().take(MAX_ASKED) {
        if owns(backend, row, branch).await? {
            return Ok(row.run_id.clone());
        }
    }
    Err(Error::other(NoOwner(named.to_owned())))
}

/// The newest come first. A branch's name holds the id of the run that made it, and a follow-up keeps that run's
/// title, so few runs have to be asked unless that one has been pruned.
fn candidates<'a>(rows: &'a [RunRow], branch: &str) -> Vec<&'a RunRow> {
    let named = rows.iter().filter(|row| branch.contains(&row.run_id));
    let title = named.max_by_key(|row| row.run_id.len()).and_then(|row| row.title.as_ref());
    let is_candidate = |row: &&RunRow| {
        row.state != RunState::Error && (title.is_none() || row.title.as_ref() == title)
    };
    let mut candidates = Vec::from_iter(rows.iter().filter(is_candidate));
    candidates.sort_by_key(|row| Reverse(row.created_at_ms));
    candidates
}

async fn owns(backend: &(dyn Backend + 'static), row: &RunRow, branch: &str) -> Result<bool> {
    let view = backend.summary(&row.run_id).await?;
    let delivered = view.delivered.as_ref().map(|delivered| delivered.branch.as_str());
    let has_it = delivered == Some(branch) || view.branch.as_deref() == Some(branch);
    let may_be_bound_for_it = view.disposition.is_none() && view.origin.starts_with("revise:");
    if !has_it && !may_be_bound_for_it {
        return Ok(false);
    }
    let record = backend.record(&view.run_id).await?;
    let plan = record.run().plan();
    let bound_for = plan.delivery.as_ref().and_then(|delivery| delivery.branch.as_deref());
    // A delivery and a repair push for their parent.
    Ok(matches!(plan.purpose(), Purpose::Work | Purpose::Story)
        && (has_it || bound_for == Some(branch)))
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::Timestamp;

    use super::*;

    #[test]
    fn the_runs_with_the_title_of_the_one_that_is_named_are_asked_newest_first() {
        let rows =
            [("d-fix", "Old", 1), ("d-fix-2", "New", 2), ("d-g-1", "New", 3), ("d-g-2", "Old", 4)];
        let rows = rows.map(|(id, title, at)| RunRow {
            run_id: id.to_owned(),
            title: Some(title.to_owned()),
            created_at_ms: Some(Timestamp(at)),
            state: RunState::Finished,
            ..RunRow::default()
        });
        let asked =
            |branch| Vec::from_iter(candidates(&rows, branch).into_iter().map(|row| &row.run_id));
        assert_eq!(asked("hex/d-fix-2"), ["d-g-1", "d-fix-2"]);
        assert_eq!(asked("bot/d-fix/old"), ["d-g-2", "d-fix"]);
        assert_eq!(asked("hex/d-pruned").len(), 4);
    }
}
