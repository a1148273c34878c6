//! Submits a review. GitHub stores one whole or not at all, and one line outside the diff spoils it.

use hexfleet_kernel::GitId;
use serde::Deserialize;
use serde_json::json;

use super::Client;
use super::activity::ProposalReply;
use crate::diff::Diff;
use crate::http::Object;
use crate::review::Placed;
use crate::{Error, NewReview, Result};

#[derive(Deserialize)]
struct Comparison {
    /// At most 300.
    #[serde(default)]
    files: Vec<File>,
}

#[derive(Deserialize)]
struct File {
    filename: String,
    /// Absent for a binary file, and for a very large change.
    patch: Option<String>,
}

pub(super) async fn submit(client: &Client, pull: u64, review: &NewReview<'_>) -> Result<()> {
    let mut placed = Vec::new();
    if review.has_lines() {
        placed = review.placed_in(&diff_of(client, pull, review.commit).await?);
    }
    let comment = |Placed { place, body, .. }: &Placed| json!({ "path": place.path, "line": place.line, "side": "RIGHT", "body": body });
    let fields = json!({
        "event": "COMMENT",
        "commit_id": review.commit,
        "body": review.body(&placed),
        "comments": Vec::from_iter(placed.iter().map(comment)),
    });
    let route = format!("pulls/{pull}/reviews");
    match client.api.post::<Object>(&route, &fields).await {
        // A forced push may have taken the commit away. GitHub does not say which line it refuses.
        Err(Error::Refused { status: 422, .. }) => {
            let fields = json!({ "event": "COMMENT", "body": review.body(&[]) });
            client.api.post::<Object>(&route, &fields).await.map(drop)
        }
        answer => answer.map(drop),
    }
}

/// The pull request's own list of files is only for its head, which may have moved on.
async fn diff_of(client: &Client, pull: u64, commit: &GitId) -> Result<Diff> {
    let base = client.api.get_once::<ProposalReply>(&format!("pulls/{pull}")).await?.base.sha;
    // The pages are of commits. The first has all the files.
    let route = format!("compare/{base}...{commit}?per_page=1");
    let files = match client.api.get_once::<Comparison>(&route).await {
        // The commit is gone, or the diff is too large to make.
        Err(Error::Refused { status: 404 | 422, .. }) => Vec::new(),
        comparison => comparison?.files,
    };
    let mut diff = Diff::default();
    for File { filename, patch } in files {
        diff.add(&filename, &filename, &patch.unwrap_or_default());
    }
    Ok(diff)
}
