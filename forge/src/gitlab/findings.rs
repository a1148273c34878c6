//! Submits a review, as a thread for each finding and then a note with the summary. GitLab's drafts
//! would make it one, but to publish them also publishes those of the person whose token it is.

use hexfleet_kernel::GitId;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::replies::Note;
use super::{Client, notes_route, without_quick_actions};
use crate::diff::Diff;
use crate::http::Object;
use crate::review::Placed;
use crate::{Error, NewReview, Page, Result};

/// A merge request's diff as it was after one push.
#[derive(Clone, Deserialize)]
struct Version {
    id: u64,
    head_commit_sha: Option<String>,
    base_commit_sha: Option<String>,
    start_commit_sha: Option<String>,
}

#[derive(Deserialize)]
struct Changes {
    diffs: Vec<File>,
}

#[derive(Deserialize)]
struct File {
    old_path: String,
    new_path: String,
    diff: Option<String>,
}

pub(super) async fn submit(client: &Client, pull: u64, review: &NewReview<'_>) -> Result<()> {
    let (route, mut posted) = (notes_route(Page::Pull(pull)), Vec::new());
    if review.has_lines()
        && let Some(version) = version_of(client, pull, review.commit).await?
    {
        let notes: Vec<Note> = client.api.list_once(&route, |_| true).await?;
        for placed in review.placed_in(&diff_of(client, pull, &version).await?) {
            let mut bodies = notes.iter().filter_map(|note| note.body.as_ref());
            let is_there = bodies.any(|body| body.contains(&placed.marker));
            if is_there || start_thread(client, pull, &version, &placed).await? {
                posted.push(placed);
            }
        }
    }
    client.add_note(&route, &review.body(&posted)).await
}

/// `None` if `commit` has never been the head.
async fn version_of(client: &Client, pull: u64, commit: &GitId) -> Result<Option<Version>> {
    let is_it = |version: &Version| version.head_commit_sha.as_deref() == Some(commit.as_str());
    let route = format!("merge_requests/{pull}/versions");
    let versions = client.api.list_once(&route, |versions| !versions.iter().any(is_it)).await?;
    Ok(versions.into_iter().find(is_it))
}

async fn diff_of(client: &Client, pull: u64, version: &Version) -> Result<Diff> {
    let route = format!("merge_requests/{pull}/versions/{}", version.id);
    let mut diff = Diff::default();
    for file in client.api.get_once::<Changes>(&route).await?.diffs {
        diff.add(&file.new_path, &file.old_path, &file.diff.unwrap_or_default());
    }
    Ok(diff)
}

/// False if GitLab refuses the line.
async fn start_thread(
    client: &Client,
    pull: u64,
    version: &Version,
    Placed { place, body, .. }: &Placed,
) -> Result<bool> {
    let mut position = json!({
        "position_type": "text",
        "base_sha": version.base_commit_sha,
        "start_sha": version.start_commit_sha,
        "head_sha": version.head_commit_sha,
        "old_path": place.old_path,
        "new_path": place.path,
        "new_line": place.line,
    });
    // An unchanged line needs both its numbers, and an added one must have only the new.
    if let Some(line) = place.old_line {
        position["old_line"] = line.into();
    }
    let fields = json!({ "body": without_quick_actions(body), "position": position });
    let route = format!("merge_requests/{pull}/discussions");
    match client.write::<Object>(Method::POST, &route, &fields).await {
        Err(Error::Refused { status: 400 | 422, .. }) => Ok(false),
        answer => answer.map(|_| true),
    }
}
