//! Submits a review. Gitea takes a comment on any line of any file, and then shows none that is outside
//! the diff. It reads each line's number in the head, whichever commit the review names.

use std::collections::BTreeSet;

use hexfleet_kernel::GitId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::replies::Post;
use super::{Client, activity};
use crate::common::unless_withheld;
use crate::diff::Diff;
use crate::http::{Object, escape_path};
use crate::review::Placed;
use crate::{NewReview, Result};

pub(super) async fn submit(client: &Client, pull: u64, review: &NewReview<'_>) -> Result<()> {
    let (mut placed, mut drafts) = (Vec::new(), Vec::new());
    if review.has_lines() {
        placed = on_lines(client, pull, review).await?;
        drafts = drafted(client, pull).await?;
    }
    // Gitea drafts the comments one by one, and a later review takes along those that a failure has left.
    let is_missing = |placed: &&Placed| !drafts.iter().any(|draft| draft.contains(&placed.marker));
    let comment = |Placed { place, body, .. }: &Placed| json!({ "path": place.path, "new_position": place.line, "body": body });
    let fields = json!({
        "event": "COMMENT",
        "commit_id": review.commit,
        "body": review.body(&placed),
        "comments": Vec::from_iter(placed.iter().filter(is_missing).map(comment)),
    });
    client.api.post::<Object>(&format!("pulls/{pull}/reviews"), &fields).await.map(drop)
}

/// Once the head has moved on, only the findings in files that are still the same keep their lines.
async fn on_lines(client: &Client, pull: u64, review: &NewReview<'_>) -> Result<Vec<Placed>> {
    let diff = Diff::of_git(&client.api.text(&format!("pulls/{pull}.diff")).await?);
    let mut placed = review.placed_in(&diff);
    let head = activity::proposal(client, pull).await?.head;
    if head != *review.commit {
        for path in BTreeSet::from_iter(placed.iter().map(|it| it.place.path.clone())) {
            let then = blob(client, review.commit, &path).await?;
            if then.is_none() || then != blob(client, &head, &path).await? {
                placed.retain(|placed| placed.place.path != path);
            }
        }
    }
    Ok(placed)
}

async fn blob(client: &Client, commit: &GitId, path: &str) -> Result<Option<String>> {
    let route = format!("contents/{}?ref={commit}", escape_path(path));
    // For a folder, the answer is a list.
    let contents = unless_withheld(client.api.get_once::<Value>(&route).await)?;
    Ok(contents.and_then(|contents| contents["sha"].as_str().map(str::to_owned)))
}

/// The comments of the reviews that are not submitted, as far as the login sees them.
async fn drafted(client: &Client, pull: u64) -> Result<Vec<String>> {
    #[derive(Clone, Deserialize)]
    struct Listed {
        id: u64,
        state: String,
    }
    let (route, mut bodies) = (format!("pulls/{pull}/reviews"), Vec::new());
    for review in client.api.list::<Listed>(&route).await? {
        if review.state == "PENDING" {
            let route = format!("{route}/{}/comments", review.id);
            let comments: Vec<Post> = client.api.get_once(&route).await?;
            bodies.extend(comments.into_iter().filter_map(|comment| comment.body));
        }
    }
    Ok(bodies)
}
